"""Scores of one case against several raters. Arrays are NumPy or torch, and masks are ``(count, *spatial)``."""

from .levels import q_score, qubiq_dice
from .maps import error_map, gamma_map
from .overlap import Overlaps, diversity, generalized_energy_distance, hungarian_iou, similarity
from .surfaces import surface_metrics

__all__ = [
    "Overlaps",
    "diversity",
    "error_map",
    "gamma_map",
    "generalized_energy_distance",
    "hungarian_iou",
    "q_score",
    "qubiq_dice",
    "similarity",
    "surface_metrics",
]
