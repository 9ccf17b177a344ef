"""Why a model is not in the soup. A reason becomes a sentence only when it is shown or published."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from soup_hub.models.compatibility import Mismatch
from soup_hub.scoring.barriers import Midpoint
from soup_hub.sources.ingredients import Ingredient, Unusable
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
