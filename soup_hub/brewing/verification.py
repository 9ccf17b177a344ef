"""The checks of a soup: its files against its recipe, and its card's figures against new passes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from soup_hub.brewing.calibration import with_temperature
from soup_hub.brewing.comparisons import STATISTIC_KEYS, ComparedModel, holds_statistics, soup_file, stored_comparisons
from soup_hub.data.open_data import open_data
from soup_hub.data.origins import Origin
from soup_hub.errors import SoupError
from soup_hub.models.adapters import merged, stacked
from soup_hub.models.averaging import Blend, State, fuse
from soup_hub.models.compatibility import Mismatch, mismatch
from soup_hub.options.brewing import VerifyOptions
from soup_hub.options.data import DataOptions, ReadingOptions
from soup_hub.options.keywords import keywords_of
from soup_hub.options.shared import Source
from soup_hub.report.auditing import card_mismatches
from soup_hub.report.card_file import decode_card
from soup_hub.scoring.assessment import assess
from soup_hub.scoring.clinical import figures_on
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.scoring.thresholds import decision_rule
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.pinned import find_ingredients
from soup_hub.store.config import IntensityScale, ModelConfig
from soup_hub.store.disk import file_digest
from soup_hub.store.files import ADAPTER, CARD, CONFIG, STATISTICS, WEIGHTS
from soup_hub.store.results import COMPARISONS, SPARSE, Evaluation, members_of
from soup_hub.store.soups import Candidate, SoupRecord
from soup_hub.tasks import task_of


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool | None  # None: not checked
    detail: str


def check_of(name: str, success: str, faults: list[str]) -> Check:
    more = f" and {len(faults) - 3} more" if len(faults) > 3 else ""
    return Check(name, not faults, f"mismatch: {'; '.join(faults[:3])}{more}" if faults else success)


def recipe_of(record: SoupRecord) -> list[Candidate]:
    """In the order of summing."""
    return sorted([*record.chosen, *filter(None, [record.start])], key=lambda item: item.position or 0)


def recipe_checks(
    soup: Ingredient, record: SoupRecord, state: State, found: Mapping[str, Ingredient]
) -> Iterator[Check]:
    """Those that need no data. `found` has the recipe's models by name."""
    files = {
        ADAPTER if soup.adapter else WEIGHTS: soup.digest == record.digest,
        CONFIG: file_digest(soup_file(soup, CONFIG)) == record.config_digest,
        STATISTICS: holds_statistics(soup, record),
    }
    yield check_of("Files", "their digests are the recorded ones", [name for name, same in files.items() if not same])

    rebuilt, refreshed = _rebuilt(record, soup.config, found), _refreshed_keys(record, state)
    averaged = [key for key in state if key not in refreshed]
    differing = [key for key in averaged if not (key in rebuilt and state[key].equal(rebuilt[key]))]
    yield check_of("Weights", f"{len(averaged)} tensors equal the rebuilt ones exactly", differing)

    other_configs = {_config_mismatch(item.config, soup.config) for item in found.values()} - {None}
    yield check_of("Config", "labels and preprocessing are the ingredients'", sorted(map(str, other_configs)))

    card_faults = list(
        card_mismatches(decode_card(soup_file(soup, CARD).read_bytes()), record, recipe_holds=not differing)
    )
    if tuple(row.label for row in record.evaluation.model.classes) != soup.config.label_names:
        card_faults.append("its classes, which are not the config's")
    if record.evaluation.status == "clean":
        unrecorded = [name for name, item in found.items() if item.origin.repo and not item.origin.record]
        card_faults += [f"it says clean, but {name} has no training record" for name in unrecorded]
    yield check_of("Card", "it states the recorded figures", card_faults)

    if record.earlier_intervals:
        yield Check("Intervals and verdict", None, "an earlier release made them the old way; brew again for new ones")
    elif record.narrow_differences:
        detail = "an earlier release gave narrower ones for differences, PPV and NPV, and no caveats; brew again"
        yield Check("Intervals and caveats", None, detail)


def left_unchecked(record: SoupRecord, advice: str) -> Iterator[Check]:
    """In place of `data_checks`."""
    if record.batchnorm == "refresh" or record.statistics_digest:
        yield Check("BatchNorm statistics", None, f"{advice} to recompute them")
    yield Check("Figures", None, f"{advice} to recompute them")


def data_checks(
    soup: Ingredient,
    record: SoupRecord,
    state: State,
    found: Sequence[Ingredient],
    sources: Sequence[Source],
    options: VerifyOptions,
) -> Iterator[Check]:
    """Score again what the card scored. `found` are the models that the soup is compared with."""
    card, config, origins = record.evaluation, soup.config, _witnesses(soup, record, found, sources)
    reading = reading_of(record, options)
    data = open_data(
        options.dataset, reading, origins, record.settings.split, config.label_names, model=config, as_stored=True
    )
    part = data.part(card.split, selecting=card.used_for_selection, keep_leaked=card.status == "leaked")
    if part.cohort.digest != card.data_digest:
        detail = f"the {len(part.cohort)} {card.split} samples here are not the {card.samples} that the card scored"
        yield Check("Data", False, detail)
        return
    yield Check("Data", True, f"the {card.samples} {card.split} samples are those that the card scored")

    evaluator, train = Evaluator(config, part.cohort, data.cohort), data.cohort.split("train")
    others = stored_comparisons(soup, record, found)
    models = [*refreshed_soup(soup, record, state), *others.refreshed]
    if models and train.digest != record.data.digests.get("train"):
        yield Check("BatchNorm statistics", None, "the train split is not the one that they were measured on")
    elif models:
        yield statistics_check(models, evaluator)

    compared = others.probabilities(lambda item, statistics: evaluator.run({**evaluator.read(item), **statistics}))
    scores, clinical = task_of(config).probabilities(evaluator.run(state)), None
    if card.clinical:
        positive = card.clinical.positive if members_of(card.clinical.positive or "", part.cohort.label_names) else None
        clinical = figures_on(part.cohort, scores, positive, decision_rule([soup]), picked_here=card.used_for_selection)
    sites: dict[str, Any] = {"whole": data.cohort, "site_column": data.spec.site_column}
    measured = assess(part, scores, compared, select_by=record.settings.select_by, clinical=clinical, **sites)
    faults = figure_faults(card, measured, record)
    yield from site_checks(card, measured)
    if card.status == "clean" and record.data.roles.literal:
        yield Check("Status", None, "no near-copies were searched for when its split was cut; evaluate searches")
    elif card.status == "clean" and part.status != "clean":
        yield Check("Status", None, "the hashes that showed the figures to be clean need a push with --share-hashes")
    yield check_of("Figures", f"all {'point figures ' * record.earlier_intervals}agree with new passes", faults)


def reading_of(record: SoupRecord, options: VerifyOptions) -> DataOptions:
    reading = DataOptions(**{keyword.name: getattr(options, keyword.name) for keyword in keywords_of(ReadingOptions)})
    reading = replace(reading, dataset_config=options.dataset_config or record.data.config_name)
    if reading.group_column == "auto" and not (record.data.group_column or reading.group_pattern):
        return replace(reading, group_column="none")
    return reading


def site_checks(card: Evaluation, measured: Evaluation) -> Iterator[Check]:
    """No digest covers the column of sites, so the data may have gained or lost it."""
    if measured.site and not card.site:
        yield Check("Sites", None, "the site predicts the label here, which the card does not say; evaluate shows more")
    elif card.site and not measured.site:
        yield Check("Sites", None, "this data has no column of sites that predicts the label, as the card's had")


def figure_faults(card: Evaluation, measured: Evaluation, record: SoupRecord) -> list[str]:
    fields = {"model", *COMPARISONS, "clinical", "select_by", "samples", "groups", "missing_classes"}
    fields |= {"site"} if card.site and measured.site else set()
    skipped = [".extra."]
    if record.narrow_differences:
        skipped += [".interval.", ".verdict", "intervals.ppv", "intervals.npv", "threshold.groups"]
    if record.earlier_intervals:
        skipped += [".interval"]
    stated, anew = (each.model_dump(include=fields, context=SPARSE) for each in (card, measured))
    return differing_fields(stated, anew, measured.samples, skipped)


def differing_fields(recorded: dict, measured: dict, samples: int, skipped: Sequence[str] = ()) -> list[str]:
    stated, anew = dict(_leaves(recorded)), dict(_leaves(measured))
    return [
        f"{name} is {anew.get(name)}, not {stated.get(name)}"
        for name in anew | stated
        if not any(word in name for word in skipped) and not _close(anew.get(name), stated.get(name), samples)
    ]


def refreshed_soup(soup: Ingredient, record: SoupRecord, state: State) -> list[ComparedModel]:
    """The soup with its BatchNorm statistics, if those were refreshed."""
    statistics = {key: state[key] for key in _refreshed_keys(record, state)}
    return [ComparedModel(soup, statistics)] if statistics else []


def statistics_check(models: Sequence[ComparedModel], evaluator: Evaluator) -> Check:
    """They come from forward passes, whose last digits depend on the hardware."""
    stale = [
        f"{key} of {model.ingredient.name}"
        for model in models
        for key, tensor in evaluator.statistics(evaluator.read(model.ingredient)).items()
        if not (key in model.statistics and _within_a_percent(model.statistics[key], tensor))
    ]
    return check_of("BatchNorm statistics", "they agree with a new refresh to 1%", stale)


def _within_a_percent(stated: torch.Tensor, measured: torch.Tensor) -> bool:
    return bool(torch.dist(measured, stated.float()) <= 0.01 * measured.norm() + 1e-6)


def _refreshed_keys(record: SoupRecord, state: State) -> list[str]:
    return [key for key in state if record.batchnorm == "refresh" and key.endswith(STATISTIC_KEYS)]


def _rebuilt(record: SoupRecord, config: ModelConfig, found: Mapping[str, Ingredient]) -> State:
    recipe = recipe_of(record)
    blend = Blend(
        {index: item.coefficient or 0.0 for index, item in enumerate(recipe)},
        {index: item.tensor_coefficients for index, item in enumerate(recipe)},
    )
    models = [found[item.name] for item in recipe]
    if record.settings.adapter_only and all(model.adapter for model in models):
        fused = merged(stacked(blend, lambda index: models[index].unmerged(config.label_names), config))
    else:
        fused = fuse(blend, lambda index: models[index].read(config.label_names))
    return with_temperature(fused, config, record.temperature)


def _witnesses(
    soup: Ingredient, record: SoupRecord, compared: Sequence[Ingredient], sources: Sequence[Source]
) -> list[Origin]:
    """The models whose histories decided which samples the card scored. The one that set the split comes first."""
    models = list(compared)
    if soup.origin.hashes is None:  # a public soup: the runs that lost had a say too
        runs = {item.repo or item.name.partition("/")[0]: item for item in record.candidates if not item.rejection}
        for candidate in runs.values():
            with suppress(SoupError):  # the recipe does not need it
                models = [*models, *find_ingredients(soup, [candidate], sources)]
    train = record.data.digests.get("train")
    origins = dict.fromkeys(model.origin for model in (soup, *models))
    return sorted(origins, key=lambda origin: not origin.record or origin.record.data.digests.get("train") != train)


def _config_mismatch(ingredient: ModelConfig, soup: ModelConfig) -> Mismatch | None:
    if ingredient.preprocessing.intensity_scale == IntensityScale():  # the brew may have fitted one
        scale = {"intensity_scale": soup.preprocessing.intensity_scale}
        ingredient = ingredient.model_copy(update={"preprocessing": ingredient.preprocessing.model_copy(update=scale)})
    # The record supplies the names of a model that stores none.
    return mismatch(soup, ingredient.model_copy(update={"label_names": ingredient.label_names or soup.label_names}))


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, f"{name}.{key}".lstrip("."))
    else:
        yield name, value


def _close(measured: Any, stated: Any, samples: int) -> bool:
    """Counts and verdicts are exact. A rate may move in its last digits, but not by one sample."""
    if isinstance(measured, float) and isinstance(stated, float):
        return bool(np.isclose(measured, stated, rtol=1e-4 * (abs(stated) > 1), atol=min(1e-3, 0.5 / samples)))
    return bool(measured == stated)
