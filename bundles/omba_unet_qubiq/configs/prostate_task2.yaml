# QUBIQ prostate, task 2: MR of 640 x 640 or 960 x 640, up to 6 raters.
raters: named
modality: other
structures: {task02: [1]}
working_size: 320
