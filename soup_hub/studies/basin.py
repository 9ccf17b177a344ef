"""`basin()`: whether two models share a basin, from the line between them."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from pandas import DataFrame

from soup_hub.errors import SoupError
from soup_hub.models.building import parameter_keys
from soup_hub.models.compatibility import mismatch
from soup_hub.options.keywords import takes
from soup_hub.options.studies import BasinOptions
from soup_hub.processes import join, on_main
from soup_hub.report.description import Description, Section
from soup_hub.report.frames import Frames
from soup_hub.report.numbers import decimal, percent
from soup_hub.report.result import Result
from soup_hub.report.soup_description import describe_scope
from soup_hub.report.study_figures import path_figure
from soup_hub.report.templates import render
from soup_hub.report.text import write_csv
from soup_hub.report.wording import Table, split_caption
from soup_hub.scoring.barriers import BasinShape, basin_shape
from soup_hub.scoring.ensembles import common_labels, open_models
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.scoring.unseen import unseen_part
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.files import REPORT
from soup_hub.store.output_folder import ReportFolder, read_figures
from soup_hub.store.results import Scope
from soup_hub.studies.interpolation import POINT_COLUMNS, Interpolation, barrier_table, grid, interpolate
from soup_hub.tasks.classification import CLASSIFICATION

log = logging.getLogger("soup_hub")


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
    def walls(self) -> BasinShape:
        """The paper's name for `rises`."""
        return self.rises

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
        scoped = describe_scope(f"Basin of {self.a} and {self.b}", self.scope, [self.path.verdict])
        description = replace(scoped, summary=[self.barrier_table], sections=[Section("Points", [self.point_table])])
        return description.at(f"The report is {self.folder / REPORT}", pictures=self.figures)

    def frames(self) -> Frames:
        yield "path", DataFrame(self.path.rows, columns=POINT_COLUMNS)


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
    on_main(lambda: _write(folder, result, options))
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


def _rise_table(check: BasinShape) -> Table:
    holds = {True: "yes", False: "no", None: "not sampled: pass --beyond"}
    needed = f"at least {decimal(2 * check.epsilon)}"
    return ["Rise over the mean loss", "At B", "At A", "Needed", "Holds"], [
        ["Past the end", *map(decimal, check.rise_past_edges), needed, holds[check.rises_past_edges]],
        ["Under noise", *map(decimal, check.rise_under_noise), needed, holds[check.rises_under_noise]],
    ]


def _write(folder: ReportFolder, result: Basin, options: BasinOptions) -> None:
    path = result.path
    with folder.replacing() as draft:
        title = f"From B to A: {split_caption(result.scope)}"
        path_figure(draft / "path.png", [path.trace("")], title, "g (B at 0, A at 1)")
        write_csv(draft / "path.csv", [*POINT_COLUMNS, "status"], [(*row, result.scope.status) for row in path.rows])
        text = render(
            "basin.md.jinja",
            result=result,
            settings=options,
            barriers=result.barrier_table,
            walls=_rise_table(result.rises),
        )
        (draft / REPORT).write_text(text, encoding="utf-8")
