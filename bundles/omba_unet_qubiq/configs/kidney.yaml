# QUBIQ kidney: CT, 3 raters. Only one side is labelled, so nothing is mirrored.
planner: false
raters: named
modality: ct
structures: {task01: [1]}
# Thirteen cases show few sizes and neighbours, so these vary more than by default.
transplant: 0.4
augmentation#scale: 0.3
