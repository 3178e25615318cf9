# A recipe that cross-validation turned down: front and back change places in half of the images.
augmentation#flip: 1
