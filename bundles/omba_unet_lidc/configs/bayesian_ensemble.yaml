# A whole U-Net in place of each decoder. Every convolution of its decoder is Bayesian.
network_def#shared_encoder: false
network_def#attention: false
network_def#bayesian: [blocks, heads]
