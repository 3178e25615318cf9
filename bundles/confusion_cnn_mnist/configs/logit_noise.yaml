# Sampled logits (Kendall and Gal 2017) in place of the plain softmax.
network_def#_target_: scripts.difficulty_heads.LogitNoise
