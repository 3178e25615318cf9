# What the standard configs of both tasks share. A task's file adds to each section, as a MONAI overlay would.
train:
  imports: &imports [$import multirater.bundle as bundle]
  dataset_dir: ""
  output_dir: ""
  finetune: false
  planner: false
  minutes: null
  modality: null
  val_interval: 1
  learning_rate: 0.005
  seed: 0
  overwrite: false
  amp: true
  device: $bundle.default_device()
  bundle_root: $bundle.root()
  network: $@network_def.to(@device)
  plan: {_target_: multirater.bundle.load_plan, bundle_root: "@bundle_root"}
  optimizer:
    _target_: multirater.bundle.KernelMuon
    params: $bundle.parameter_groups(@network)
    lr: "@learning_rate"
    weight_decay: 0.05
  lr_scheduler:
    _target_: multirater.bundle.polynomial_schedule
    optimizer: "@optimizer"
    epochs: "@train#trainer#max_epochs"
    epoch_length: $len(@train#dataloader)
  train:
    preprocessing: {_target_: multirater.bundle.LoadExample, plan: "@plan"}
    dataset: {_target_: multirater.bundle.ExampleCache, data: [], transform: "@train#preprocessing", near: "@output_dir"}
    extra_transforms: []
    dataloader:
      _target_: multirater.bundle.training_loader
      dataset: "@train#dataset"
      transforms: "@train#extra_transforms"
      batch_size: "@batch_size"
      num_workers: 0
    batch_transforms: ["@augmentation"]
    inferer: {_target_: multirater.bundle.TrainingInferer, amp: "@amp"}
    handlers:
      - {_target_: LrScheduleHandler, lr_scheduler: "@lr_scheduler", epoch_level: false, print_lr: false}
      - null  # the place of a task's own handler, before validation
      - {_target_: ValidationHandler, validator: "@validate#evaluator", interval: "@val_interval", epoch_level: true}
      - _target_: multirater.bundle.Checkpoints
        output_dir: "@output_dir"
        network: "@network"
        lr_scheduler: "@lr_scheduler"
        validator: "@validate#evaluator"
        seed: "@seed"
      - {_target_: multirater.bundle.Progress, output_dir: "@output_dir", validator: "@validate#evaluator"}
    trainer:
      _target_: SupervisedTrainer
      device: "@device"
      max_epochs: "@epochs"
      train_data_loader: "@train#dataloader"
      prepare_batch: {_target_: multirater.bundle.PrepareBatch, transforms: "@train#batch_transforms"}
      network: "@network"
      inferer: "@train#inferer"
      loss_function: "@loss"
      optimizer: "@optimizer"
      train_handlers: "@train#handlers"
      optim_set_to_none: true
      decollate: false
  validate:
    preprocessing: "@train#preprocessing"
    dataset: {_target_: multirater.bundle.ExampleCache, data: [], transform: "@validate#preprocessing", near: "@output_dir"}
    dataloader: {_target_: multirater.bundle.validation_loader, dataset: "@validate#dataset", batch_size: "@batch_size"}
    evaluator:
      _target_: multirater.bundle.Validator
      device: "@device"
      val_data_loader: "@validate#dataloader"
      network: "@network"
      inferer: "@validate#inferer"
  run: [$bundle.run_training()]

evaluate: &predicting
  imports: *imports
  dataset: {_target_: Dataset, data: []}
  evaluator:
    _target_: multirater.bundle.Predictor
    device: "@device"
    dataset: "@dataset"
    preprocessing: "@preprocessing"
    network: "@network"
    weights: $@bundle_root + '/models/model.pt'
    inferer: "@inferer"
    postprocessing: "@postprocessing"
  run: [$bundle.run_evaluation()]

inference:
  <<: *predicting
  dataset_dir: ""
  output_dir: ""
  seed: 0
  overwrite: false
  device: $bundle.default_device()
  bundle_root: $bundle.root()
  network: $@network_def.to(@device)
  run: [$bundle.run_prediction()]
