"""A study's results as tables for people, in the report and the terminal alike."""

from collections.abc import Sequence
from statistics import fmean

from soup_hub.metrics.class_metrics import METRICS, metric_name
from soup_hub.report.numbers import decimal, percent
from soup_hub.report.wording import Table, change, change_unit, ranking_rows, score_name, span
from soup_hub.studies.experiments import Experiment
from soup_hub.studies.plans import Soups
from soup_hub.studies.study_results import DDWA_SOUP, RankTest, SoupComparison, SoupMeasurements, StrategyRow

COMPARED = ("accuracy", "precision", "recall", "f1")


def work_table(experiments: Sequence[Experiment], finished: Sequence[bool]) -> Table:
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


def strategy_table(comparison: SoupComparison) -> Table:
    shown = dict.fromkeys([*COMPARED, metric_name(comparison.select_by)])
    rows = [
        [row.strategy, *(_estimate(row, metric) for metric in shown), _range(row.members), _refreshed(row)]
        for row in comparison.rows
    ]
    return ["Strategy", *(METRICS[name].title for name in shown), "Snapshots", "BatchNorm refreshed"], rows


def gain_table(comparison: SoupComparison) -> Table:
    metric, rows = comparison.select_by, []
    for row in comparison.rows:
        if gain := row.soup_gain:
            verdict = gain.verdict or "no verdict: under ten groups"
            rows.append([row.strategy, change(gain.value, metric), span(gain), verdict])
    return [f"{DDWA_SOUP} minus", f"{change_unit(metric)} of {score_name(metric)}", "95% interval", "Verdict"], rows


def ranking_table(measured: SoupMeasurements) -> Table:
    return ranking_rows(measured.ranking, "Snapshot", measured.select_by)


def cost_table(comparisons: Sequence[SoupComparison]) -> Table:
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


def _estimate(row: StrategyRow, metric: str) -> str:
    spread = row.std(metric)
    if not METRICS[metric].percent:
        return decimal(row.mean(metric)) + ("" if spread is None else f" ± {spread:.3f}")
    return percent(row.mean(metric)) + ("" if spread is None else f" ± {100 * spread:.1f}")


def _range(counts: Sequence[int]) -> str:
    return str(counts[0]) if len(set(counts)) == 1 else f"{min(counts)} to {max(counts)}"


def _refreshed(row: StrategyRow) -> str:
    count = sum(row.refreshed)
    return "" if not count else "yes" if all(row.refreshed) else f"{count} of {len(row.refreshed)}"
