# Weighted Doctor Net (Guan et al. 2018): a head per annotator, and learned weights to average them.
network_def#_target_: scripts.label_baselines.DoctorNet
loss: {_target_: scripts.label_baselines.DoctorLoss}
