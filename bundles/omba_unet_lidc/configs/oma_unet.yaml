# OM-UNet with attention gates, and nothing Bayesian.
network_def#bayesian: []
