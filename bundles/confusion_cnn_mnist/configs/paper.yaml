# The paper's network, with no shrinking of the matrices.
network_def#classifier: {_target_: scripts.small_classifier.PaperCNN}
shrinkage: 0.0
