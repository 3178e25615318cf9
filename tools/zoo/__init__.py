"""Packages bundles for the MONAI Model Zoo. Run it with ``make package``."""
