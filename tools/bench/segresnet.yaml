# One deterministic pass of a stock SegResNet over a CT, as a Model Zoo bundle would make it. Its weights are untrained.
dataset_dir: null
output_dir: null
spacing: null
device: cpu
network_def: {_target_: SegResNet, out_channels: 3}
network: $@network_def.to(@device)
preprocessing:
  _target_: Compose
  transforms:
    - {_target_: LoadImaged, keys: image, ensure_channel_first: true}
    - {_target_: Orientationd, keys: image, axcodes: RAS}
    - {_target_: Spacingd, keys: image, pixdim: "@spacing"}
    - {_target_: ScaleIntensityRanged, keys: image, a_min: -40, a_max: 160, b_min: -1, b_max: 1, clip: true}
postprocessing:
  _target_: Compose
  transforms:
    - {_target_: AsDiscreted, keys: pred, argmax: true}
    - {_target_: Invertd, keys: pred, orig_keys: image, transform: "@preprocessing", nearest_interp: true}
    - {_target_: SaveImaged, keys: pred, output_dir: "@output_dir", output_dtype: uint8, resample: false}
dataset: {_target_: Dataset, data: [{image: "@dataset_dir"}], transform: "@preprocessing"}
evaluator:
  _target_: SupervisedEvaluator
  device: "@device"
  val_data_loader: {_target_: DataLoader, dataset: "@dataset"}
  network: "@network"
  inferer: {_target_: SlidingWindowInferer, roi_size: [96, 96, 96]}
  postprocessing: "@postprocessing"
run: [$@evaluator.run()]
