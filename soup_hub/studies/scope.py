"""What a study's figures were measured on, and how far they can be trusted."""

from collections.abc import Iterable, Sequence
from typing import Self

from soup_hub.data.leaks import Scorable
from soup_hub.record import Record
from soup_hub.report.numbers import plural
from soup_hub.store.results import Status


class Scope(Record):
    split: str
    samples: int
    status: Status
    reason: str
    left_out: int
    unlabelled: int
    group_column: str | None
    groups: int | None
    missing_classes: tuple[str, ...]

    @classmethod
    def of(cls, part: Scorable) -> Self:
        cohort = part.cohort
        return cls(
            split=part.split,
            samples=len(cohort),
            status=part.status,
            reason=part.reason,
            left_out=part.left_out,
            unlabelled=part.unlabelled,
            group_column=cohort.group_column,
            groups=cohort.group_count,
            missing_classes=cohort.missing_classes,
        )

    @classmethod
    def pooled(cls, folds: Sequence["Scope"]) -> "Scope":
        """Folds share no sample and no group. The least trusted sets the status."""
        worst = least_trusted(folds)
        counts = ["samples", "left_out", "unlabelled"] + ([] if worst.groups is None else ["groups"])
        missing = tuple(name for name in worst.missing_classes if all(name in fold.missing_classes for fold in folds))
        totals = {name: sum(getattr(fold, name) for fold in folds) for name in counts}
        return worst.model_copy(update={**totals, "missing_classes": missing})

    @property
    def caption(self) -> str:
        """For a figure's title, since a picture travels without its report."""
        return f"{self._place}, {plural(self.samples, 'sample')}, {self.status}"

    @property
    def sentence(self) -> str:
        units = ", split by image, so one patient's images may be in several splits"
        if self.groups is not None:
            units = f" in {plural(self.groups, 'group')} by {self.group_column}"
        sentences = [
            f"Scored on the {self._place}: {plural(self.samples, 'sample')}{units}.",
            f"The figures are {self.status}. {self.reason}",
        ]
        if self.left_out:
            sentences.append(
                f"Left out: {plural(self.left_out, 'sample')} seen in training or selection, or from a patient who was."
            )
        if self.unlabelled:
            sentences.append(f"Not scored: {plural(self.unlabelled, 'unlabelled sample')}.")
        if self.missing_classes:
            sentences.append(f"Classes missing from this split, and so untested: {', '.join(self.missing_classes)}.")
        return " ".join(sentences)

    @property
    def _place(self) -> str:
        return "whole data set" if self.split == "all" else f"{self.split} split"


def least_trusted(scopes: Iterable[Scope]) -> Scope:
    return max(scopes, key=lambda scope: ("clean", "unverified", "leaked").index(scope.status))
