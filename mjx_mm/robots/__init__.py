"""Robots: the descriptor, its binding to a model, the built-in LeKiwi and training packages."""
