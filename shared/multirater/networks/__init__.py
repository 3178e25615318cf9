"""Networks that several bundles use, and their parts."""
