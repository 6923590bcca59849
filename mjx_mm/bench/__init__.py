"""Time our envs and their peers side by side."""
