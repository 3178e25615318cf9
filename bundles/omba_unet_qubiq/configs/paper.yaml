# The network and training of Hu et al. (2023, sections 3 and 4.2.2) for QUBIQ. It wants a GPU.
planner: false
network_def#channels: [64, 128, 256, 512, 512]
network_def#skip_channels: null
network_def#decoder_channels: [64, 64, 128, 256]
network_def#decoder_convs: 2
network_def#linear_upsampling: true
calibrate: false
epochs: 200
epoch_size: 1
batch_size: 4
working_size: 1024
field: null
augmentation: {_target_: multirater.bundle.Augmentation}
loss#cross_entropy: 0.0
lr_scheduler#power: 0.9
lr_scheduler#warm_up: 0.0
learning_rate: 0.001
optimizer: {_target_: torch.optim.SGD, params: "$@network.parameters()", lr: "@learning_rate", momentum: 0.9}
