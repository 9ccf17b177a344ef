"""A study's report: its figures, and the text around them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from soup_hub.metrics.class_metrics import metric_name
from soup_hub.report import caveats
from soup_hub.report.canvas import short_labels
from soup_hub.report.class_figures import confusion_figure
from soup_hub.report.curve_figures import roc_figure
from soup_hub.report.description import Block, Description
from soup_hub.report.numbers import plural
from soup_hub.report.study_figures import path_figure, rank_figure, soup_size_figure, strategy_figure
from soup_hub.report.templates import render
from soup_hub.report.text import Verbatim
from soup_hub.report.wording import Table, score_name, split_caption
from soup_hub.scoring.assessment import least_trusted
from soup_hub.store.files import REPORT
from soup_hub.store.output_folder import slug
from soup_hub.studies import summaries
from soup_hub.studies.csv_files import write_csv_files
from soup_hub.studies.experiments import Setup
from soup_hub.studies.interpolation import barrier_table
from soup_hub.studies.members import curve_table, draw_groups
from soup_hub.studies.plans import Plan
from soup_hub.studies.study_results import DDWA_SOUP, EnsembleComparison, Pair, RankTest, SoupComparison, strategy_names


@dataclass(frozen=True)
class _Part:
    """What the template shows of one comparison."""

    comparison: SoupComparison | EnsembleComparison
    settings: list[str]
    tables: dict[str, Table] = field(default_factory=dict)
    figures: dict[str, Verbatim] = field(default_factory=dict)


def describe_study(
    folder: Path,
    experiments: int,
    tables: Sequence[tuple[str, Table]],
    comparisons: Sequence[SoupComparison | EnsembleComparison],
    figures: Mapping[str, bytes],
) -> Description:
    title = f"Study of {plural(experiments, 'experiment')}"
    summary: list[Block] = [block for headed in tables for block in headed]
    if not comparisons:
        return Description(title, ["Dry run: nothing was trained."], summary=summary)
    # The worst comes first, since a repr shows only the first few.
    ranked = sorted(comparisons, key=lambda each: ("leaked", "unverified", "clean").index(each.test.scope.status))
    warnings = [
        f"{each.dataset}, {each.architecture}: {doubt}"
        for each in ranked
        for doubt in caveats.of_scope(each.test.scope)
    ]
    description = Description(title, warnings=warnings, summary=summary, status=ranked[0].test.scope.status)
    return description.at(f"The report is {folder / REPORT}", pictures=figures)


def write_report(
    folder: Path,
    plan: Plan,
    soups: Sequence[SoupComparison],
    ensembles: Sequence[EnsembleComparison],
    test: RankTest | None,
) -> None:
    write_csv_files(folder, soups, ensembles, test)
    overviews = []
    for number, dataset in enumerate(dict.fromkeys(comparison.dataset for comparison in soups), 1):
        file = folder / f"strategies-{number}-{slug(dataset)}.png"
        _draw_strategies(file, [comparison for comparison in soups if comparison.dataset == dataset])
        overviews.append(Verbatim(file.name))
    if test:
        result, status = test.result, least_trusted(comparison.test.scope for comparison in soups).status
        title = f"Mean rank by test {_metric(soups)}: {test.blocks} blocks, p = {result.p_permutation:.2g}, {status}"
        rank_figure(folder / "ranks.png", test.strategies, result.mean_ranks, result.critical_difference, title)
    text = render(
        "study.md.jinja",
        plan=plan,
        soups=[_soup_part(folder, number, comparison) for number, comparison in enumerate(soups, 1)],
        ensembles=[_ensemble_part(folder, number, comparison) for number, comparison in enumerate(ensembles, 1)],
        overviews=overviews,
        metric=_metric(soups),
        cost=summaries.cost_table(soups),
        ranks=test and summaries.rank_table(test),
        rank_sentence=test and summaries.rank_sentence(test),
        csv_files=[Verbatim(file.name) for file in sorted(folder.glob("*.csv"))],
    )
    (folder / REPORT).write_text(text, encoding="utf-8")


def _metric(comparisons: Sequence[SoupComparison]) -> str:
    return " or ".join(dict.fromkeys(score_name(comparison.select_by) for comparison in comparisons))


def _axis(comparisons: Sequence[SoupComparison]) -> str:
    name = _metric(comparisons)
    return name[:1].upper() + name[1:]


def _title(comparison: SoupComparison | EnsembleComparison) -> str:
    return ", ".join(_short(name) for name in (comparison.dataset, comparison.architecture))


def _short(name: str) -> str:
    (label,) = short_labels([name])
    return label if label == name else label.removeprefix("0: ")


def _file(part: _Part, folder: Path, number: int, kind: str) -> Path:
    name = f"{kind}-{number}-{slug(part.comparison.dataset)}-{slug(part.comparison.architecture)}.png"
    part.figures[kind] = Verbatim(name)
    return folder / name


def _describe(setup: Setup) -> str:
    base = setup.base
    start = "an encoder" if setup.options.encoder else "pretrained weights" if base.pretrained else "a random start"
    given = {key: value for key, value in setup.given.items() if key not in ("encoder", "workers", "pretrained", "lr")}
    options = "".join(f", {key} {value}" for key, value in given.items())
    model, samples = base.timm_name or base.config.architecture, plural(len(setup.options.dataset), "sample")
    length = "at most " * setup.settings.warmup_may_end + plural(setup.epochs, "epoch")
    rate = "chosen by a trial" if "lr" in setup.undecided else f"{setup.settings.lr[0]:g}"
    return f"{model} from {start}, {samples} in all, {length}, lr {rate}{options}."


def _draw_strategies(file: Path, comparisons: Sequence[SoupComparison]) -> None:
    status = least_trusted(comparison.test.scope for comparison in comparisons).status
    strategy_figure(
        file,
        strategy_names(comparisons),
        [comparison.architecture for comparison in comparisons],
        [comparison.scores for comparison in comparisons],
        [[row.std(metric_name(comparison.select_by)) or 0 for row in comparison.rows] for comparison in comparisons],
        f"{_short(comparisons[0].dataset)}: test split, {plural(len(comparisons[0].seeds), 'seed')}, {status}",
        _axis(comparisons),
    )


def _add_paths(part: _Part, file: Path, pairs: Sequence[Pair]) -> None:
    title = f"{_title(part.comparison)}: {split_caption(pairs[0].scope)}"
    path_figure(file, [pair.path.trace(pair.name) for pair in pairs], title, "g (first model at 0, second at 1)")
    part.tables["barriers"] = barrier_table([(f"{pair.name} ({', '.join(pair.ends)})", pair.path) for pair in pairs])


def _soup_part(folder: Path, number: int, comparison: SoupComparison) -> _Part:
    experiment, first = comparison.experiments[0]
    part = _Part(comparison, [_describe(experiment.setups[""])])
    part.tables.update(
        strategies=summaries.strategy_table(comparison),
        gains=summaries.gain_table(comparison),
        ranking=summaries.ranking_table(first),
    )
    soup, test = comparison.row(DDWA_SOUP), comparison.test
    title = f"{_title(comparison)}\nDDWA soup, seed {experiment.seed}\n{split_caption(test.scope)}"
    confusion_figure(_file(part, folder, number, "confusion"), soup.metrics[0].confusion, test.label_names, title)
    roc_figure(_file(part, folder, number, "roc"), soup.probabilities[0], test.labels, test.label_names, title)
    if comparison.sizes:
        soup_size_figure(
            _file(part, folder, number, "sizes"),
            [(each.size, each.validation, each.test, each.ensemble_validation) for each in comparison.sizes],
            soup.members,
            f"{_title(comparison)}\n{split_caption(test.scope)}",
            _axis([comparison]),
        )
    if first.pairs:
        _add_paths(part, _file(part, folder, number, "paths"), first.pairs)
    return part


def _ensemble_part(folder: Path, number: int, comparison: EnsembleComparison) -> _Part:
    part = _Part(comparison, [_describe(setup) for setup in comparison.experiments[0][0].setups.values()])
    part.tables["curves"] = curve_table(comparison.groups)
    draw_groups(
        _file(part, folder, number, "curves"),
        comparison.groups,
        f"{_title(comparison)}: {split_caption(comparison.test.scope)}",
    )
    if comparison.pairs:
        _add_paths(part, _file(part, folder, number, "pairs"), comparison.pairs)
    return part
