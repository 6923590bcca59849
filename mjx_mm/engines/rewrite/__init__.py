"""Rewrite the traced program of `mjx.step` into one that computes the same result with less work.

MJX remains the only definition of the physics. Each rule matches a JAX primitive, and an equation that no rule
matches is left as it is.
"""
