# QUBIQ kidney: CT, 3 raters. Only one side is labelled, so nothing is mirrored.
raters: named
modality: ct
structures: {task01: [1]}
