"""Cases and their annotations, structures, splits, and the one set of data checks."""
