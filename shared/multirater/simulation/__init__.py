"""Simulated raters, and phantoms for them to outline."""
