"""A MONAI Label app for several annotators, with active learning. Start it with ``make label``."""
