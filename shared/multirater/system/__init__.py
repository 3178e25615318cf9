"""The machine: atomic files, locks, records of outputs, worker pools, process groups and devices."""
