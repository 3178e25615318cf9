# The paper's loss on this bundle's small network: a decoder per mask, Dice alone, and raters shuffled.
raters: named
loss#shuffle: true
loss#cross_entropy: 0.0
