"""`study()`: check a plan, work through its cells, and report."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from soup_hub.processes import join, on_main
from soup_hub.report.wording import Table
from soup_hub.store.addresses import Source
from soup_hub.studies import tables
from soup_hub.studies.blocks import EnsembleBlock, RankTest, SoupBlock, pool, rank_test
from soup_hub.studies.cells import Cell, expand, naming
from soup_hub.studies.findings import Findings
from soup_hub.studies.groups import curve_table
from soup_hub.studies.interpolation import barrier_table
from soup_hub.studies.outputs import ReportFolder
from soup_hub.studies.plans import Soups
from soup_hub.studies.reading import read_plan
from soup_hub.studies.rehearsal import rehearse
from soup_hub.studies.strategies import compare_strategies
from soup_hub.studies.transfer import compare_starts
from soup_hub.studies.workspace import RESULTS, RUNS, Workspace
from soup_hub.studies.writeup import write_report

log = logging.getLogger("soup_hub")


@dataclass(frozen=True)
class Study:
    """A dry run has only `work`."""

    folder: Path
    work: Table  # each cell, and whether it was done before this call
    soups: tuple[SoupBlock, ...] = ()
    ensembles: tuple[EnsembleBlock, ...] = ()
    ranks: RankTest | None = None  # None with fewer than two blocks

    @property
    def summary(self) -> list[tuple[str, Table]]:
        """The main tables, under their headings."""
        parts = [(_heading(block), tables.strategy_table(block)) for block in self.soups]
        if self.ranks:
            parts.append((tables.rank_sentence(self.ranks), tables.rank_table(self.ranks)))
        for block in self.ensembles:
            parts.append((_heading(block), curve_table(block.groups)))
            if block.pairs:
                parts.append(("Barriers", barrier_table([(pair.name, pair.path) for pair in block.pairs])))
        return parts or [("The plan is valid.", self.work)]


def study(plan: Source, output: Source, *, data: Mapping[str, Source] | None = None, dry_run: bool = False) -> Study:
    """Run the YAML file `plan` into the folder `output`, or go on where it stopped.

    `data` gives other places for the plan's data sets, by name.
    """
    join()
    content = read_plan(Path(plan))
    folder = ReportFolder(Path(output), "study", kept=[RUNS, RESULTS])
    workspace = Workspace(folder.path)
    on_main(folder.check)
    cells = expand(content, Path(plan).parent, data or {})
    stored = on_main(lambda: [workspace.load(cell) for cell in cells])
    work = tables.work_table(cells, [found is not None for found in stored])
    pending = [cell for cell, found in zip(cells, stored, strict=True) if found is None]
    on_main(lambda: rehearse(pending, weights=not dry_run))
    if dry_run:
        return Study(folder.path, work)

    on_main(folder.claim)
    finished = []
    for number, (cell, found) in enumerate(zip(cells, stored, strict=True), 1):
        log.info("Cell %d of %d: %s%s.", number, len(cells), cell.title, ", done before" if found else "")
        finished.append((cell, found or _measure(cell, workspace)))
    soups, ensembles = pool(finished)
    ranks = rank_test(soups)

    def write() -> None:
        with folder.replacing() as draft:
            write_report(draft, content, soups, ensembles, ranks)

    on_main(write)
    return Study(folder.path, work, soups, ensembles, ranks)


def _measure(cell: Cell, workspace: Workspace) -> Findings:
    with naming(cell.title):
        if isinstance(cell.section, Soups):
            findings: Findings = compare_strategies(cell, cell.section, workspace)
        else:
            findings = compare_starts(cell, cell.section, workspace)
    on_main(lambda: workspace.store(cell, findings))
    return findings


def _heading(block: SoupBlock | EnsembleBlock) -> str:
    return f"{block.dataset}, {block.architecture}: {block.test.scope.caption}"
