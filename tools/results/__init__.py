"""Rebuilds the tables of docs/results.md. Run it with ``make results``."""
