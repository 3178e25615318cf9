# One confusion matrix for all annotators (Sukhbaatar et al. 2015).
network_def#shared: true
