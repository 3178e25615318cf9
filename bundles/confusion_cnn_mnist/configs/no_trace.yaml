# The paper's loss without its trace penalty.
loss#trace: 0.0
loss#sharpening: 1.0
loss#balance: 0.0
