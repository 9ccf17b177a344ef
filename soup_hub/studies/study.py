"""`study()`: check a plan, work through its experiments, and report."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pandas import DataFrame

from soup_hub.options.keywords import takes
from soup_hub.options.studies import StudyOptions
from soup_hub.processes import join, on_main
from soup_hub.report import caveats
from soup_hub.report.description import Block, Description, Table
from soup_hub.report.frames import Frames
from soup_hub.report.result import Result
from soup_hub.report.wording import plural, split_caption
from soup_hub.store.files import REPORT
from soup_hub.store.output_folder import ReportFolder, read_figures
from soup_hub.studies.csv_files import study_frames
from soup_hub.studies.experiments import Experiment, check_runnable, expand, naming
from soup_hub.studies.interpolation import barrier_table
from soup_hub.studies.members import curve_table
from soup_hub.studies.plans import Soups, read_plan
from soup_hub.studies.reporting import rank_sentence, rank_table, strategy_table, study_sections, write_report
from soup_hub.studies.strategies import compare_strategies
from soup_hub.studies.study_results import (
    Comparison,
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
    def comparisons(self) -> tuple[Comparison, ...]:
        return (*self.soups, *self.ensembles)

    @property
    def summary(self) -> list[tuple[str, Table]]:
        """The main tables, under their headings."""
        parts = [(_heading(comparison), strategy_table(comparison)) for comparison in self.soups]
        if self.ranks:
            parts.append((rank_sentence(self.ranks), rank_table(self.ranks)))
        for comparison in self.ensembles:
            parts.append((_heading(comparison), curve_table(comparison.groups)))
            if comparison.pairs:
                parts.append(("Barriers", barrier_table([(pair.name, pair.path) for pair in comparison.pairs])))
        return parts or [("The plan is valid.", self.work)]

    def describe(self) -> Description:
        title = f"Study of {plural(len(self.work[1]), 'experiment')}"
        summary: list[Block] = [block for headed in self.summary for block in headed]
        if not self.comparisons:
            return Description(title, ["Dry run: nothing was trained."], summary=summary)
        # The worst comes first, since a repr shows only the first few.
        order = "leaked", "unverified", "clean"
        ranked = sorted(self.comparisons, key=lambda each: order.index(each.test.scope.status))
        warnings = [
            f"{each.dataset}, {each.architecture}: {doubt}"
            for each in ranked
            for doubt in caveats.of_scope(each.test.scope)
        ]
        sections = list(study_sections(self.soups, self.ensembles, self.ranks))
        description = Description(title, (), warnings, summary, sections, status=ranked[0].test.scope.status)
        return description.at(f"The report is {self.folder / REPORT}", pictures=self.figures)

    def frames(self) -> Frames:
        yield from study_frames(self.soups, self.ensembles, self.ranks)
        frame = DataFrame(self.work[1], columns=[title.lower() for title in self.work[0]])
        counts = frame.columns[1:-1]
        frame[counts] = frame[counts].replace(",", "", regex=True).astype(int)
        yield "work", frame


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
    work = _work_table(experiments, [found is not None for found in stored])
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
    result = Study(folder.path, work, soups, ensembles, rank_test(soups))
    description = replace(result.describe(), title=content.title)
    on_main(lambda: write_report(folder, description, study_frames(soups, ensembles, result.ranks)))
    return replace(result, figures=read_figures(folder.path))


def _measure(experiment: Experiment, workspace: Workspace) -> Measurements:
    with naming(experiment.title):
        if isinstance(experiment.section, Soups):
            measured: Measurements = compare_strategies(experiment, experiment.section, workspace)
        else:
            measured = compare_starts(experiment, experiment.section, workspace)
    on_main(lambda: workspace.store(experiment, measured))
    return measured


def _work_table(experiments: Sequence[Experiment], finished: Sequence[bool]) -> Table:
    rows = []
    for experiment, done in zip(experiments, finished, strict=True):
        section, setups = experiment.section, experiment.setups.values()
        if isinstance(section, Soups):  # the constant rates share one warm-up
            legs, spared = 1 + len(section.rate_factors), len(section.rate_factors) - 1
        else:
            legs, spared = section.models + len(section.gammas) - 1, 0
        epochs = sum(legs * setup.epochs - spared * setup.settings.warmup_epochs for setup in setups)
        snapshots = sum(legs * setup.settings.cycles for setup in setups)
        samples = len(next(iter(setups)).options.dataset)
        rows.append([experiment.title, *(f"{n:,}" for n in (samples, epochs, snapshots)), "done" if done else "to do"])
    return ["Experiment", "Samples", "Epochs", "Snapshots", "State"], rows


def _heading(comparison: Comparison) -> str:
    return f"{comparison.dataset}, {comparison.architecture}: {split_caption(comparison.test.scope)}"
