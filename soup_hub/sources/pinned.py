"""Finding again the ingredients that a soup's record pins."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from soup_hub.errors import SoupError
from soup_hub.options.shared import Source
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.loading import open_model, open_source
from soup_hub.store.files import FINAL_RUN, FOLD_RUN, FOLDS_INDEX, SOUP_FOLDER, WEIGHTS
from soup_hub.store.soups import Candidate, Folds, SoupRecord


def find_ingredients(
    soup: Ingredient, wanted: Sequence[Candidate], sources: Sequence[Source], base: Source | None = None
) -> list[Ingredient]:
    """Among `sources` by digest, or else on the Hub at the pinned commit. `base` is for adapters that name none."""
    record = soup.origin.record
    assert isinstance(record, SoupRecord)
    given = GivenSettings(template=soup.config, ema=record.settings.ema, recorded=True)
    known = os.fspath(base) if base else record.adapter_base
    given = replace(given, lora_alpha=record.settings.lora_alpha, base_model=known)
    offered = [item for source in sources for item in open_source(source, given)]
    by_digest = {item.digest: item for each in offered for item in (each, each.start, each.probe) if item}
    if missing := [item.name for item in wanted if item.digest not in by_digest and not (item.repo and item.commit)]:
        raise SoupError(
            f"No SOURCE holds the weights of {', '.join(dict.fromkeys(missing))}. Pass the local runs and "
            "checkpoints that the soup was brewed from, unchanged."
        )
    found = []
    for candidate in wanted:
        if candidate.digest not in by_digest:
            pinned = open_model(f"hf-hub:{candidate.repo}@{candidate.commit}", given)
            if pinned.digest != candidate.digest:
                raise SoupError(f"{candidate.name} at commit {candidate.commit} is not the model that soup.json lists.")
            by_digest[pinned.digest] = pinned
        item = by_digest[candidate.digest or ""]
        order = candidate.label_names or soup.config.label_names or ()
        labels = sorted(soup.config.label_names or ())
        if sorted(order) != labels or sorted(item.config.label_names or order) != labels:
            raise SoupError(f"{candidate.name} has other labels than the soup has.")
        # The record alone knows what --labels said.
        if (
            item.is_checkpoint
            or item.conversions
            or (item.adapter and item.provenances)
            or item.config.label_names is None
        ):
            item = replace(item, config=item.config.model_copy(update={"label_names": order}))
        found.append(item)
    return found


def fold_sources(soup: Ingredient, record: Folds, sources: Sequence[Source]) -> tuple[Source, ...]:
    """With the models in a cross-validation's folder in that folder's place. A local soup may still lie in it."""
    if not sources and not (soup.file and (soup.file.parent.parent / FOLDS_INDEX).is_file()):
        raise SoupError(
            f"{soup.shown} was made by cross-validation, from models that stay local. Add the folder that holds its "
            "folds to the command."
        )
    soups = [f"{FOLD_RUN.format(number)}/{SOUP_FOLDER}" for number in range(len(record.folds))]
    found: list[Source] = []
    for source in sources or [soup.fetch().parent.parent]:
        if isinstance(source, str | os.PathLike) and (Path(source) / FOLDS_INDEX).is_file():
            final = sorted(Path(source, FINAL_RUN).glob(f"*/*{WEIGHTS}")) * (record.final == "retrain")
            found += [*(file.parent for file in final), *(Path(source) / name for name in soups)]
        else:
            found.append(source)
    return tuple(found)


def compared_candidates(record: SoupRecord) -> list[Candidate]:
    """The best single, the chosen ones, and the probe if there is one."""
    best = [item for item in record.candidates if item.name == record.best_single and item.rejection is None]
    if not best or not record.chosen:
        raise SoupError("soup.json lists no best single ingredient, or no chosen one.")
    return [best[0], *record.chosen, *filter(None, [record.probe])]
