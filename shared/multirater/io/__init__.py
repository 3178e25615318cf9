"""File formats, one module each. `formats` is the registry through which images and masks are read."""
