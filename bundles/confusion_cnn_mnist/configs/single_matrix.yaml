# One confusion matrix for all annotators (Sukhbaatar et al. 2015), under the paper's loss.
network_def#shared: true
loss#sharpening: 1.0
loss#balance: 0.0
