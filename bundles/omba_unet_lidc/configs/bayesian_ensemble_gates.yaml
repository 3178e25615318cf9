# The Bayesian ensemble, with a Bayesian attention gate on each skip.
network_def#shared_encoder: false
network_def#bayesian: [gates, blocks, heads]
