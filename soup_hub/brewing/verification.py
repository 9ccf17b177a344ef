"""`verify()`: rebuild a soup from its pinned recipe, and recompute its card's figures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from huggingface_hub import ModelCard

from soup_hub.brewing.gathering import mismatch
from soup_hub.brewing.tasting import refresh_draw
from soup_hub.data.inputs import EvalSet
from soup_hub.data.specs import IntensityScale
from soup_hub.errors import SoupError
from soup_hub.inference.evaluation import rival_probabilities
from soup_hub.inference.recipes import best_and_chosen, find_ingredients
from soup_hub.models.averaging import Blend, State, fuse
from soup_hub.models.config import ModelConfig
from soup_hub.options import several
from soup_hub.report import wording
from soup_hub.report.metadata import soup_metadata
from soup_hub.report.text import markdown
from soup_hub.scoring.comparison import assess
from soup_hub.scoring.logits import probabilities
from soup_hub.scoring.passes import Scorer
from soup_hub.store import hub
from soup_hub.store.addresses import Source
from soup_hub.store.adoption import DataOptions, adopt
from soup_hub.store.ingredients import Ingredient
from soup_hub.store.records import CARD, SoupRecord
from soup_hub.store.sources import open_model

_STATISTICS = ("running_mean", "running_var")


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool | None  # None: not checked
    detail: str


@dataclass(frozen=True)
class Verification:
    checks: tuple[Check, ...]

    @property
    def ok(self) -> bool:
        return all(check.passed is not False for check in self.checks)

    def __bool__(self) -> bool:
        return self.ok


def verify(
    soup: Source,
    sources: Source | Sequence[Source] = (),
    *,
    dataset: Any = None,
    image_column: str | None = None,
    label_column: str | None = None,
    dataset_config: str | None = None,
) -> Verification:
    """Compare a published soup with its recipe. Local ingredients are looked for among `sources`, by digest."""
    published = open_model(soup)
    record = published.origin.record
    if not isinstance(record, SoupRecord):
        raise SoupError(f"{published.shown} has no soup.json, so there is no recipe to verify.")
    best, *chosen = best_and_chosen(record)
    recipe = sorted([*chosen, *([record.start] if record.start else [])], key=lambda item: item.position or 0)
    wanted = [*recipe, best] if dataset is not None else recipe
    found = dict(
        zip((item.name for item in wanted), find_ingredients(published, wanted, several(sources)), strict=True)
    )
    blend = Blend(
        {index: item.coefficient or 0.0 for index, item in enumerate(recipe)},
        {index: item.tensor_coefficients for index, item in enumerate(recipe)},
    )
    rebuilt = fuse(blend, lambda index: found[recipe[index].name].read(published.config.label_names))
    state = published.read()

    refreshed = [key for key in state if record.batchnorm == "refresh" and key.endswith(_STATISTICS)]
    differing = [
        key for key in state if key not in refreshed and not (key in rebuilt and state[key].equal(rebuilt[key]))
    ]
    other_configs = {_config_mismatch(item.config, published.config) for item in found.values()} - {None}
    checks = [
        _check("File", "its digest is the recorded one", [] if published.digest == record.digest else ["its digest"]),
        _check("Weights", f"{len(state) - len(refreshed)} tensors equal the rebuilt ones exactly", differing),
        _check("Config", "labels and preprocessing are the ingredients'", sorted(map(str, other_configs))),
        _check("Card", "it states the recorded figures", list(_card_faults(published, record))),
    ]
    if dataset is None:
        unchecked = ["BatchNorm statistics"] * bool(refreshed) + ["Figures"]
        return Verification((*checks, *(Check(name, None, "pass --dataset to recompute them") for name in unchecked)))

    options = DataOptions(
        dataset,
        image_column,
        label_column,
        dataset_config or record.data.config_name,
        record.data.group_column or "none",
    )
    rivals = [found[item.name] for item in (best, *chosen)]
    return Verification((*checks, *_data_checks(published, record, state, refreshed, rivals, options)))


def _data_checks(
    soup: Ingredient,
    record: SoupRecord,
    state: State,
    refreshed: list[str],
    rivals: list[Ingredient],
    options: DataOptions,
) -> Iterator[Check]:
    card, config = record.evaluation, soup.config
    origins = list(dict.fromkeys([soup.origin, *(item.origin for item in rivals)]))
    data = adopt(options.open().with_labels(config.label_names or ()), options, origins).with_split(
        record.settings.split
    )
    part = data.part(card.split, selecting=card.used_for_selection, keep_leaked=card.status == "leaked")
    if part.cohort.digest != card.data_digest:
        detail = f"the {len(part.cohort)} {card.split} samples here are not the {card.samples} that the card scored"
        yield Check("Data", False, detail)
        return
    yield Check("Data", True, f"the {card.samples} {card.split} samples are those that the card scored")

    scorer, train = Scorer(config), data.cohort.split("train")
    if refreshed and train.digest != record.data.digests.get("train"):
        yield Check("BatchNorm statistics", None, "the train split is not the one that they were measured on")
    elif refreshed:
        again = scorer.refreshed(state, EvalSet(refresh_draw(train), config.preprocessing))
        # They come from forward passes, whose last digits depend on the hardware.
        differing = [key for key in refreshed if torch.dist(again[key], state[key]) > 0.01 * state[key].norm() + 1e-6]
        yield _check("BatchNorm statistics", "they agree with a new refresh to 1%", differing)

    scores = probabilities(scorer.logits(state, EvalSet(part.cohort, config.preprocessing)))
    measured = assess(part, scores, *rival_probabilities(soup, rivals, part.cohort))
    fields = {"model", "best_single", "ensemble", "versus_best_single", "versus_ensemble"}
    stated = dict(_leaves(card.model_dump(include=fields)))
    faults = [
        f"{name} is {value}, not {stated.get(name)}"
        for name, value in _leaves(measured.model_dump(include=fields))
        if not _close(value, stated.get(name), card.samples)
    ]
    if card.status == "clean" and part.status != "clean":
        yield Check("Status", None, "the training hashes that showed the figures to be clean are not at hand")
    yield _check("Figures", "all agree with new passes", faults)


def _check(name: str, success: str, faults: list[str]) -> Check:
    more = f" and {len(faults) - 3} more" if len(faults) > 3 else ""
    return Check(name, not faults, f"mismatch: {'; '.join(faults[:3])}{more}" if faults else success)


def _config_mismatch(ingredient: ModelConfig, soup: ModelConfig) -> str | None:
    if ingredient.preprocessing.intensity_scale == IntensityScale():  # the brew may have fitted one
        scale = {"intensity_scale": soup.preprocessing.intensity_scale}
        ingredient = ingredient.model_copy(update={"preprocessing": ingredient.preprocessing.model_copy(update=scale)})
    # The record supplies the names of a model that stores none.
    return mismatch(soup, ingredient.model_copy(update={"label_names": ingredient.label_names or soup.label_names}))


def _card_faults(soup: Ingredient, record: SoupRecord) -> Iterator[str]:
    """Text may be added to a card, but its figures must stay the record's."""
    file = soup.file.with_name(CARD) if soup.file else hub.download(soup.origin.repo or "", soup.commit or "", CARD)
    text = file.read_text(encoding="utf-8")
    stated, recorded = (
        {result.metric_type: result.metric_value for result in ModelCard(card).data.get("eval_results") or []}
        for card in (text, f"---\n{soup_metadata(record)}\n---\n")
    )
    yield from (f"{name} in its metadata" for name in recorded if stated.get(name) != recorded[name])
    _, rows = wording.metric_rows(record.evaluation)
    yield from (f"its {row[0]} row" for row in rows if " | ".join(map(markdown, row)) not in text)
    if markdown(wording.verdict_sentence(record.evaluation)) not in text:
        yield "its verdict"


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
