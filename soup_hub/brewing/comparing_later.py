"""A stored soup beside its best ingredient, its ensemble and the probe, on any data."""

import logging
from collections.abc import Callable, Sequence

from numpy.typing import NDArray

from soup_hub.brewing.comparisons import stored_comparisons
from soup_hub.data.cohort import Cohort
from soup_hub.errors import SoupError
from soup_hub.metrics.class_metrics import metric_name
from soup_hub.options.shared import SelectBy, Source
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.pinned import compared_candidates, find_ingredients
from soup_hub.store.results import COMPARED_NAMES, COMPARISONS, ComparedName, Difference, Evaluation
from soup_hub.store.soups import SoupRecord

log = logging.getLogger("soup_hub")


def with_comparisons(
    assessed: Callable[..., Evaluation],
    model: Ingredient,
    soup: SoupRecord,
    sources: Sequence[Source],
    scored: Cohort,
    whole: Cohort,
) -> Evaluation:
    """The card's comparisons where they hold, or else new ones. `assessed` takes the others' probabilities, if any."""
    alone, card = assessed(), soup.evaluation
    if soup.only_soup_refreshed:
        log.warning(
            "The soup is scored without its ingredients: it has refreshed BatchNorm statistics, and keeps none for "
            "them. Brew it again for a fair comparison."
        )
        return alone
    repeats = not sources and not soup.earlier_intervals and _repeats(alone, card)
    if repeats and not soup.narrow_differences and card.select_by == alone.select_by:
        return alone.model_copy(update={name: getattr(card, name) for name in COMPARISONS})
    if compared := _compared(model, soup, sources, scored, whole):
        return assessed(compared)
    return alone.model_copy(update=_without_verdicts(soup, alone.select_by)) if repeats else alone


def _repeats(measured: Evaluation, card: Evaluation) -> bool:
    """Whether the card's comparisons are about these very samples, groups and predictions."""

    def facts(each: Evaluation) -> tuple[object, ...]:
        decided = each.model.sparse_confusion or [
            f"{figure or 0:.5g}" for figure in (each.model.roc_auc, each.model.mae)
        ]
        return each.data_digest, each.group_column, each.groups, decided

    return facts(measured) == facts(card)


def _without_verdicts(soup: SoupRecord, select_by: SelectBy) -> dict[str, object]:
    """The card's other models, and how far each is behind. A paired interval would need their predictions."""
    card, metric, found = soup.evaluation, metric_name(select_by), dict[str, object]()
    for name in COMPARED_NAMES:
        if other := getattr(card, name):
            stated = getattr(card, f"versus_{name}")
            same = stated and stated.metric == select_by
            value = stated.value if same else (getattr(card.model, metric) or 0) - (getattr(other, metric) or 0)
            found[name] = other
            found[f"versus_{name}"] = Difference(metric=select_by, value=value, interval=None, verdict=None)
    return found


def _compared(
    soup: Ingredient, record: SoupRecord, sources: Sequence[Source], scored: Cohort, whole: Cohort
) -> dict[ComparedName, NDArray]:
    """The probabilities of what the soup is compared with, or none if they cannot be had."""
    wanted = compared_candidates(record)
    if not sources and not all(item.repo for item in wanted):
        log.warning("To measure the soup against its ingredients on this data, name them with --ingredient.")
        return {}
    try:
        found = find_ingredients(soup, wanted, sources)
        others = stored_comparisons(soup, record, found)
        return others.probabilities(Evaluator(soup.config, scored, whole).measure)
    except SoupError as error:
        if sources:
            raise
        log.warning("The soup is scored without its ingredients: %s", error)
        return {}
