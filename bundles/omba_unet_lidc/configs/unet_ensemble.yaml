# A whole deterministic U-Net in place of each decoder.
network_def#shared_encoder: false
network_def#attention: false
network_def#bayesian: []
