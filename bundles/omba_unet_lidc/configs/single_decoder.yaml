# OMBA-UNet with one decoder and one mask, which answers for every rater.
network_def#decoders: 1
network_def#heads: 1
