"""From users' files to cases, and from cases to tensors."""
