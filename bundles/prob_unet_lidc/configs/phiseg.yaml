# PHiSeg in place of the Probabilistic U-Net: 7 resolutions, the coarsest 5 with latent maps of 2 channels.
network_def#_target_: scripts.phiseg.PHiSeg
network_def#channels: [16, 24, 32, 48, 48, 48, 48]
network_def#latents: 2
network_def#latent_levels: 5
