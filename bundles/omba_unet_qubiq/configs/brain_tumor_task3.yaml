# QUBIQ brain-tumor, task 3: four MR channels in one file, 3 raters, some empty masks.
raters: named
modality: other
structures: {task03: [1]}
augmentation#mirror: true
