working_size: 256  # the thinnest structure is 4.08 across in images of 32 voxels; smaller images keep their resolution
network_def#rater_model: "decoders"  # 3 rater(s) drew at least 6 of the 6 cases each
augmentation#patch: [32, 32]  # about the whole image
augmentation#mirror: false  # the structures keep to one side along 1 of the 2 axes, and a rater along 1
augmentation#flip: []  # the structures keep to one side along 1 of the 2 axes, and a rater along 1
augmentation#share: 0.5  # the structures are thin
augmentation#foreground: 0.33  # the rarest structure fills 7.76% of an image
val_interval: 1  # validation predicts 0 whole image(s)
network_def#softmax: false  # the structures are independent
network_def#nested: []  # the structures are independent
