# The paper's network and loss: no anchor points, and no shrinking of the matrices.
network_def#classifier: {_target_: scripts.small_classifier.PaperCNN}
loss#sharpening: 1.0
shrinkage: 0.0
