"""`basin()`: whether two models share a basin, from the line between them."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch

from soup_hub.data.roles.assigning import refuse_other_tasks
from soup_hub.errors import SoupError
from soup_hub.models.building import parameter_keys
from soup_hub.models.compatibility import mismatch
from soup_hub.options.keywords import takes
from soup_hub.options.studies import BasinOptions
from soup_hub.processes import join, on_main
from soup_hub.report.describing import describe_scope
from soup_hub.report.description import Description, Figure, Section, Table, present
from soup_hub.report.frames import Frames
from soup_hub.report.result import Result
from soup_hub.report.wording import decimal, percent, plural, split_caption
from soup_hub.scoring.barriers import BasinShape, basin_shape
from soup_hub.scoring.ensembles import common_labels, open_models
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.scoring.unseen import unseen_part
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.files import REPORT
from soup_hub.store.output_folder import ReportFolder, read_figures
from soup_hub.store.results import Scope
from soup_hub.studies.interpolation import READING_BARRIERS, Interpolation, barrier_table, grid, interpolate
from soup_hub.studies.reporting import write_report
from soup_hub.studies.study_figures import path_figure
from soup_hub.tasks.classification import CLASSIFICATION

log = logging.getLogger("soup_hub")

_NO_LOSS = (
    "Where the loss is n/a, the outputs were NaN, which counts as an infinite loss. Past an end, the usual cause is a "
    "BatchNorm variance that turns negative; --batchnorm refresh avoids that."
)


@dataclass(frozen=True, repr=False)
class Basin(Result):
    folder: Path
    a: str  # at g = 1
    b: str  # at g = 0
    scope: Scope
    path: Interpolation
    rises: BasinShape  # whether the loss rises past the ends and under noise
    distance: float  # between the two models' parameters
    noise_deviation: float  # of the Gaussian noise on each parameter
    figures: Mapping[str, bytes] = field(default_factory=dict, compare=False)  # PNGs, by file name

    @property
    def shared_basin(self) -> bool:
        return self.path.shared_basin

    @property
    def barrier_table(self) -> Table:
        return barrier_table([("B to A", self.path)])

    @property
    def point_table(self) -> Table:
        path = self.path
        points = zip(path.g, path.loss, path.accuracy, path.roc_auc, strict=True)
        ends = {0.0: " (B)", 1.0: " (A)"}
        rows = [
            [f"{g:.3f}{ends.get(g, '')}", decimal(cost), percent(rate), decimal(auc)] for g, cost, rate, auc in points
        ]
        return ["g", "Loss", "Accuracy", "ROC-AUC"], rows

    def describe(self) -> Description:
        title, axis = f"From B to A: {split_caption(self.scope)}", "g (B at 0, A at 1)"
        line = present(
            f"A, at g = 1, is {self.a}. B, at g = 0, is {self.b}.",
            Figure("path.png", title, partial(path_figure, named={"": self.path}, title=title, axis=axis)),
            self.point_table,
            _NO_LOSS if None in self.path.loss else None,
        )
        description = replace(
            describe_scope(f"Basin of {self.a} and {self.b}", self.scope, [self.path.verdict]),
            summary=[self.barrier_table],
            sections=[Section("Points", line), Section("Reading the barriers", [READING_BARRIERS])],
        )
        return description.at(f"The report is {self.folder / REPORT}", pictures=self.figures)

    def frames(self) -> Frames:
        yield "path", self.path.frame().assign(status=self.scope.status)


@takes(BasinOptions)
def basin(options: BasinOptions) -> Basin:
    """Returns the scores of g a + (1 - g) b, and the verdict."""
    join()
    folder = ReportFolder(Path(options.output), "basin")
    on_main(folder.check)
    first, second = open_models([options.a, options.b], GivenSettings.of(options))
    common_labels([first, second])
    if reason := mismatch(second.config, first.config):
        raise SoupError(f"No line joins {first.shown} to {second.shown}, which has {reason}.")
    data, part = unseen_part([first, second], options.dataset, options, options.split, options.keep_leaked)
    refuse_other_tasks(part.cohort, "basin")
    evaluator = Evaluator(first.config, part.cohort, data.cohort, options.batchnorm, select_by=options.select_by)
    distance, count = _distance(evaluator, first, second)
    if not distance:
        raise SoupError(f"{first.shown} and {second.shown} have the same weights. Name two different models.")

    g = grid(options.points, options.beyond)
    log.info("Scoring %d points on %d samples.", len(g), len(part.cohort))
    path = interpolate(evaluator, first, second, g, options.tau)
    deviation = options.noise * distance / math.sqrt(count)
    noisy = [_noisy_losses(evaluator, end, deviation, options, path.batchnorm == "refresh") for end in (second, first)]
    rises = basin_shape(g, [math.inf if value is None else value for value in path.loss], noisy)
    result = Basin(folder.path, first.shown, second.shown, part.scope, path, rises, distance, deviation)
    on_main(lambda: write_report(folder, result.describe(), result.frames(), _rise_section(result, options)))
    return replace(result, figures=read_figures(folder.path))


def _distance(evaluator: Evaluator, first: Ingredient, second: Ingredient) -> tuple[float, int]:
    """The Euclidean distance between the parameters, and their number."""
    one, other = (evaluator.read(model) for model in (first, second))
    keys = parameter_keys(evaluator.config)
    squares = sum(float((one[key].double() - other[key]).square().sum()) for key in keys)
    return math.sqrt(squares), sum(one[key].numel() for key in keys)


def _noisy_losses(
    evaluator: Evaluator, end: Ingredient, deviation: float, options: BasinOptions, refreshed: bool
) -> list[float]:
    state, generator = evaluator.read(end), torch.Generator().manual_seed(options.seed)
    losses = []
    for _ in range(options.draws):
        noisy = dict(state)
        for key in parameter_keys(evaluator.config):
            noisy[key] = state[key] + deviation * torch.randn(state[key].shape, generator=generator)
        losses.append(
            CLASSIFICATION.loss(evaluator.run(evaluator.refreshed(noisy) if refreshed else noisy), evaluator.labels)
        )
    return losses


def _rise_section(result: Basin, options: BasinOptions) -> Section:
    check, holds = result.rises, {True: "yes", False: "no", None: "not sampled: pass --beyond"}
    needed = f"at least {decimal(2 * check.epsilon)}"
    rows = [
        ["Past the end", *map(decimal, check.rise_past_edges), needed, holds[check.rises_past_edges]],
        ["Under noise", *map(decimal, check.rise_under_noise), needed, holds[check.rises_under_noise]],
    ]
    rule = (
        f"The segment is taken as the basin. On it the mean loss is {decimal(check.mean_loss)}, and the mean absolute "
        f"deviation from that is {decimal(check.epsilon)}. A wall is a rise of twice that, at both ends."
    )
    noise = (
        f"The noise is Gaussian, on every parameter, with standard deviation {result.noise_deviation:.3g} "
        f"({plural(options.draws, 'draw')} at each end, seed {options.seed}). Its length is about {options.noise:g} "
        f"times the distance from A to B, which is {result.distance:.3g}. Where the loss does not rise, the basin may "
        "reach further than this segment. This check has no part in the verdict."
    )
    return Section(
        "The basin's walls", [rule, (["Rise over the mean loss", "At B", "At A", "Needed", "Holds"], rows), noise]
    )
