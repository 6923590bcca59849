"""The contract as pure functions: the same code runs under `jax.jit` and on plain NumPy.

Every function takes any number of leading batch axes. Names ending in `_w` are in the world frame,
and in `_b` the base frame.
"""
