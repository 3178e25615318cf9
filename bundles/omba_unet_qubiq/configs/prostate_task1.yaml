# QUBIQ prostate, task 1: MR of 640 x 640 or 960 x 640, up to 6 raters.
raters: named
modality: other
structures: {task01: [1]}
working_size: 320
