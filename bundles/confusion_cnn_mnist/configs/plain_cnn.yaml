# A plain CNN on the majority vote.
loss: {_target_: scripts.label_baselines.VoteLoss}
