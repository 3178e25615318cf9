# One encoder and several decoders, with no gates and nothing Bayesian.
network_def#attention: false
network_def#bayesian: []
