"""Finding candidates, and keeping those that can be averaged. No weights are downloaded here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from soup_hub.errors import SoupError
from soup_hub.models.building import shapes
from soup_hub.models.config import ModelConfig
from soup_hub.store import hub
from soup_hub.store.addresses import Source
from soup_hub.store.checkpoints import match_state
from soup_hub.store.discovery import discover
from soup_hub.store.ingredients import Ingredient, Origin, Unusable
from soup_hub.store.records import Candidate
from soup_hub.store.sources import Hints, open_source


@dataclass(frozen=True)
class Rejection:
    shown: str
    candidate: Candidate
    private: bool = False

    def for_record(self) -> Candidate:
        """An author's listing holds their private repos too, whose names and labels a card must not give away."""
        if self.private:
            return Candidate(name="a discovered repo", rejection="withheld, because the repo is not public")
        return self.candidate


@dataclass(frozen=True)
class Gathered:
    ingredients: tuple[Ingredient, ...] = ()  # the first sets the architecture, labels, preprocessing and basin
    rejections: tuple[Rejection, ...] = ()

    @property
    def origins(self) -> list[Origin]:
        return list(dict.fromkeys(ingredient.origin for ingredient in self.ingredients))

    def without(self, rejected: Iterable[Ingredient], reason: str) -> "Gathered":
        rejected = list(rejected)
        added = (
            Rejection(item.shown, as_candidate(item, rejection=reason), item.origin.discovered and item.origin.private)
            for item in rejected
        )
        return Gathered(
            tuple(ingredient for ingredient in self.ingredients if ingredient not in rejected),
            (*self.rejections, *added),
        )

    def require_any(self) -> "Gathered":
        if not self.ingredients:
            reasons = [f"  {item.shown}: {item.candidate.rejection}" for item in self.rejections]
            raise SoupError(
                "\n".join(["No ingredient is left to brew from." if reasons else "No repo was found.", *reasons])
            )
        return self


def as_candidate(ingredient: Ingredient, **fields: object) -> Candidate:
    identity = {"repo": ingredient.origin.repo, "commit": ingredient.commit, "digest": ingredient.digest}
    return Candidate.model_validate({"name": ingredient.name, **identity, **fields})


def gather(
    sources: Sequence[Source],
    hints: Hints,
    *,
    authors: Sequence[str] = (),
    collections: Sequence[str] = (),
    architecture: str | None = None,
    label_names: Sequence[str] = (),
    publishing: str | None = None,
) -> Gathered:
    """`label_names` are the data's: a discovered model that lacks one cannot lead."""
    found = [
        ingredient
        for number, source in enumerate(sources, 1)
        for ingredient in open_source(source, hints, alias=f"local-{number}")
    ]
    architecture = architecture.partition(".")[0] if architecture else found[0].config.architecture if found else None
    skipped = []
    if authors or collections:
        if architecture is None:
            raise SoupError("--author and --collection need a first SOURCE to match, or an --architecture.")
        named = {(repo or "").lower() for repo in (publishing, *(ingredient.origin.repo for ingredient in found))}
        for repo in discover(authors=authors, collections=collections, architecture=architecture):
            try:
                found += open_source(f"hf-hub:{repo}", discovered=True) if repo.lower() not in named else ()
            except Unusable as error:
                candidate = Candidate(name=repo, repo=repo, rejection=error.reason)
                skipped.append(Rejection(repo, candidate, private=not hub.is_public(repo)))

    gathered = Gathered(tuple(found), tuple(skipped))
    kept: dict[str, Ingredient] = {}
    for ingredient in found:
        first = next(iter(kept.values()), None)
        if reason := _objection(ingredient, first, architecture, label_names):
            gathered = gathered.without([ingredient], reason)
        elif ingredient.digest in kept:
            gathered = gathered.without([ingredient], f"duplicate of {kept[ingredient.digest].name}")
        else:
            kept[ingredient.digest] = ingredient
    return replace(gathered, ingredients=tuple(kept.values())).require_any()


def mismatch(config: ModelConfig, first: ModelConfig) -> str | None:
    """Why weights of `config` cannot be averaged with the first's, or None."""
    if config.architecture != first.architecture:
        return f"another architecture: {config.architecture}, not {first.architecture}"
    ours, theirs = set(first.label_names or ()), set(config.label_names or ())
    if ours != theirs:
        changes = [
            f"{verb} {_some(names)}" for verb, names in (("lacks", ours - theirs), ("adds", theirs - ours)) if names
        ]
        return f"other labels: it {' and '.join(changes)}"
    for what, mine, wanted in (
        ("preprocessing", config.preprocessing.model_dump(), first.preprocessing.model_dump()),
        ("model arguments", _shaping_arguments(config), _shaping_arguments(first)),
    ):
        keys = [key for key in mine | wanted if not _same(mine.get(key), wanted.get(key))]
        if keys:
            return f"other {what}: " + "; ".join(f"{key} is {mine.get(key)}, not {wanted.get(key)}" for key in keys)
    return None


def _objection(
    ingredient: Ingredient, first: Ingredient | None, architecture: str | None, label_names: Sequence[str]
) -> str | None:
    config, discovered = ingredient.config, ingredient.origin.discovered
    if config.architecture != architecture:
        return f"another architecture: {config.architecture}, not {architecture}"
    if config.label_names is None:
        if discovered:
            return "it stores no label names"
        raise SoupError(
            f"{ingredient.shown} stores no label names. Pass --labels FILE, with one a line in its head's order."
        )
    if first is not None and (reason := mismatch(config, first.config)):
        return reason
    if discovered and (missing := set(label_names) - set(config.label_names)):
        return f"other labels: it lacks {_some(missing)}"
    try:
        header = {key: torch.empty(shape, device="meta") for key, shape in ingredient.shapes.items()}
        match_state(header, shapes((first or ingredient).config))
    except SoupError as error:
        if first is None and not discovered:
            raise Unusable(ingredient.name, ingredient.shown, str(error)) from error
        return f"another architecture: {error}"
    return None


def _shaping_arguments(config: ModelConfig) -> dict:
    """Dropout acts only in training, and the input's size is compared as preprocessing."""
    ignored = ("in_chans", "img_size")
    return {key: value for key, value in config.model_args.items() if "drop" not in key and key not in ignored}


def _same(first: object, second: object) -> bool:
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        return bool(np.allclose(first, second, rtol=0, atol=1e-6))  # a mean that went through float32
    return first == second


def _some(names: set[str]) -> str:
    return ", ".join(sorted(names)[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
