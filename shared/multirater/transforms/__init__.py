"""Loading, resampling, cropping and augmenting."""
