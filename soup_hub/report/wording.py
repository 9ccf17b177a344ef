"""How figures, metrics and splits are written, in cards and in the terminal alike."""

from soup_hub.metrics.class_metrics import METRICS, metric_name
from soup_hub.options.shared import SelectBy
from soup_hub.store.results import (
    OUT_OF_FOLD,
    Decisions,
    Difference,
    Evaluation,
    Finding,
    Metrics,
    Scope,
    SiteFigures,
)

UNDEFINED = "n/a"
BY_IMAGE = "If a patient gave several images, the figures may be too high and too certain for new patients."
UNRECORDED = "Some earlier training of these weights has no record, so it may have included validation or test samples."


def percent(rate: float | None) -> str:
    """A rate from 0 to 1, as in `93.1%`."""
    return UNDEFINED if rate is None else f"{rate * 100:.{_places(rate * 100, 1, (0, 100))}f}%"


def decimal(value: float | None, places: int = 3) -> str:
    return UNDEFINED if value is None else f"{value:.{_places(value, places, (0, 1))}f}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _places(value: float, least: int, landmarks: tuple[int, ...]) -> int:
    """Enough decimals that a near miss is not rounded to "perfect" or to "none"."""
    return next((places for places in range(least, least + 4) if round(value, places) not in landmarks), least)


def score_title(metric: SelectBy) -> str:
    return METRICS[metric_name(metric)].title


def score_name(metric: SelectBy) -> str:
    """As it is written inside a sentence."""
    title = score_title(metric)
    return title if title.isupper() else title.lower()


def score(value: float | None, metric: SelectBy) -> str:
    return percent(value) if in_points(metric) else decimal(value)


def score_of(metrics: Metrics, metric: SelectBy) -> str:
    return score(getattr(metrics, metric_name(metric)), metric)


def estimate(figures: Metrics | Decisions | Finding | SiteFigures, name: str, as_percent: bool = True) -> str:
    """With its interval in brackets, if it has one."""
    write = percent if as_percent else decimal
    interval = figures.intervals.get(name)
    return write(getattr(figures, name)) + (f" ({write(interval.low)} to {write(interval.high)})" if interval else "")


def change(value: float, metric: SelectBy) -> str:
    """With its sign: in percentage points, unless the metric is no percentage."""
    value, places = (round(value * 100, 9), 1) if in_points(metric) else (round(value, 11), 3)
    return f"{value:+.{_places(value, places, (0,))}f}" if value else f"{0:.{places}f}"


def change_unit(metric: SelectBy) -> str:
    return "Points" if in_points(metric) else "Difference"


def span(difference: Difference) -> str:
    ends = (difference.interval.low, difference.interval.high) if difference.interval else ()
    return " to ".join(change(end, difference.metric) for end in ends) or UNDEFINED


def metric_title(name: str, evaluation: Evaluation) -> str:
    if name == "group_accuracy":
        return f"Image accuracy, averaged by {evaluation.group_column}"
    return METRICS[name].title


def group_noun(scope: Scope) -> str:
    """A patient may give several slides or cases, so those are not called patients."""
    column = (scope.group_column or "").lower()
    nouns = {"patient": "patient", "subject": "patient", "slide": "slide", "lesion": "lesion"}
    return next((noun for word, noun in nouns.items() if word in column), "group")


def split_caption(scope: Scope) -> str:
    """For a figure's title, since a picture travels without its card."""
    optimistic = ", optimistic" if scope.used_for_selection else ""
    where = {"all": "all data", OUT_OF_FOLD: "out of fold"}.get(scope.split, f"{scope.split} split")
    return f"{where}, {plural(scope.samples, 'sample')}, {scope.status}{optimistic}"


def decision_caption(evaluation: Evaluation, gap: str = ", ") -> str:
    """For what shows decisions. Those are the threshold's, where there is one."""
    at_threshold = bool(evaluation.clinical and evaluation.clinical.threshold)
    return split_caption(evaluation) + f"{gap}decided at the threshold" * at_threshold


def in_points(metric: SelectBy) -> bool:
    return METRICS[metric_name(metric)].percent
