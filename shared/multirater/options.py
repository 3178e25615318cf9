"""What each setting means, for ``--help``. It imports nothing, so that the help is quick."""

DATA = {
    "raters": "named or anonymous: is a name one person? Default: by the layout",
    "structures": "label values or other names by structure, such as \"{'liver': [1, 2], 'tumour': [2]}\"",
    "background": "black or white, of PNG and TIFF masks whose borders do not tell",
    "interpolate_slices": "True fills structures that were contoured on every other slice",
    "skip_empty_segments": "True makes an empty named segment no vote",
    "assume_hounsfield": "True skips the check that CT values are Hounsfield units",
    "no_label": "a table's marks for no label, such as \"['-1', 'NA']\"",
    "rater_columns": "the columns of a wide table that are raters, such as ann,bob",
    "feature_columns": "the columns of a table that hold its items' features; default: detected",
    "order": "a table's classes as grades from lowest to highest, such as mild,moderate,severe",
    "layout": "such as case_folders, rater_folders, rater_cases, nnunet or images (no masks); default: detected",
    "reference": "the rater who is the gold standard; the others are measured against them",
}
RUN = {
    "config_file": "a YAML or JSON overlay, or a list of them",
    "seed": "default: 0",
    "device": "cpu or cuda; default: a GPU if there is one",
    "amp": "False computes in float32 where the processor has bfloat16",
}
TRAIN = {
    "bundle": "the shipped name or folder to start from; default: by the data, for 2D, 3D or classes",
    "finetune": "True starts from that bundle's weights",
    "minutes": "fit the network and the steps so that the command takes about this long",
    "folds": "cross-validate masks by patient, into a bundle that predicts with all members",
    "refit": "after the folds, train one network on all cases, and predict with that alone",
    "rater_model": "decoders, embedding or confusion: the head for named raters' masks; default: planned",
    "calibrate": "False skips the calibration on held-out cases",
    "new_raters_only": "with --finetune, whether only new raters learn; default: if they bring at most 10 cases",
    "keep_raters": "with --finetune, False drops the bundle's raters that the data lacks",
    "spacing": "in mm, for all axes or each; default: planned",
    "patch": "in voxels, for all axes or each; default: planned",
    "planner": "False keeps the bundle's own network, patch and augmentation",
    "epochs": "default: 60 in 2D, 40 in 3D, 12 for classes; 0 with --finetune only calibrates",
    "epoch_size": "the least number of images or patches in an epoch of masks; default: 200",
    "epoch_steps": "the least number of steps in an epoch of classes; default: 50",
    "batch_size": "for each process",
    "learning_rate": "default: 0.01 in 2D, else 0.005",
    "val_fraction": "the share of patients held out if there is no val split; default: 0.2, and 0 for classes",
    "val_interval": "epochs between validations",
    "modality": "ct or other; default: by the images",
    "working_size": "images are shrunk until a typical one's longest side is this",
    "field": "the network sees only this many central voxels across",
    "backbone": "a pretrained encoder for class labels: a Hugging Face name or a folder",
    "freeze": "False also trains the backbone, which wants a GPU",
    "cross_fit": "train on folds first, to calibrate a classifier; default: True for features and a frozen backbone",
    "priors": "known skills by rater, for classes or --rater_model confusion, such as \"{'ann': 0.95}\"",
}
SAMPLING = {
    "draws": "weight draws; default: 2 with a calibration, and else 50",
    "calibrate": "False gives the votes of thresholded draws, as in the paper",
    "samples": "samples behind the figures; default: 100",
    "exact": "True samples everywhere, even in certain background",
}
PREDICT = {
    "save_samples": "how many samples to write",
    "dicom_seg": "True also writes DICOM-SEG",
    "rtstruct": "True also writes an RTSTRUCT",
    "predict_raters": "names whose masks to write, such as ann,bob, if the bundle has over 24 raters",
    "points": "a file of nodule positions, for the LIDC bundles",
    "assume_hounsfield": DATA["assume_hounsfield"],
}
EVALUATE = {"split": "default: test, else val, else all"}
OVERRIDES = "Any other item of the bundle's config is a setting too, such as --augmentation#patch 128."
