# The paper's network and loss: no anchor points, and no prior on the matrices or the classes.
network_def#classifier: {_target_: scripts.small_classifier.PaperCNN}
loss#sharpening: 1.0
loss#balance: 0.0
shrinkage: 0.0
