"""Everything that knows about MONAI Label."""
