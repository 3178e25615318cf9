# LiTS labels: 1 is liver and 2 is tumour, which counts as liver too.
planner: false
raters: named
modality: ct
structures: {liver: [1, 2], tumour: [2]}
# Few scans have large tumours, so tumours are copied into other livers.
graft: 0.5
# Without this, a fatty liver is taken for one large tumour.
shade: 0.5
# The scans show only the upper abdomen, so other large masses of tissue are made up.
+train#batch_transforms:
  - {_target_: multirater.bundle.Script, name: lesions.flatten, bundle_root: "@bundle_root", share: 0.2}
  - {_target_: multirater.bundle.Script, name: lesions.decoy, bundle_root: "@bundle_root", share: 0.12}
