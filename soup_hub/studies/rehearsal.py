"""The costly checks of a plan: every sample decodes, and every model loads and runs on one."""

from collections.abc import Sequence

import numpy as np

from soup_hub.data.cohort import Cohort
from soup_hub.data.inputs import EvalSet, check_readable, fit_preprocessing
from soup_hub.errors import SoupError
from soup_hub.models.building import build
from soup_hub.scoring.passes import Scorer
from soup_hub.store.adoption import adopt
from soup_hub.studies.cells import Cell, Setup, naming
from soup_hub.studies.plans import Ensembles
from soup_hub.training.recipes import RECIPES


def rehearse(cells: Sequence[Cell], *, weights: bool) -> None:
    """Fail now rather than days into a study. `weights` also fetches the pretrained ones."""
    shapes: dict[str, tuple[int, ...] | None] = {}
    tried = set()
    for cell in cells:
        for group, setup in cell.setups.items():
            cohort: Cohort = setup.data.dataset
            if cell.dataset not in shapes:
                with naming(f"The data set {cell.dataset!r}"):
                    shapes[cell.dataset] = check_readable(cohort)
            if (cell.dataset, cell.architecture, group) not in tried:
                tried.add((cell.dataset, cell.architecture, group))
                with naming(f"{cell.architecture} on {cell.dataset}"):
                    _run_once(setup, shapes[cell.dataset], weights)
            if isinstance(cell.section, Ensembles) and cell.fold is None:
                tested = adopt(cohort, setup.data, []).cut().part("test").cohort
                if len(np.unique(tested.labels)) < 2:
                    raise SoupError(f"The test split of {cell.dataset!r} holds one class, and ROC-AUC needs two.")


def _run_once(setup: Setup, volume_shape: tuple[int, ...] | None, weights: bool) -> None:
    cohort, base, options = setup.data.dataset, setup.base, setup.options
    if cohort.volumes != (len(base.config.preprocessing.input_size) == 4):
        kind = "volumes" if cohort.volumes else "images"
        raise SoupError(f"the data holds {kind}, which {base.config.architecture} cannot take.")
    if cohort.volumes and options.image_size:
        raise SoupError("volumes keep their own shape. Leave out image_size.")
    side = options.image_size or RECIPES[options.recipe or "default"].image_size
    config = base.adapted(cohort.label_names, volume_shape or ((side, side) if side else None))
    state = base.initial_state(config, 0) if weights else build(config).state_dict()
    sample = cohort.take([0])
    Scorer(config, alone=True).logits(state, EvalSet(sample, fit_preprocessing(sample, config.preprocessing)))
