# QUBIQ brain-tumor, task 1: four MR channels in one file, 3 raters, some empty masks.
raters: named
modality: other
structures: {task01: [1]}
augmentation#mirror: true
