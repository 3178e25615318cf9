# prob_unet_lidc with the data handling of omba_unet_qubiq.
raters: named
field: null
batch_size: 8
network_def#channels: [16, 32, 48, 64, 64]
augmentation:
  {_target_: multirater.bundle.Augmentation, patch: 96, rotation: 20, scale: 0.2, stretch: 0.1, shift: 0.1, warp: 0.04, contrast: 0.15}
