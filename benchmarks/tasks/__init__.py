"""Generators of the bundled recipes' task files. `python -m benchmarks.tasks` writes them all to recipes/data."""
