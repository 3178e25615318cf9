# Confusion that depends on the image: an annotator may be good on clear images and poor on dim ones.
network_def#_target_: multirater.bundle.ImageConfusionClassifier
