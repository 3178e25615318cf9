# A learned temperature per image in place of the plain softmax.
network_def#_target_: scripts.difficulty_heads.LossAttenuation
