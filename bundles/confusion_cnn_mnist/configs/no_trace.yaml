# The paper's loss without its trace penalty.
loss#sharpening: 1.0
loss#trace: 0.0
