# The paper's loss, in which the matrices learn from the network's chances as they are.
loss#sharpening: 1.0
