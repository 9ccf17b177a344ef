"""Verifying a cross-validation's figures, from its folds' soups."""

from collections.abc import Iterator, Sequence

from soup_hub.brewing.verification import (
    Check,
    check_of,
    differing_fields,
    figure_faults,
    reading_of,
    refreshed_soup,
    site_checks,
    statistics_check,
)
from soup_hub.cross_validation.out_of_fold import pool_folds, predict_folds, suit_threshold
from soup_hub.data.open_data import open_data
from soup_hub.data.roles.private_names import with_real_names
from soup_hub.data.split_data import SplitData
from soup_hub.errors import SoupError
from soup_hub.models.averaging import State
from soup_hub.options.brewing import VerifyOptions
from soup_hub.options.shared import Source
from soup_hub.scoring.assessment import assess
from soup_hub.scoring.clinical import figures_on
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.pinned import find_ingredients
from soup_hub.store.files import FOLD_RUN
from soup_hub.store.results import aimed_sensitivity, members_of
from soup_hub.store.soups import Candidate, SoupRecord
from soup_hub.tasks import task_of


def pooled_checks(
    soup: Ingredient, record: SoupRecord, state: State, sources: Sequence[Source], options: VerifyOptions
) -> Iterator[Check]:
    """Each fold's soup scores again the samples that its own record shows it not to have seen."""
    card, stated, config = record.evaluation, record.cross_validation, soup.config
    assert stated is not None
    wanted = [Candidate(name=FOLD_RUN.format(number), digest=fold.digest) for number, fold in enumerate(stated.folds)]
    folds = find_ingredients(soup, wanted, sources)
    origins, reading, task = [folds[0].origin, soup.origin], reading_of(record, options), task_of(config)
    data = open_data(options.dataset, reading, origins, "all", config.label_names, model=config, as_stored=True)
    spec = with_real_names(record.data, data.cohort.ids, data.cohort.columns).split
    cohort = data.without_validation(spec).cohort
    if others := [name for name, digest in record.data.digests.items() if cohort.split(name).digest != digest]:
        yield Check("Data", False, f"the {' and '.join(others)} samples here are not those of the cross-validation")
        return
    yield Check("Data", True, f"the {card.samples} samples of the folds are those that the card scored")
    if refreshed := refreshed_soup(soup, record, state):
        yield statistics_check(refreshed, Evaluator(config, cohort, cohort))

    positive, aim = card.clinical.positive if card.clinical else None, record.cutoff
    if (positive and not members_of(positive, cohort.label_names)) or (
        record.threshold and record.threshold.positive != positive
    ):
        raise SoupError(f"The finding of {soup.shown} does not fit its classes or its threshold.")
    held_out = list(predict_folds(folds, cohort, look_up=False))
    if any(fold.stored for fold in held_out):
        yield Check(
            "Compared models", None, "their figures come from stored predictions; --keep-snapshots keeps their weights"
        )
    # Folds that go by site store the column.
    column = spec.site_column or with_real_names(held_out[0].soup.data, cohort.ids, cohort.columns).split.site_column
    pooled = pool_folds(
        held_out, cohort, record.settings, positive, aimed_sensitivity(aim, config.task), site_column=column
    )
    faults = []
    if record.has_caveats:
        learned = Evaluator(config, pooled.cohort, cohort)
        pooled, check = suit_threshold(pooled, lambda: task.probabilities(learned.run(state)))
        then, now = ({"threshold_check": each and each.model_dump()} for each in (stated.threshold_check, check))
        faults = differing_fields(then, now, card.samples)
    yield from site_checks(card, pooled.evaluation)
    faults += figure_faults(card, pooled.evaluation, record) + differing_fields(
        {"folds": tuple(fold.model_dump() for fold in stated.folds), "temperature": record.temperature},
        {"folds": tuple(fold.model_dump() for fold in pooled.folds), "temperature": pooled.temperature},
        card.samples,
    )
    faults += ["the stored threshold is not the card's"] * (aim != (card.clinical and card.clinical.cutoff))
    if card.status != pooled.evaluation.status:
        faults.append(f"the figures are {pooled.evaluation.status}, not {card.status}")
    if stated.test:
        part = SplitData.of(cohort, [soup.origin]).part("test")
        scores = task.probabilities(Evaluator(config, part.cohort, cohort).run(state))
        clinical = figures_on(part.cohort, scores, positive, aim, picked_here=False)
        measured = assess(
            part, scores, select_by=record.settings.select_by, clinical=clinical, whole=cohort, site_column=column
        )
        faults += [f"on test, {fault}" for fault in figure_faults(stated.test, measured, record)]
    yield check_of("Figures", "all agree with new passes of each fold's soup", faults)
