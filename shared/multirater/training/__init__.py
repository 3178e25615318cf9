"""Batches, the optimiser and the handlers of a training run."""
