"""`verify()`: rebuild a soup from its pinned recipe, and recompute its card's figures without any cache."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from pandas import DataFrame

from soup_hub.brewing.calibration import with_temperature
from soup_hub.brewing.comparisons import STATISTIC_KEYS, ComparedModel, holds_statistics, soup_file, stored_comparisons
from soup_hub.cross_validation.out_of_fold import pool_folds, predict_folds, suit_threshold
from soup_hub.data.leaks import seen_rows
from soup_hub.data.open_data import open_data
from soup_hub.data.origins import Origin
from soup_hub.data.roles.private_names import with_real_names
from soup_hub.data.split_data import SplitData
from soup_hub.errors import SoupError
from soup_hub.models.averaging import Blend, State, fuse
from soup_hub.models.compatibility import Mismatch, mismatch
from soup_hub.models.weights import file_digest
from soup_hub.options.brewing import VerifyOptions
from soup_hub.options.data import DataOptions, ReadingOptions
from soup_hub.options.keywords import keywords_of, several, takes
from soup_hub.options.shared import Source
from soup_hub.processes import join
from soup_hub.report.auditing import card_mismatches
from soup_hub.report.description import Description, Section
from soup_hub.report.frames import Frames
from soup_hub.report.parsing import decode_card
from soup_hub.report.result import Result
from soup_hub.scoring.assessment import assess
from soup_hub.scoring.clinical import figures_on
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.scoring.thresholds import decision_rule
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.loading import open_model
from soup_hub.sources.pinned import READ_OTHERWISE, find_ingredients, fold_sources, rival_candidates
from soup_hub.store.config import IntensityScale, ModelConfig
from soup_hub.store.files import CARD, CONFIG, FOLD_RUN, STATISTICS, WEIGHTS
from soup_hub.store.results import COMPARISONS, SPARSE, Evaluation
from soup_hub.store.soups import Candidate, SoupRecord
from soup_hub.tasks import task_of


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool | None  # None: not checked
    detail: str


@dataclass(frozen=True, repr=False)
class Verification(Result):
    checks: tuple[Check, ...]

    @property
    def ok(self) -> bool:
        return all(check.passed is not False for check in self.checks)

    def __bool__(self) -> bool:
        return self.ok

    def describe(self) -> Description:
        outcomes = {True: "ok", False: "FAILED", None: "not checked"}
        rows = [[check.name, outcomes[check.passed], check.detail] for check in self.checks]
        failed = {check.name for check in self.checks if check.passed is False}
        if failed == {"Data"}:
            verdict = "The soup matches its recipe, but this is NOT the data that its card scored. Check --dataset."
        elif failed and failed <= {"Data", "Card", "Figures"}:
            verdict = "The weights match their recipe, but the card's figures are NOT confirmed."
        else:
            verdict = "The soup does NOT match its recipe." if failed else "The soup matches its recipe."
        return Description(
            f"Verification, {'passed' if self.ok else 'FAILED'}",
            [verdict, f"Passed: {', '.join(check.name for check in self.checks if check.passed) or 'nothing'}."],
            [f"{name}, {outcome}: {detail}" for name, outcome, detail in rows if outcome != "ok"],
            sections=[Section("Checks", [(["Check", "Result", "Detail"], rows)])],
        )

    def frames(self) -> Frames:
        rows = [(check.name, check.passed, check.detail) for check in self.checks]
        yield "checks", DataFrame(rows, columns=["check", "passed", "detail"]).astype({"passed": "boolean"})


@takes(VerifyOptions)
def verify(options: VerifyOptions) -> Verification:
    """Returns the checks. The result is true unless one failed."""
    join()
    published, dataset, sources = open_model(options.soup), options.dataset, several(options.sources)
    record = published.origin.record
    if not isinstance(record, SoupRecord):
        raise SoupError(f"{published.shown} has no soup.json, so there is no recipe to verify.")
    compared = [] if record.cross_validation else rival_candidates(record)
    sources = fold_sources(published, record.cross_validation, sources) if record.cross_validation else sources
    recipe = sorted([*record.chosen, *([record.start] if record.start else [])], key=lambda item: item.position or 0)
    wanted = [*recipe, *compared] if dataset is not None else recipe
    found = dict(zip((item.name for item in wanted), find_ingredients(published, wanted, sources), strict=True))
    blend = Blend(
        {index: item.coefficient or 0.0 for index, item in enumerate(recipe)},
        {index: item.tensor_coefficients for index, item in enumerate(recipe)},
    )
    rebuilt = fuse(blend, lambda index: found[recipe[index].name].read(published.config.label_names))
    rebuilt = dict(with_temperature(rebuilt, published.config, record.temperature))
    state = published.read()

    refreshed = [key for key in state if record.batchnorm == "refresh" and key.endswith(STATISTIC_KEYS)]
    differing = [
        key for key in state if key not in refreshed and not (key in rebuilt and state[key].equal(rebuilt[key]))
    ]
    other_configs = {_config_mismatch(item.config, published.config) for item in found.values()} - {None}
    files = {
        WEIGHTS: published.digest == record.digest,
        CONFIG: file_digest(soup_file(published, CONFIG)) == record.config_digest,
        STATISTICS: holds_statistics(published, record),
    }
    card_faults = list(
        card_mismatches(decode_card(soup_file(published, CARD).read_bytes()), record, recipe_holds=not differing)
    )
    if tuple(row.label for row in record.evaluation.model.classes) != published.config.label_names:
        card_faults.append("its classes, which are not the config's")
    if record.evaluation.status == "clean":
        unrecorded = [name for name, item in found.items() if item.origin.repo and not item.origin.record]
        card_faults += [f"it says clean, but {name} has no training record" for name in unrecorded]
    checks = [
        _check("Files", "their digests are the recorded ones", [name for name, same in files.items() if not same]),
        _check("Weights", f"{len(state) - len(refreshed)} tensors equal the rebuilt ones exactly", differing),
        _check("Config", "labels and preprocessing are the ingredients'", sorted(map(str, other_configs))),
        _check("Card", "it states the recorded figures", card_faults),
    ]
    if record.format_version == 1 and not record.history_complete and (differing or other_configs):
        checks.append(Check("Checkpoints", None, READ_OTHERWISE))
    if record.old_verdict:
        checks.append(
            Check("Intervals and verdict", None, "soup_hub 0.1.0 made them the old way; brew again for new ones")
        )
    elif not record.has_caveats:
        detail = "soup_hub 0.2.0 gave narrower ones for differences, PPV and NPV, and no caveats; brew again for both"
        checks.append(Check("Intervals and caveats", None, detail))
    if dataset is None or not files[STATISTICS]:
        unchecked = ["BatchNorm statistics"] * bool(refreshed or record.statistics_digest) + ["Figures"]
        advice = "pass --dataset" if dataset is None else f"restore {STATISTICS}"
        return Verification((*checks, *(Check(name, None, f"{advice} to recompute them") for name in unchecked)))

    if record.cross_validation:
        return Verification((*checks, *_pooled_checks(published, record, state, refreshed, sources, options)))
    rivals = [found[item.name] for item in compared]
    origins = _witnesses(published, record, rivals, sources)
    return Verification((*checks, *_data_checks(published, record, state, refreshed, rivals, origins, options)))


def _witnesses(
    soup: Ingredient, record: SoupRecord, rivals: list[Ingredient], sources: Sequence[Source]
) -> list[Origin]:
    """The models whose histories decided which samples the card scored. The one that set the split comes first."""
    models = rivals
    if soup.origin.hashes is None:  # a public soup: the runs that lost had a say too
        runs = {item.repo or item.name.partition("/")[0]: item for item in record.candidates if not item.rejection}
        for candidate in runs.values():
            with suppress(SoupError):  # the recipe does not need it
                models = [*models, *find_ingredients(soup, [candidate], sources)]
    train = record.data.digests.get("train")
    origins = dict.fromkeys(model.origin for model in (soup, *models))
    return sorted(origins, key=lambda origin: not origin.record or origin.record.data.digests.get("train") != train)


def _data_checks(
    soup: Ingredient,
    record: SoupRecord,
    state: State,
    refreshed: list[str],
    found: list[Ingredient],
    origins: list[Origin],
    options: VerifyOptions,
) -> Iterator[Check]:
    card, config = record.evaluation, soup.config
    reading = _reading(record, options)
    data = open_data(options.dataset, reading, origins, record.settings.split, config.label_names, as_stored=True)
    part = data.part(card.split, selecting=card.used_for_selection, keep_leaked=card.status == "leaked")
    if part.cohort.digest != card.data_digest:
        detail = f"the {len(part.cohort)} {card.split} samples here are not the {card.samples} that the card scored"
        yield Check("Data", False, detail)
        return
    yield Check("Data", True, f"the {card.samples} {card.split} samples are those that the card scored")

    evaluator, train = Evaluator(config, part.cohort, data.cohort), data.cohort.split("train")
    rivals = stored_comparisons(soup, record, found)
    models = [ComparedModel(soup, {key: state[key] for key in refreshed})] * bool(refreshed) + rivals.refreshed
    if models and train.digest != record.data.digests.get("train"):
        yield Check("BatchNorm statistics", None, "the train split is not the one that they were measured on")
    elif models:
        differing = [fault for model in models for fault in _stale_statistics(model, evaluator)]
        yield _check("BatchNorm statistics", "they agree with a new refresh to 1%", differing)

    compared = rivals.probabilities(lambda item, statistics: evaluator.run({**evaluator.read(item), **statistics}))
    scores, clinical = task_of(config).probabilities(evaluator.run(state)), None
    if card.clinical:
        positive = card.clinical.positive if card.clinical.positive in part.cohort.label_names else None
        clinical = figures_on(part.cohort, scores, positive, decision_rule([soup]), picked_here=card.used_for_selection)
    sites: dict[str, Any] = {"whole": data.cohort, "site_column": data.spec.site_column}
    measured = assess(part, scores, compared, select_by=record.settings.select_by, clinical=clinical, **sites)
    faults = _differences(card, measured, record)
    yield from _site_checks(card, measured)
    if card.status == "clean" and part.status != "clean" and not data.cohort.patients_unchecked:
        yield Check("Status", None, "the hashes that showed the figures to be clean need a push with --share-hashes")
    elif card.status == "clean" and data.cohort.roles.literal:
        now = open_data(
            options.dataset,
            replace(reading, group_column=options.group_column),
            origins,
            record.settings.split,
            config.label_names,
        )
        if copied := int(
            (seen_rows(now.cohort, now.histories.values()) & np.isin(now.cohort.ids, part.cohort.ids)).sum()
        ):
            yield Check(
                "Status", None, f"0.1.0 missed that {copied} of the samples have a copy or a patient in training"
            )
        elif now.cohort.patients_unchecked:
            yield Check("Status", None, "0.1.0 did not search for patient ids; name them with --group-column")
    yield _check("Figures", f"all {'point figures ' * record.old_verdict}agree with new passes", faults)


def _pooled_checks(
    soup: Ingredient,
    record: SoupRecord,
    state: State,
    refreshed: list[str],
    sources: Sequence[Source],
    options: VerifyOptions,
) -> Iterator[Check]:
    """Each fold's soup scores again the samples that its own record shows it not to have seen."""
    card, stated, config = record.evaluation, record.cross_validation, soup.config
    assert stated is not None
    wanted = [Candidate(name=FOLD_RUN.format(number), digest=fold.digest) for number, fold in enumerate(stated.folds)]
    folds = find_ingredients(soup, wanted, sources)
    origins = [folds[0].origin, soup.origin]
    data = open_data(options.dataset, _reading(record, options), origins, "all", config.label_names, as_stored=True)
    spec = with_real_names(record.data, data.cohort.ids, data.cohort.columns).split
    cohort = data.without_validation(spec).cohort
    if others := [name for name, digest in record.data.digests.items() if cohort.split(name).digest != digest]:
        yield Check("Data", False, f"the {' and '.join(others)} samples here are not those of the cross-validation")
        return
    yield Check("Data", True, f"the {card.samples} samples of the folds are those that the card scored")
    if refreshed:
        differing = _stale_statistics(
            ComparedModel(soup, {key: state[key] for key in refreshed}), Evaluator(config, cohort, cohort)
        )
        yield _check("BatchNorm statistics", "they agree with a new refresh to 1%", differing)

    positive, aim = card.clinical.positive if card.clinical else None, record.threshold
    if positive not in (None, *cohort.label_names) or (aim and aim.positive != positive):
        raise SoupError(f"The finding of {soup.shown} does not fit its classes or its threshold.")
    held_out = predict_folds(folds, cohort, look_up=False)
    # Folds that go by site store the column.
    column = spec.site_column or with_real_names(held_out[0].soup.data, cohort.ids, cohort.columns).split.site_column
    pooled = pool_folds(
        held_out, cohort, record.settings, positive, aim.sensitivity if aim else None, site_column=column
    )
    faults = []
    if record.has_caveats:
        learned = Evaluator(config, pooled.cohort, cohort)
        pooled, check = suit_threshold(pooled, lambda: task_of(config).probabilities(learned.run(state)))
        then, now = ({"threshold_check": each and each.model_dump()} for each in (stated.threshold_check, check))
        faults = _differing(then, now, card.samples)
    yield from _site_checks(card, pooled.evaluation)
    faults += _differences(card, pooled.evaluation, record) + _differing(
        {"folds": tuple(fold.model_dump() for fold in stated.folds), "temperature": record.temperature},
        {"folds": tuple(fold.model_dump() for fold in pooled.folds), "temperature": pooled.temperature},
        card.samples,
    )
    faults += ["the stored threshold is not the card's"] * (aim != (card.clinical and card.clinical.threshold))
    if card.status != pooled.evaluation.status:
        faults.append(f"the figures are {pooled.evaluation.status}, not {card.status}")
    if stated.test:
        part = SplitData.of(cohort, [soup.origin]).part("test")
        scores = task_of(config).probabilities(Evaluator(config, part.cohort, cohort).run(state))
        clinical = figures_on(part.cohort, scores, positive, aim, picked_here=False)
        measured = assess(
            part, scores, select_by=record.settings.select_by, clinical=clinical, whole=cohort, site_column=column
        )
        faults += [f"on test, {fault}" for fault in _differences(stated.test, measured, record)]
    yield _check("Figures", "all agree with new passes of each fold's soup", faults)


def _reading(record: SoupRecord, options: VerifyOptions) -> DataOptions:
    reading = DataOptions(**{keyword.name: getattr(options, keyword.name) for keyword in keywords_of(ReadingOptions)})
    reading = replace(reading, dataset_config=options.dataset_config or record.data.config_name)
    if reading.group_column == "auto" and not (record.data.group_column or reading.group_pattern):
        return replace(reading, group_column="none")
    return reading


def _site_checks(card: Evaluation, measured: Evaluation) -> Iterator[Check]:
    """No digest covers the column of sites, so the data may have gained or lost it."""
    if measured.site and not card.site:
        yield Check("Sites", None, "the site predicts the label here, which the card does not say; evaluate shows more")
    elif card.site and not measured.site:
        yield Check("Sites", None, "this data has no column of sites that predicts the label, as the card's had")


def _differences(card: Evaluation, measured: Evaluation, record: SoupRecord) -> list[str]:
    fields = {"model", *COMPARISONS, "clinical", "select_by", "samples", "groups", "missing_classes"}
    fields |= {"site"} if card.site and measured.site else set()
    skipped = (
        [] if record.has_caveats else [".interval.", ".verdict", "intervals.ppv", "intervals.npv", "threshold.groups"]
    )
    skipped += [".interval"] * record.old_verdict
    stated, anew = (each.model_dump(include=fields, context=SPARSE) for each in (card, measured))
    return _differing(stated, anew, measured.samples, [".extra.", *skipped])


def _differing(recorded: dict, measured: dict, samples: int, skipped: Sequence[str] = ()) -> list[str]:
    stated, anew = dict(_leaves(recorded)), dict(_leaves(measured))
    return [
        f"{name} is {anew.get(name)}, not {stated.get(name)}"
        for name in anew | stated
        if not any(word in name for word in skipped) and not _close(anew.get(name), stated.get(name), samples)
    ]


def _stale_statistics(model: ComparedModel, evaluator: Evaluator) -> list[str]:
    """They come from forward passes, whose last digits depend on the hardware."""
    stated, again = model.statistics, evaluator.statistics(evaluator.read(model.ingredient))
    return [
        f"{key} of {model.ingredient.name}"
        for key, tensor in again.items()
        if not (key in stated and torch.dist(tensor, stated[key].float()) <= 0.01 * tensor.norm() + 1e-6)
    ]


def _check(name: str, success: str, faults: list[str]) -> Check:
    more = f" and {len(faults) - 3} more" if len(faults) > 3 else ""
    return Check(name, not faults, f"mismatch: {'; '.join(faults[:3])}{more}" if faults else success)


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
        return bool(np.isclose(measured, stated, rtol=0, atol=min(1e-3, 0.5 / samples)))
    return bool(measured == stated)
