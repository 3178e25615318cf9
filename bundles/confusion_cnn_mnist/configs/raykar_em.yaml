# Raykar et al.'s EM (2009), with the network as its classifier.
loss:
  _target_: scripts.label_baselines.RaykarEM
  network: "@network"
  dataset: "@train#dataset"
  prior: "@confusion_prior"
  inferer: "@validate#inferer"
# Its M-step takes the place of the handler that aligns classes.
train#handlers#1: "@loss"
