"""Times each feature beside its peer, and rewrites the tables of docs/speed.md. Run it with ``make bench``."""
