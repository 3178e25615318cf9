# Any MONAI classifier will do. Its dimensions, channels and outputs are filled in from the data.
network_def#classifier: {_target_: DenseNet, init_features: 16, growth_rate: 12, block_config: [3, 6, 6]}
