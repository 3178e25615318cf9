train:
  download: false
  priors: null
  backbone: null
  freeze: true
  cross_fit: null
  reader: &reader {_target_: multirater.bundle.Script, name: mnist.read, bundle_root: "@bundle_root"}
  reader#download: "@download"
  reader#crowd: "@crowd"
  confusion_prior: {_target_: multirater.bundle.confusion_prior, plan: "@plan", shrinkage: "@shrinkage", priors: "@priors"}
  train#handlers#1:
    _target_: multirater.bundle.AlignClasses
    network: "@network"
    dataset: "@train#dataset"
    prior: "@confusion_prior"
    inferer: "@validate#inferer"
  train#preprocessing#_target_: multirater.bundle.LoadClassExample
  train#dataloader#epoch_steps: "@epoch_steps"
  validate#inferer: {_target_: multirater.bundle.ClassInferer, plan: "@plan", amp: "@amp"}
  validate#evaluator#_target_: multirater.bundle.VoteValidator

evaluate:
  <<: &predicting
    preprocessing: {_target_: multirater.bundle.LoadItems, plan: "@plan"}
    inferer: {_target_: multirater.bundle.ClassInferer, plan: "@plan"}
    postprocessing: {_target_: multirater.bundle.KeepProbabilities, bundle_root: "@bundle_root"}
  split: null

inference:
  <<: *predicting
  reader: *reader
