# QUBIQ brain-tumor, task 2: four MR channels in one file, 3 raters, some empty masks.
raters: named
modality: other
structures: {task02: [1]}
augmentation#mirror: true
