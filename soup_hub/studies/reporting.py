"""Writing a report, and what that of a study says."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

import numpy as np

from soup_hub.metrics.class_metrics import metric_name
from soup_hub.report.class_figures import Predicted, confusion_figure, roc_figure
from soup_hub.report.description import Block, Description, Figure, Section, Table
from soup_hub.report.figures import short_label
from soup_hub.report.frames import Frames
from soup_hub.report.markdown import as_report
from soup_hub.report.statements import scored_on
from soup_hub.report.tables import ranking_rows
from soup_hub.report.text import write_csv
from soup_hub.report.wording import (
    TITLES,
    change,
    change_unit,
    decimal,
    percent,
    plural,
    score_name,
    span,
    split_caption,
)
from soup_hub.scoring.assessment import least_trusted
from soup_hub.store.files import REPORT
from soup_hub.store.output_folder import ReportFolder, slug
from soup_hub.studies.csv_files import COMPARED
from soup_hub.studies.experiments import Setup
from soup_hub.studies.interpolation import READING_BARRIERS, barrier_table
from soup_hub.studies.members import reading_curves
from soup_hub.studies.plans import Ensembles, Soups
from soup_hub.studies.study_figures import curve_figure, path_figure, rank_figure, soup_size_figure, strategy_figure
from soup_hub.studies.study_results import (
    DDWA_SOUP,
    Comparison,
    EnsembleComparison,
    RankTest,
    SoupComparison,
    StrategyRow,
)


def write_report(folder: ReportFolder, description: Description, frames: Frames, *more: Section) -> None:
    """`report.md`, the description's figures, and a CSV file for each frame."""
    description, files = replace(description, sections=[*description.sections, *more]), []
    with folder.replacing() as draft:
        for name, frame in frames:
            files.append(f"{name}.csv")
            write_csv(draft / files[-1], list(frame), frame.astype(object).where(frame.notna(), None).to_numpy())
        for block in description.blocks():
            if isinstance(block, Figure) and block.draw:
                block.draw(draft / block.file)
        (draft / REPORT).write_text(as_report(description, files), encoding="utf-8")


def study_sections(
    soups: Sequence[SoupComparison], ensembles: Sequence[EnsembleComparison], test: RankTest | None
) -> Iterator[Section]:
    """All that follows the main tables."""
    if soups:
        yield Section("Soups", [*_soup_method(soups), *_strategy_figures(soups)])
        for number, each in enumerate(soups, 1):
            yield Section(f"Soups: {each.dataset}, {each.architecture}", list(_soup_blocks(each, number)))
        timed = "Measured forward time for each sample, of the DDWA soup and of the ensemble of the same snapshots."
        yield Section("Inference cost", [timed, _cost_table(soups)])
        yield Section("Friedman test", _rank_blocks(soups, test))
    for number, other in enumerate(ensembles, 1):
        yield Section(f"Ensembles: {other.dataset}, {other.architecture}", list(_ensemble_blocks(other, number)))
    if any(each.pairs for each in soups) or any(each.pairs for each in ensembles):
        yield Section("Reading the barriers", [READING_BARRIERS])


def strategy_table(comparison: SoupComparison) -> Table:
    shown = dict.fromkeys([*COMPARED, metric_name(comparison.select_by)])
    rows = [
        [row.strategy, *(_estimate(row, metric) for metric in shown), _range(row.members), _refreshed(row)]
        for row in comparison.rows
    ]
    return ["Strategy", *(TITLES[name] for name in shown), "Snapshots", "BatchNorm refreshed"], rows


def rank_table(test: RankTest) -> Table:
    ranked = sorted(zip(test.result.mean_ranks, test.strategies, strict=True))
    return ["Strategy", "Mean rank"], [[name, f"{rank:.2f}"] for rank, name in ranked]


def rank_sentence(test: RankTest) -> str:
    result = test.result
    verdict = "The strategies differ" if result.p_permutation < 0.05 else "No difference between strategies is shown"
    return (
        f"{verdict}: over {test.blocks} blocks, Friedman's statistic is {result.statistic:.2f} "
        f"({result.tie_corrected:.2f} corrected for ties), with p = {result.p_permutation:.2g} by permutation and "
        f"{result.p_tie_corrected:.2g} by chi-square. The critical difference is {result.critical_difference:.2f}."
    )


def _soup_method(soups: Sequence[SoupComparison]) -> Iterator[str]:
    section, seeds = soups[0].experiments[0][0].section, len(soups[0].seeds)
    assert isinstance(section, Soups)
    yield (
        f"Snapshots and soups are chosen by {_metric(soups)} on validation; the test split chooses nothing. LR is a "
        "constant rate, and CLR the cyclical one. No strategy is screened, so a soup that collapses shows as such. "
        f"Ensembles take the {'mean probability' if section.combine == 'mean' else 'majority vote'}. Precision, recall "
        "and F1 are means over classes."
    )
    if section.batchnorm != "average":
        where = " where that lowers their validation loss" if section.batchnorm == "auto" else ""
        yield f"Soups, single models and the members of ensembles alike have refreshed BatchNorm statistics{where}."
    if seeds > 1:
        yield f"Figures are the mean ± the standard deviation over {seeds} seeds, which share one split."
    else:
        yield "There is one seed, so the spread between trainings is unknown."


def _strategy_figures(soups: Sequence[SoupComparison]) -> Iterator[Figure]:
    for number, dataset in enumerate(dict.fromkeys(each.dataset for each in soups), 1):
        alike = [each for each in soups if each.dataset == dataset]
        title = f"{short_label(dataset)}: test split, {plural(len(alike[0].seeds), 'seed')}, {_status(alike)}"
        draw = partial(strategy_figure, comparisons=alike, title=title, metric=_axis(alike))
        yield Figure(f"strategies-{number}-{slug(dataset)}.png", "Strategies by architecture", draw)


def _soup_blocks(comparison: SoupComparison, number: int) -> Iterator[Block]:
    (experiment, first), soup, test = comparison.experiments[0], comparison.row(DDWA_SOUP), comparison.test
    yield _settings(experiment.setups[""])
    if experiment.fold is not None:
        yield "Test predictions are pooled over the folds."
    yield scored_on(test.scope)
    yield _gain_table(comparison)
    counted = "count patients (the groups), not images" if test.groups else "treat images as independent"
    yield (
        f"These paired 95% intervals {counted}. They do not cover other hospitals or training seeds, and are not "
        "corrected for the number of comparisons."
    )
    title = f"{_title(comparison)}\nDDWA soup, seed {experiment.seed}\n{split_caption(test.scope)}"
    yield Figure(
        _file("confusion", number, comparison),
        "Confusion matrix",
        lambda path: confusion_figure(path, soup.metrics[0].confusion, test.label_names, title),
    )
    yield Figure(
        _file("roc", number, comparison),
        "ROC curves",
        lambda path: roc_figure(path, Predicted(soup.probabilities[0], np.array(test.labels), test.label_names), title),
    )
    if comparison.sizes:
        caption = f"{_title(comparison)}\n{split_caption(test.scope)}"
        yield Figure(
            _file("sizes", number, comparison),
            "Score against soup size",
            lambda path: soup_size_figure(path, comparison.sizes, soup.members, caption, _axis([comparison])),
        )
    fold = "" if experiment.fold is None else f" and fold {experiment.fold}"
    yield f"The ranking on validation, for seed {experiment.seed}{fold}:"
    yield ranking_rows(first.ranking, "Snapshot", first.select_by)
    yield from _paths(comparison, _file("paths", number, comparison))


def _rank_blocks(soups: Sequence[SoupComparison], test: RankTest | None) -> list[Block]:
    if test is None:
        return ["The test needs at least two blocks. Add a data set or an architecture."]
    found, metric = test.result, _metric(soups)
    title = f"Mean rank by test {metric}: {test.blocks} blocks, p = {found.p_permutation:.2g}, {_status(soups)}"
    return [
        f"A block is one data set and architecture, ranked by mean test {metric}. Blocks of one data set share their "
        "test samples, which the test ignores, so its p is on the low side. With few blocks, trust the permutation p.",
        Figure(
            "ranks.png",
            "Critical-difference diagram",
            lambda path: rank_figure(path, test.strategies, found.mean_ranks, found.critical_difference, title),
        ),
    ]


def _ensemble_blocks(comparison: EnsembleComparison, number: int) -> Iterator[Block]:
    experiment, scope = comparison.experiments[0][0], comparison.test.scope
    section = experiment.section
    assert isinstance(section, Ensembles)
    member = "best snapshot on validation" if section.members == "best" else "last snapshot"
    gammas = f" with gamma {' or '.join(map(str, section.gammas))}" if section.schedule == "step" else ""
    yield f"Each member is the {member} of a run with its own seed, on the {section.schedule} schedule{gammas}."
    if comparison.experiments[1:]:
        yield "Each seed's test predictions are pooled over the folds; the paths are those of fold 0."
    yield scored_on(scope)
    for group in comparison.groups:
        yield f"{group.name}: {_settings(experiment.setups[group.name])} {' '.join(group.notes)}"
    yield Figure(
        _file("curves", number, comparison),
        "ROC-AUC against ensemble size",
        lambda path: curve_figure(path, comparison.groups, f"{_title(comparison)}: {split_caption(scope)}"),
    )
    yield reading_curves(section.subsets, 0)
    yield from _paths(comparison, _file("pairs", number, comparison))


def _paths(comparison: Comparison, file: str) -> Iterator[Block]:
    if pairs := comparison.pairs:
        title, axis = f"{_title(comparison)}: {split_caption(pairs[0].scope)}", "g (first model at 0, second at 1)"
        named = {pair.name: pair.path for pair in pairs}
        yield Figure(file, "Interpolation paths", lambda path: path_figure(path, named, title, axis))
        yield barrier_table([(f"{pair.name} ({', '.join(pair.ends)})", pair.path) for pair in pairs])


def _settings(setup: Setup) -> str:
    base = setup.base
    start = "an encoder" if setup.options.encoder else "pretrained weights" if base.pretrained else "a random start"
    given = {key: value for key, value in setup.given.items() if key not in ("encoder", "workers", "pretrained", "lr")}
    options = "".join(f", {key} {value}" for key, value in given.items())
    model, samples = base.timm_name or base.config.architecture, plural(len(setup.options.dataset), "sample")
    length = plural(setup.epochs, "epoch")
    rate = "chosen by a trial" if "lr" in setup.undecided else f"{setup.settings.lr[0]:g}"
    return f"{model} from {start}, {samples} in all, {length}, lr {rate}{options}."


def _gain_table(comparison: SoupComparison) -> Table:
    metric, rows = comparison.select_by, []
    for row in comparison.rows:
        if gain := row.soup_gain:
            verdict = gain.verdict or "no verdict: under ten groups"
            rows.append([row.strategy, change(gain.value, metric), span(gain), verdict])
    return [f"{DDWA_SOUP} minus", f"{change_unit(metric)} of {score_name(metric)}", "95% interval", "Verdict"], rows


def _cost_table(comparisons: Sequence[SoupComparison]) -> Table:
    rows = []
    for comparison in comparisons:
        costs = [measured.cost for _, measured in comparison.experiments]
        soup = fmean(cost.soup_ms_per_sample for cost in costs)
        ensemble = fmean(cost.ensemble_ms_per_sample for cost in costs)
        figures = [
            f"{costs[0].parameters:,}",
            _range(comparison.row(DDWA_SOUP).members),
            decimal(soup),
            decimal(ensemble),
        ]
        devices = ", ".join(sorted({cost.device for cost in costs}))
        rows.append([comparison.dataset, comparison.architecture, *figures, f"{ensemble / soup:.1f}", devices])
    return ["Data set", "Architecture", "Parameters", "Members", "Soup, ms", "Ensemble, ms", "Ratio", "Device"], rows


def _estimate(row: StrategyRow, metric: str) -> str:
    spread = row.std(metric)
    if metric in ("roc_auc", "loss", "calibration_error"):
        return decimal(row.mean(metric)) + ("" if spread is None else f" ± {spread:.3f}")
    return percent(row.mean(metric)) + ("" if spread is None else f" ± {100 * spread:.1f}")


def _range(counts: Sequence[int]) -> str:
    return str(counts[0]) if len(set(counts)) == 1 else f"{min(counts)} to {max(counts)}"


def _refreshed(row: StrategyRow) -> str:
    count = sum(row.refreshed)
    return "" if not count else "yes" if all(row.refreshed) else f"{count} of {len(row.refreshed)}"


def _metric(comparisons: Sequence[SoupComparison]) -> str:
    return " or ".join(dict.fromkeys(score_name(comparison.select_by) for comparison in comparisons))


def _axis(comparisons: Sequence[SoupComparison]) -> str:
    name = _metric(comparisons)
    return name[:1].upper() + name[1:]


def _status(comparisons: Sequence[SoupComparison]) -> str:
    return least_trusted(comparison.test.scope for comparison in comparisons).status


def _title(comparison: Comparison) -> str:
    return f"{short_label(comparison.dataset)}, {short_label(comparison.architecture)}"


def _file(kind: str, number: int, comparison: Comparison) -> str:
    return f"{kind}-{number}-{slug(comparison.dataset)}-{slug(comparison.architecture)}.png"
