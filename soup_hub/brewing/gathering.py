"""Finding candidates, and keeping those that can be averaged. No weights are downloaded here.

The reason for a rejection becomes a sentence only when it is shown or published.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from soup_hub.data.origins import Origin
from soup_hub.errors import SoupError, first_few
from soup_hub.hub import repos
from soup_hub.hub.destination import Destination
from soup_hub.hub.repos import discover
from soup_hub.models.adapters import beyond_plain_lora
from soup_hub.models.building import head_keys, shapes
from soup_hub.models.compatibility import Mismatch, mismatch
from soup_hub.options.brewing import BrewOptions
from soup_hub.options.keywords import several
from soup_hub.scoring.barriers import Midpoint
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.sources.flag_checks import check_flags, unknown_preprocessing
from soup_hub.sources.ingredients import Ingredient, Unusable
from soup_hub.sources.loading import open_source
from soup_hub.sources.matching import match_header
from soup_hub.store.soups import Candidate


@dataclass(frozen=True)
class Duplicate:
    of: Ingredient


@dataclass(frozen=True)
class OtherBasin:
    first: Ingredient
    midpoint: Midpoint


@dataclass(frozen=True)
class SawTooMuch:
    """Of the validation and test splits."""


Reason = Mismatch | Duplicate | OtherBasin | SawTooMuch | Unusable


@dataclass(frozen=True)
class Rejection:
    candidate: Candidate
    shown: str
    reason: Reason
    public: bool  # a repo that anyone can read
    discovered: bool

    @classmethod
    def of(cls, ingredient: Ingredient, reason: Reason) -> Self:
        origin = ingredient.origin
        public = origin.repo is not None and not origin.private
        return cls(ingredient.candidate(), ingredient.shown, reason, public, origin.discovered)

    def for_terminal(self) -> Candidate:
        """Local models go by their paths."""
        sentence = _sentence(self.reason, lambda ingredient: ingredient.shown)
        return self.candidate.model_copy(update={"name": self.shown, "rejection": sentence})

    def for_record(self) -> Candidate:
        """A card gives away neither a private model's labels, nor the name of a private repo that a listing held."""
        if self.discovered and not self.public:
            return Candidate(name="a discovered repo", rejection="withheld, because the repo is not public")
        if isinstance(self.reason, Mismatch) and self.reason.what == "labels" and not self.public:
            return self.candidate.model_copy(update={"rejection": "other labels"})
        return self.candidate.model_copy(update={"rejection": _sentence(self.reason, lambda each: each.name)})


def _sentence(reason: Reason, name: Callable[[Ingredient], str]) -> str:
    match reason:
        case Duplicate(original):
            return f"duplicate of {name(original)}"
        case OtherBasin(first, midpoint):
            return (
                f"another basin: halfway to {name(first)} the {midpoint.measure} rises by {midpoint.barrier:.3f} "
                f"(limit {midpoint.tau:.3f}). To share a start, train with --model {name(first.start or first)}"
            )
        case SawTooMuch():
            return "it was trained on too much of the validation or test split"
        case Unusable():
            return reason.reason
    return str(reason)


class NoneLeft(SoupError):
    """Every candidate was rejected."""


@dataclass(frozen=True)
class Gathered:
    ingredients: tuple[Ingredient, ...] = ()  # the first sets the architecture, labels, preprocessing and basin
    rejections: tuple[Rejection, ...] = ()

    @property
    def origins(self) -> list[Origin]:
        return list(dict.fromkeys(ingredient.origin for ingredient in self.ingredients))

    def without(self, rejected: Sequence[Ingredient], reason: Reason) -> Self:
        kept = tuple(ingredient for ingredient in self.ingredients if ingredient not in rejected)
        added = (Rejection.of(ingredient, reason) for ingredient in rejected)
        return replace(self, ingredients=kept, rejections=(*self.rejections, *added)).require_any()

    def require_any(self) -> Self:
        if not self.ingredients:
            reasons = [f"  {item.shown}: {item.for_terminal().rejection}" for item in self.rejections]
            raise NoneLeft(
                "\n".join(["No ingredient is left to brew from." if reasons else "No repo was found.", *reasons])
            )
        return self


def gather(options: BrewOptions, label_names: Sequence[str] = (), publishing: Destination | None = None) -> Gathered:
    """`label_names` are the data's: a discovered model that lacks one cannot lead."""
    given = GivenSettings.of(options)
    found = [
        ingredient
        for number, source in enumerate(several(options.sources), 1)
        for ingredient in open_source(source, given, alias=f"local-{number}")
    ]
    architecture = (options.architecture or "").partition(".")[0] or (found[0].config.architecture if found else None)
    skipped = []
    if options.author or options.collection:
        if architecture is None:
            raise SoupError("--author and --collection need a first SOURCE to match, or an --architecture.")
        named = {
            (repo or "").lower()
            for repo in (publishing.repo if publishing else None, *(ingredient.origin.repo for ingredient in found))
        }
        listed = discover(
            authors=several(options.author), collections=several(options.collection), architecture=architecture
        )
        for repo in listed:
            try:
                found += open_source(f"hf-hub:{repo}", given, discovered=True) if repo.lower() not in named else ()
            except Unusable as error:
                skipped.append(Rejection(Candidate(name=repo, repo=repo), repo, error, repos.is_public(repo), True))

    gathered = Gathered(tuple(found), tuple(skipped)).require_any()
    check_flags(given, found)
    kept: dict[str, Ingredient] = {}
    for ingredient in found:
        if reason := _objection(ingredient, next(iter(kept.values()), None), architecture, label_names):
            gathered = gathered.without([ingredient], reason)
        elif kept.setdefault(ingredient.digest, ingredient) is not ingredient:
            gathered = gathered.without([ingredient], Duplicate(kept[ingredient.digest]))
    for ingredient in gathered.ingredients if options.adapter_only else ():
        if obstacle := _against_one_adapter(ingredient):
            raise SoupError(f"{ingredient.shown} {obstacle}. Leave out --adapter-only, for a merged model.")
    return gathered


def _against_one_adapter(ingredient: Ingredient) -> str | None:
    if ingredient.adapter is None:
        return "is a whole model, and not an adapter's folder or repo"
    keys, config = ingredient.adapter.header, ingredient.config
    if other := beyond_plain_lora(keys, config):
        what = "is a DoRA adapter" if "lora_magnitude" in other else f"also trains {other}"
        return f"{what}, so no adapter of A, B and the head is exactly its soup"
    return None if set(head_keys(config)) <= keys.keys() else "has its base model's head, which the soup would copy"


def _objection(
    ingredient: Ingredient, first: Ingredient | None, architecture: str | None, label_names: Sequence[str]
) -> Reason | None:
    config, discovered = ingredient.config, ingredient.origin.discovered
    if config.architecture != architecture:
        return Mismatch("architecture", f"{config.architecture}, not {architecture}")
    if config.label_names is None:
        if discovered:
            return Unusable(ingredient.name, ingredient.shown, "it stores no label names")
        raise SoupError(
            f"{ingredient.shown} stores no label names. Pass --labels FILE, with one a line in its head's order."
        )
    if lack := unknown_preprocessing(ingredient):
        return Unusable(ingredient.name, ingredient.shown, lack)
    if first is not None and (reason := mismatch(config, first.config)):
        return reason
    if discovered and (missing := set(label_names) - set(config.label_names)):
        return Mismatch("labels", f"it lacks {first_few(sorted(missing), 8)}")
    try:
        match_header(ingredient.shapes, shapes((first or ingredient).config))
    except SoupError as error:
        if first is None and not discovered:
            raise Unusable(ingredient.name, ingredient.shown, str(error)) from error
        return Mismatch("architecture", str(error))
    return None
