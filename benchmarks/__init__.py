"""Benchmarks of whole trainings. `mjx-mm bench` times the envs."""
