"""What released versions wrote. It must open, whole, in every later release. Never write those files again.

Each archive holds `data/` (scikit-learn's digits, given to made-up patients), `run/` from the options in `training`,
and `soup/` from `brew --method uniform --batchnorm refresh`. `format-N-evaluate.json` is what that release's
`evaluate --json` printed for the soup.

In format 2 the images are not square, and the soup also has `--positive eight --sensitivity 0.9 --license mit`.
`folds/` is a cross-validation from the model in `base/`, with the options in `FOLDS`.
"""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
_TINY = {"pretrained": False, "model_args": {"channels": [4, 4, 4, 8], "stem_width": 4}, "lr": 0.01, "cycles": 3}
_SHORT = {"image_size": 32, "cycle_epochs": 1}
FOLDS = _SHORT | {"folds": 3, "warmup_epochs": 4, "cycles": 2, "positive": "eight", "sensitivity": 0.9}


class Release(NamedTuple):
    archive: str
    training: dict
    averaged: str  # the digest of its uniform soup, with averaged BatchNorm statistics
    extended: tuple  # the epoch, training loss and validation loss that it reached with a fourth cycle

    def unpack(self, folder):
        shutil.unpack_archive(HERE / self.archive, folder)

    @property
    def evaluation(self):
        return json.loads((HERE / f"{self.archive.partition('.')[0]}-evaluate.json").read_text())


FORMAT_1 = Release(  # 0.1.0, commit deb5313
    "format-1.zip",
    _TINY | _SHORT | {"warmup_epochs": 3, "dihedral": False, "randaugment_ops": 0},
    "e2d01211caf2e702f99b50a82f13b48ca0dc9ef081eacead5d8abb62761492db",
    (7, 0.3027, 0.2667),
)
FORMAT_2 = Release(  # 0.2.0, commit f32838d
    "format-2.tar.xz",
    _TINY | _SHORT | {"warmup_epochs": 16},
    "cd055cfa0cf1b765f83dfce3617403fb5a67e0a648ef759f2ad4f645f2e19dda",
    (20, 0.5083, 0.3135),
)
