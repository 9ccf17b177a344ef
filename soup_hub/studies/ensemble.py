"""`ensemble()`: ROC-AUC against ensemble size."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from soup_hub.data.roles.assigning import refuse_other_tasks
from soup_hub.errors import SoupError
from soup_hub.options.keywords import several, takes
from soup_hub.options.shared import Source
from soup_hub.options.studies import EnsembleOptions, Members
from soup_hub.processes import join, on_main
from soup_hub.report.describing import describe_scope
from soup_hub.report.description import Description, Figure, Section, Table
from soup_hub.report.frames import Frames
from soup_hub.report.result import Result
from soup_hub.report.wording import decimal, split_caption
from soup_hub.scoring.unseen import unseen_part
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.sources.flag_checks import check_flags
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.loading import open_source
from soup_hub.store.files import REPORT
from soup_hub.store.output_folder import ReportFolder, read_figures
from soup_hub.store.results import Scope
from soup_hub.studies.members import (
    Group,
    MemberScorer,
    curve_frame,
    curve_table,
    independence,
    measure_group,
    member_frame,
    pick,
    reading_curves,
)
from soup_hub.studies.reporting import write_report
from soup_hub.studies.study_figures import curve_figure
from soup_hub.studies.subsets import DEFAULT_SIZES

log = logging.getLogger("soup_hub")

_UNNAMED = "ensemble"


@dataclass(frozen=True, repr=False)
class EnsembleCurves(Result):
    folder: Path
    scope: Scope
    groups: tuple[Group, ...]
    figures: Mapping[str, bytes] = field(default_factory=dict, compare=False)  # PNGs, by file name

    @property
    def curve_table(self) -> Table:
        return curve_table(self.groups)

    def describe(self) -> Description:
        notes = [f"{group.name}: {' '.join(group.notes)}" for group in self.groups]
        title = f"Ensembles by size: {split_caption(self.scope)}"
        figure = Figure("curves.png", title, partial(curve_figure, groups=self.groups, title=title))
        members = [[group, member, decimal(area, 4)] for group, member, area in member_frame(self.groups).to_numpy()]
        description = replace(
            describe_scope("Ensemble curves", self.scope, notes),
            summary=[figure, self.curve_table],
            sections=[Section("Members", [(["Group", "Member", "ROC-AUC"], members)])],
        )
        return description.at(f"The report is {self.folder / REPORT}", pictures=self.figures)

    def frames(self) -> Frames:
        yield "curves", curve_frame(self.groups).assign(status=self.scope.status)
        yield "members", member_frame(self.groups).assign(status=self.scope.status)


@takes(EnsembleOptions)
def ensemble(options: EnsembleOptions) -> EnsembleCurves:
    """Returns a curve for `sources` and one for each named `group`, all on the same samples."""
    join()
    named = ([(_UNNAMED, options.sources)] if options.sources else []) + list((options.group or {}).items())
    if not named:
        raise SoupError("Name at least one SOURCE, or a --group NAME=SOURCE.")
    if len(dict(named)) < len(named):
        raise SoupError(f"The SOURCEs outside any group are called {_UNNAMED!r}. Give that --group another name.")
    if options.dataset is None:
        raise SoupError("--dataset is needed to score the members.")
    folder = ReportFolder(Path(options.output), "ensemble")
    on_main(folder.check)
    given = GivenSettings.of(options)
    picked = {name: _open_group(name, several(each), given, options.members) for name, each in named}
    everyone = [item for models in picked.values() for item in models]
    check_flags(given, everyone)
    data, part = unseen_part(everyone, options.dataset, options, options.split, options.keep_leaked)
    sizes = several(options.sizes or DEFAULT_SIZES)
    refuse_other_tasks(part.cohort, "ensemble")
    if len(np.unique(part.cohort.labels)) < 2:
        raise SoupError(f"ROC-AUC needs two classes, and the {part.split} split holds one. Choose another --split.")

    scorer = MemberScorer(data, part, options.batchnorm, options.select_by)
    soups = {name: scorer.soup(models, options.tau) for name, models in picked.items()}
    no_choice = options.batchnorm == "auto" and all(soup is None for soup, _ in soups.values())  # none to match
    groups = []
    for name, models in picked.items():
        log.info("%s: scoring %d models on %d samples.", name, len(models), len(part.cohort))
        scores, on_members = scorer.members(models, as_saved=no_choice)
        soup, on_soup = soups[name]
        notes = [independence(models), on_soup, *on_members]
        if part.split == "validation" and options.members != "all":
            notes.append("Where these samples also picked a snapshot, the figures are optimistic.")
        shown, truth = [item.shown for item in models], part.cohort.labels
        groups.append(
            measure_group(
                name, shown, scores, soup, truth, notes, sizes=sizes, subsets=options.subsets, seed=options.seed
            )
        )
    result = EnsembleCurves(folder.path, part.scope, tuple(groups))
    method = Section("Reading the curves", [reading_curves(options.subsets, options.seed)])
    on_main(lambda: write_report(folder, result.describe(), result.frames(), method))
    return replace(result, figures=read_figures(folder.path))


def _open_group(name: str, sources: Sequence[Source], given: GivenSettings, members: Members) -> list[Ingredient]:
    models = pick([open_source(source, given) for source in sources], members)
    if len(models) < 2:
        raise SoupError(
            f"The group {name!r} needs at least two different models, and has {len(models)}. "
            "Add SOURCEs, or take every snapshot of a run with --members all."
        )
    return models
