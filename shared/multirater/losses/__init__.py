"""Losses on several raters' masks and class labels."""
