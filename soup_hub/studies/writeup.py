"""A study's report: its figures, and the text around them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from soup_hub.report.canvas import short_labels
from soup_hub.report.figures import confusion_figure, roc_figure
from soup_hub.report.lines import path_figure
from soup_hub.report.numbers import plural
from soup_hub.report.strategies import rank_figure, soup_size_figure, strategy_figure
from soup_hub.report.text import Verbatim, render
from soup_hub.report.wording import Table
from soup_hub.studies import tables
from soup_hub.studies.blocks import EnsembleBlock, RankTest, SoupBlock, strategy_names
from soup_hub.studies.cells import Setup
from soup_hub.studies.findings import DDWA_SOUP, Pair
from soup_hub.studies.groups import curve_table, draw_groups
from soup_hub.studies.interpolation import barrier_table
from soup_hub.studies.outputs import REPORT, slug
from soup_hub.studies.plans import Plan
from soup_hub.studies.scope import least_trusted
from soup_hub.studies.sheets import write_sheets


@dataclass(frozen=True)
class _Part:
    """What the template shows of one block."""

    block: SoupBlock | EnsembleBlock
    settings: list[str]
    tables: dict[str, Table] = field(default_factory=dict)
    figures: dict[str, Verbatim] = field(default_factory=dict)


def write_report(
    folder: Path, plan: Plan, soups: Sequence[SoupBlock], ensembles: Sequence[EnsembleBlock], test: RankTest | None
) -> None:
    write_sheets(folder, soups, ensembles, test)
    overviews = []
    for number, dataset in enumerate(dict.fromkeys(block.dataset for block in soups), 1):
        file = folder / f"strategies-{number}-{slug(dataset)}.png"
        _draw_strategies(file, [block for block in soups if block.dataset == dataset])
        overviews.append(Verbatim(file.name))
    if test:
        result, status = test.result, least_trusted(block.test.scope for block in soups).status
        title = f"Mean rank by test accuracy: {test.blocks} blocks, p = {result.p_permutation:.2g}, {status}"
        rank_figure(folder / "ranks.png", test.strategies, result.mean_ranks, result.critical_difference, title)
    text = render(
        "study.md.jinja",
        plan=plan,
        soups=[_soup_part(folder, number, block) for number, block in enumerate(soups, 1)],
        ensembles=[_ensemble_part(folder, number, block) for number, block in enumerate(ensembles, 1)],
        overviews=overviews,
        cost=tables.cost_table(soups),
        ranks=test and tables.rank_table(test),
        rank_sentence=test and tables.rank_sentence(test),
        sheets=[Verbatim(file.name) for file in sorted(folder.glob("*.csv"))],
    )
    (folder / REPORT).write_text(text, encoding="utf-8")


def _title(block: SoupBlock | EnsembleBlock) -> str:
    return ", ".join(_short(name) for name in (block.dataset, block.architecture))


def _short(name: str) -> str:
    (label,) = short_labels([name])
    return label if label == name else label.removeprefix("0: ")


def _file(part: _Part, folder: Path, number: int, kind: str) -> Path:
    name = f"{kind}-{number}-{slug(part.block.dataset)}-{slug(part.block.architecture)}.png"
    part.figures[kind] = Verbatim(name)
    return folder / name


def _describe(setup: Setup) -> str:
    base = setup.base
    start = "an encoder" if setup.encoder else "pretrained weights" if base.pretrained else "a random start"
    given = setup.options.model_dump(mode="json", exclude_none=True, exclude={"encoder", "workers", "pretrained", "lr"})
    options = "".join(f", {key} {value}" for key, value in given.items())
    model, samples = base.timm_name or base.config.architecture, plural(len(setup.data.dataset), "sample")
    return f"{model} from {start}, {samples} in all, {plural(setup.epochs, 'epoch')}, lr {setup.lr:g}{options}."


def _draw_strategies(file: Path, blocks: Sequence[SoupBlock]) -> None:
    status = least_trusted(block.test.scope for block in blocks).status
    strategy_figure(
        file,
        strategy_names(blocks),
        [block.architecture for block in blocks],
        [[row.mean("accuracy") for row in block.rows] for block in blocks],
        [[row.std("accuracy") or 0 for row in block.rows] for block in blocks],
        f"{_short(blocks[0].dataset)}: test split, {plural(len(blocks[0].seeds), 'seed')}, {status}",
    )


def _add_paths(part: _Part, file: Path, pairs: Sequence[Pair]) -> None:
    title = f"{_title(part.block)}: {pairs[0].scope.caption}"
    path_figure(file, [pair.path.trace(pair.name) for pair in pairs], title, "g (first model at 0, second at 1)")
    part.tables["barriers"] = barrier_table([(f"{pair.name} ({', '.join(pair.ends)})", pair.path) for pair in pairs])


def _soup_part(folder: Path, number: int, block: SoupBlock) -> _Part:
    cell, first = block.cells[0]
    part = _Part(block, [_describe(cell.setups[""])])
    part.tables.update(
        strategies=tables.strategy_table(block), gains=tables.gain_table(block), ranking=tables.ranking_table(first)
    )
    soup, test = block.row(DDWA_SOUP), block.test
    title = f"{_title(block)}\nDDWA soup, seed {cell.seed}\n{test.scope.caption}"
    confusion_figure(_file(part, folder, number, "confusion"), soup.metrics[0].confusion, test.label_names, title)
    roc_figure(_file(part, folder, number, "roc"), soup.probabilities[0], test.labels, test.label_names, title)
    if block.sizes:
        soup_size_figure(
            _file(part, folder, number, "sizes"),
            [(each.size, each.validation, each.test, each.ensemble_validation) for each in block.sizes],
            soup.members,
            f"{_title(block)}\n{test.scope.caption}",
        )
    if first.pairs:
        _add_paths(part, _file(part, folder, number, "paths"), first.pairs)
    return part


def _ensemble_part(folder: Path, number: int, block: EnsembleBlock) -> _Part:
    part = _Part(block, [_describe(setup) for setup in block.cells[0][0].setups.values()])
    part.tables["curves"] = curve_table(block.groups)
    draw_groups(_file(part, folder, number, "curves"), block.groups, f"{_title(block)}: {block.test.scope.caption}")
    if block.pairs:
        _add_paths(part, _file(part, folder, number, "pairs"), block.pairs)
    return part
