# The matrices without the trace penalty.
loss#trace: 0.0
