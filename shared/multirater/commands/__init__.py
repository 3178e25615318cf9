"""The commands that need no network: audit, fuse and score."""
