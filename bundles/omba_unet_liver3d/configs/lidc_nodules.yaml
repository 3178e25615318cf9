# LIDC's slices, stacked into a small volume per nodule, with their four anonymous readers.
planner: false
raters: anonymous
field: 48
epochs: 10
batch_size: 4
network_def#decoders: 1
network_def#heads: 16
network_def#channels: [16, 32, 64, 96]
network_def#skip_channels: [16, 32, 48, 64]
augmentation: {_target_: multirater.bundle.Augmentation, rotation: 45, scale: 0.2, mirror: true, flip: 2, contrast: 0.3, share: 0.5}
loss#kl_weight: 100.0
optimizer#weight_decay: 0.2
