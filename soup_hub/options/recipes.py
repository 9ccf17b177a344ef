"""Named defaults for the training options, and what the default recipe changes for some kinds of run."""

from typing import Any

DEFAULT_MODEL, DEFAULT_MODEL_SIDE = "vit_small_patch14_dinov2.lvd142m", 224  # its own 518 px cost seven times as much

RECIPES: dict[str, dict[str, Any]] = {
    "default": {
        "effort": "normal",
        "image_size": None,  # by the images and the model
        "fit": "squash",
        "batch_size": 32,
        "lr": None,  # by a trial
        "layer_decay": 0.9,  # more in a model of many layers
        "clip_gradients": 1.0,
        "label_smoothing": 0.1,
        "weight_decay": 0.01,
        "probe": True,
        "freeze_blocks": 0,
        "warmup_epochs": 1,
        "cycles": 7,  # at most
        "cycle_epochs": 2,
        "warp": 1.0,
        "randaugment_ops": 0,
        "randaugment_magnitude": 3,
        "dihedral": True,  # those that keep the label
        "stain_jitter": 0.15,  # for images in colour, if it keeps the label
        "select_by": "balanced-accuracy",
    },
    "paper": {
        "effort": "normal",
        "image_size": 224,
        "fit": "crop",
        "batch_size": 16,
        "lr": 2e-4,
        "layer_decay": 1.0,
        "clip_gradients": 0.0,
        "label_smoothing": 0.0,
        "weight_decay": 0.01,
        "probe": False,
        "freeze_blocks": 0,
        "warmup_epochs": 0,
        "cycles": 30,
        "cycle_epochs": 3,
        "warp": 0.0,
        "randaugment_ops": 2,
        "randaugment_magnitude": 9,
        "dihedral": False,
        "stain_jitter": 0.0,
        "select_by": "accuracy",
    },
}

TRANSFORMERS: dict[str, Any] = {"cycles": 4}  # but not for a measurement, which is learned more slowly
UNPROBED: dict[str, Any] = {"warmup_epochs": 4}
FROM_SCRATCH: dict[str, Any] = {"lr": 3e-3, "layer_decay": 1.0, "warmup_epochs": 8, "cycles": 8}
VOLUMES: dict[str, Any] = {"batch_size": 8}
VOLUMES_FROM_SCRATCH: dict[str, Any] = {"warmup_epochs": 24, "cycle_epochs": 4}
FROZEN: dict[str, Any] = {"lr": 1e-3, "layer_decay": 1.0, "warmup_epochs": 8, "cycles": 8}
PROBED_AND_FROZEN: dict[str, Any] = {
    "lr": 1e-4,
    "label_smoothing": 0.0,
    "warmup_epochs": 0,
    "cycles": 1,
}  # the probe has done the work
UNAUGMENTED: dict[str, Any] = {"warp": 0.0, "randaugment_ops": 0, "dihedral": False, "stain_jitter": 0.0}
