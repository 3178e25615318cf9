# Soft bootstrap (Reed et al. 2015): a twentieth of each target is the network's own prediction.
loss: {_target_: scripts.label_baselines.VoteLoss, beta: 0.95}
