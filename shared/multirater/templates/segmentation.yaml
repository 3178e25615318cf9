train:
  folds: null
  refit: false
  calibrate: true
  rater_model: null
  priors: null
  new_raters_only: null
  keep_raters: true
  raters: null
  structures: null
  val_fraction: 0.2
  epoch_size: 200
  field: null
  region: null
  most_masks: null
  transplant: 0.0
  graft: 0.0
  shade: 0.0
  postprocessing: &postprocessing {_target_: multirater.bundle.Postprocess, transforms: []}
  train#dataloader#epoch_size: "@epoch_size"
  train#dataloader#most_masks: "@most_masks"
  train#dataloader#region: "@region"
  train#trainer#prepare_batch#divisors: $@network.divisors
  train#batch_transforms:
    - {_target_: &script multirater.bundle.Script, name: transplant.transplant, bundle_root: "@bundle_root", share: "@transplant"}
    - {_target_: *script, name: lesions.graft, bundle_root: "@bundle_root", share: "@graft", plan: "@plan"}
    - {_target_: *script, name: lesions.shade, bundle_root: "@bundle_root", share: "@shade"}
    - "@augmentation"
  validate#inferer: {_target_: multirater.bundle.HypothesisInferer, plan: "@plan", draws: 2, samples: 48, seed: "@seed", amp: "@amp"}

evaluate:
  split: null
  draws: null
  samples: 100
  exact: false
  calibration: &calibration {_target_: multirater.bundle.load_calibration, bundle_root: "@bundle_root", wanted: "@calibrate"}
  preprocessing: {_target_: multirater.bundle.PrepareCase, plan: "@plan"}
  inferer: &inferer
    _target_: multirater.bundle.HypothesisInferer
    plan: "@plan"
    draws: "@draws"
    samples: "@samples"
    seed: "@seed"
    amp: "@amp"
    exact: "@exact"
    calibration: "@calibration"
  evaluator#finish: {_target_: multirater.bundle.ScoreCase, samples: "@samples"}

inference:
  draws: null
  samples: 100
  save_samples: 0
  calibrate: true
  calibration: *calibration
  predict_raters: null
  dicom_seg: false
  rtstruct: false
  points: null
  exact: false
  amp: true
  tracker: null
  displayable_configs:
    map: $bundle.map_choices(@plan, @network_def)
    structure: $bundle.structure_choices(@plan)
    draws: [default, "2", "10", "50"]
  preprocessing: {_target_: multirater.bundle.PrepareCase, plan: "@plan", points: "@points", tracker: "@tracker"}
  inferer: {<<: *inferer, save_samples: "@save_samples"}
  postprocessing: *postprocessing
  evaluator#finish:
    _target_: multirater.bundle.WritePrediction
    output_dir: "@output_dir"
    samples: "@samples"
    save_samples: "@save_samples"
    overwrite: "@overwrite"
    dicom_seg: "@dicom_seg"
    rtstruct: "@rtstruct"
