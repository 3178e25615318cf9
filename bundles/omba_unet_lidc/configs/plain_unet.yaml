# One deterministic U-Net, fitted to the mean of the raters' masks.
network_def#_target_: scripts.plain_unet.PlainUNet
loss#mean_map: true
