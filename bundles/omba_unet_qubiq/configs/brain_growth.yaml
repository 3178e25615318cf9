# QUBIQ brain-growth: MR, 7 raters. Either hemisphere is labelled alike.
raters: named
modality: other
structures: {task01: [1]}
augmentation#mirror: true
