"""Scores, agreement statistics and calibration. Nothing here draws."""
