"""`study()`: check a plan, work through its experiments, and report."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from soup_hub.options.keywords import takes
from soup_hub.options.studies import StudyOptions
from soup_hub.processes import join, on_main
from soup_hub.report.description import Description
from soup_hub.report.frames import Frames
from soup_hub.report.result import Result
from soup_hub.report.wording import Table, split_caption
from soup_hub.store.output_folder import ReportFolder, read_figures
from soup_hub.studies import summaries
from soup_hub.studies.csv_files import study_frames
from soup_hub.studies.experiments import Experiment, check_runnable, expand, naming
from soup_hub.studies.interpolation import barrier_table
from soup_hub.studies.members import curve_table
from soup_hub.studies.plans import Soups, read_plan
from soup_hub.studies.reporting import describe_study, write_report
from soup_hub.studies.strategies import compare_strategies
from soup_hub.studies.study_results import (
    EnsembleComparison,
    Measurements,
    RankTest,
    SoupComparison,
    pool_experiments,
    rank_test,
)
from soup_hub.studies.transfer import compare_starts
from soup_hub.studies.workspace import RESULTS, RUNS, Workspace

log = logging.getLogger("soup_hub")


@dataclass(frozen=True, repr=False)
class Study(Result):
    """A dry run has only `work`."""

    folder: Path
    work: Table  # each experiment, and whether it was done before this call
    soups: tuple[SoupComparison, ...] = ()
    ensembles: tuple[EnsembleComparison, ...] = ()
    ranks: RankTest | None = None  # None with fewer than two blocks
    figures: Mapping[str, bytes] = field(default_factory=dict, compare=False)  # PNGs, by file name

    @property
    def comparisons(self) -> tuple[SoupComparison | EnsembleComparison, ...]:
        return (*self.soups, *self.ensembles)

    @property
    def summary(self) -> list[tuple[str, Table]]:
        """The main tables, under their headings."""
        parts = [(_heading(comparison), summaries.strategy_table(comparison)) for comparison in self.soups]
        if self.ranks:
            parts.append((summaries.rank_sentence(self.ranks), summaries.rank_table(self.ranks)))
        for comparison in self.ensembles:
            parts.append((_heading(comparison), curve_table(comparison.groups)))
            if comparison.pairs:
                parts.append(("Barriers", barrier_table([(pair.name, pair.path) for pair in comparison.pairs])))
        return parts or [("The plan is valid.", self.work)]

    def describe(self) -> Description:
        return describe_study(self.folder, len(self.work[1]), self.summary, self.comparisons, self.figures)

    def frames(self) -> Frames:
        return study_frames(self.soups, self.ensembles, self.ranks, self.work)


@takes(StudyOptions)
def study(options: StudyOptions) -> Study:
    """Returns the pooled figures."""
    plan, dry_run = options.plan, options.dry_run
    join()
    content = read_plan(Path(plan))
    folder = ReportFolder(Path(options.output), "study", kept=[RUNS, RESULTS])
    workspace = Workspace(folder.path)
    on_main(folder.check)
    experiments = expand(content, Path(plan).parent, options.data or {})
    stored = on_main(lambda: [workspace.load(experiment) for experiment in experiments])
    work = summaries.work_table(experiments, [found is not None for found in stored])
    pending = [experiment for experiment, found in zip(experiments, stored, strict=True) if found is None]
    on_main(lambda: check_runnable(pending, weights=not dry_run))
    if dry_run:
        return Study(folder.path, work)

    on_main(folder.claim)
    finished = []
    for number, (experiment, found) in enumerate(zip(experiments, stored, strict=True), 1):
        log.info(
            "Experiment %d of %d: %s%s.", number, len(experiments), experiment.title, ", done before" if found else ""
        )
        finished.append((experiment, found or _measure(experiment, workspace)))
    soups, ensembles = pool_experiments(finished)
    ranks = rank_test(soups)

    def write() -> None:
        with folder.replacing() as draft:
            write_report(draft, content, soups, ensembles, ranks)

    on_main(write)
    return Study(folder.path, work, soups, ensembles, ranks, read_figures(folder.path))


def _measure(experiment: Experiment, workspace: Workspace) -> Measurements:
    with naming(experiment.title):
        if isinstance(experiment.section, Soups):
            measured: Measurements = compare_strategies(experiment, experiment.section, workspace)
        else:
            measured = compare_starts(experiment, experiment.section, workspace)
    on_main(lambda: workspace.store(experiment, measured))
    return measured


def _heading(comparison: SoupComparison | EnsembleComparison) -> str:
    return f"{comparison.dataset}, {comparison.architecture}: {split_caption(comparison.test.scope)}"
