# A recipe that cross-validation turned down: every decoder layer Bayesian, and a longer run.
network_def#bayesian: [gates, blocks, heads]
epochs: 90
