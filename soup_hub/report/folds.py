"""The sentences and tables of a cross-validation."""

from statistics import fmean, stdev

from soup_hub.report.description import Statement
from soup_hub.report.numbers import UNDEFINED, plural
from soup_hub.report.wording import (
    Table,
    coefficient,
    group_noun,
    score,
    score_name,
    score_sentence,
    score_title,
)
from soup_hub.store.runs import PROBE
from soup_hub.store.soups import Folds, SoupRecord

_WAYS = {"retrain": "one more run on all samples", "average": "the average of the folds' soups"}


def fold_rows(record: SoupRecord, *, named: bool = False) -> Table:
    """Sites are `named` except on a card."""
    made, metric = _folds(record), record.evaluation.select_by
    counts = ["Samples", f"{group_noun(record.evaluation).capitalize()}s", "Classes", "Ingredients"]
    return ["Site" if made.by_site else "Fold", *counts, score_title(metric), "Best single", "Linear probe"], [
        [
            fold.site if named and fold.site else str(number),
            f"{fold.samples:,}",
            UNDEFINED if fold.groups is None else f"{fold.groups:,}",
            str(fold.classes),
            str(fold.ingredients or "probe"),
            *(score(value, metric) for value in (fold.score, fold.best_single, fold.probe)),
        ]
        for number, fold in enumerate(made.folds)
    ]


def recipe_rows(record: SoupRecord) -> Table:
    return ["No.", "Ingredient", "Coefficient"], [
        [str(number), item.name, coefficient(item)] for number, item in enumerate(record.chosen, 1)
    ]


def procedure(record: SoupRecord) -> Statement:
    made = _folds(record)
    how = f"each of {len(made.folds)} {'sites' if made.by_site else 'folds'}"
    text = f"They come from {how} being scored by a soup that was trained and chosen without it."
    alert = "The pooled figures estimate the procedure, and are not a test of these weights."
    return Statement("what the pooled figures are", text, ("procedure", "not a test"), alert)


def spread(record: SoupRecord) -> Statement | None:
    made, metric = _folds(record), record.evaluation.select_by
    scores = [fold.score for fold in made.folds if fold.score is not None]
    if len(scores) < 2:
        return None
    low, high, mean, deviation = (score(each(scores), metric) for each in (min, max, fmean, stdev))
    text = (
        f"Between {len(scores)} {'sites' if made.by_site else 'folds'}, {score_name(metric)} runs from {low} to "
        f"{high}, with a mean of {mean} and a standard deviation of {deviation}."
    )
    if metric != "accuracy" and len({fold.classes for fold in made.folds} | {len(record.evaluation.model.classes)}) > 1:
        text += " Some lack a class, and their scores are over the classes that they hold."
    return Statement("the spread", text)


def final(record: SoupRecord) -> Statement:
    made, size = _folds(record), len(record.chosen)
    if made.final == "fold":
        text = f"These weights are the soup of one fold, {record.chosen[0].name}."
    elif made.final == "average":
        text = f"These weights are the average of the {size} folds' soups."
    elif record.chosen[0].name.endswith(f"/{PROBE}"):
        text = "These weights are the base model under a linear probe on all samples, as the probe won in most folds."
    else:
        text = f"These weights come from one more run on all samples: {plural(size, 'snapshot')} that the folds chose"
        text += ", averaged." if size > 1 else "."
    if made.untrained:
        text += f" Their ingredients were not trained on {plural(made.untrained, 'sample')} of the folds."
    if not made.collapsed:
        return Statement("the final model", text, ("weights",))
    alert = f"Not shipped, as it collapsed: {'; '.join(_WAYS.get(way, way) for way in made.collapsed)}."
    return Statement("the final model", text, ("weights", "collapsed"), alert)


def test(record: SoupRecord) -> Statement | None:
    if (tested := _folds(record).test) is None:
        return None
    text = (
        f"These weights were tested on {plural(tested.samples, 'sample')} in no fold ({tested.status}). "
        f"{score_sentence(tested)}"
    )
    return Statement("the test", text, ("tested", tested.status))


def temperature(record: SoupRecord) -> Statement | None:
    if not record.settings.calibrate:
        return None
    if record.temperature == 1:
        text = "No temperature is folded into the head, as none measurably helped on the out-of-fold predictions."
    else:
        text = f"A temperature of {record.temperature:g}, from the out-of-fold predictions, is folded into the head."
    text += " In the pooled figures, each fold has the temperature that the other folds give by the same rule."
    return Statement("the temperature", text, ("temperature",))


def _folds(record: SoupRecord) -> Folds:
    assert record.cross_validation is not None
    return record.cross_validation
