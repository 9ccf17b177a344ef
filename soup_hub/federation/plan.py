"""What a federation's plan may say, and what of it the sites must agree on."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, JsonValue, create_model, model_validator

from soup_hub.data.naming import fold, tidy
from soup_hub.errors import SoupError, first_few, nearest
from soup_hub.options.recipes import DEFAULT_MODEL
from soup_hub.options.shared import TaskOptions
from soup_hub.options.training import RunOptions, TrainOptions
from soup_hub.store.plan_files import (
    Count,
    Section,
    Text,
    TrainingAndSplit,
    Whole,
    distinct,
    keyword_fields,
    locate,
    locate_model,
    read_document,
)

ROUNDS, MOST_ROUNDS = 6, 999
_ONLY = {"effort": "normal", "select_by": "balanced-accuracy"}
_LOCAL = {"workers", "encoder", "grad_checkpointing"}  # they may differ between sites

_Name = Annotated[str, AfterValidator(tidy), Field(min_length=1)]
_SCHEDULE = {name: field for name, field in keyword_fields(RunOptions).items() if name in ("schedule", "gamma")}
_Training: Any = create_model(
    "Training", __base__=TrainingAndSplit, seed=(Whole | None, None), **_SCHEDULE, **keyword_fields(TaskOptions)
)


class Member(Section):
    at: Text
    first: Count = Field(default=1, alias="from")
    until: Count | None = None

    @classmethod
    def _spelt_out(cls, value: Any) -> Any:
        return {"at": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.until is not None and self.until < self.first:
            raise ValueError("'until' is before 'from'")
        return self


class Plan(Section):
    model: Text = DEFAULT_MODEL
    labels: Annotated[tuple[_Name, ...], Field(min_length=1), AfterValidator(distinct)]
    sites: dict[Annotated[_Name, Field(max_length=64)], Member] = Field(min_length=1)
    rounds: Annotated[Count, Field(le=MOST_ROUNDS)] = ROUNDS
    train: _Training = _Training()

    @model_validator(mode="after")
    def _check(self) -> Self:
        distinct(tuple(map(fold, self.sites)))
        if empty := [number for number in range(1, self.rounds + 1) if not self.members(number)]:
            raise ValueError(f"no site takes part in round {empty[0]}; check 'from', 'until' and 'rounds'")
        if len(self.labels) < 2 and self.train.task not in ("regression", "multi-label"):
            raise ValueError("'labels' needs two classes or more; for a measurement, add 'task: regression' to 'train'")
        if len(self.labels) > 1 and self.train.task == "regression":
            raise ValueError("'labels' holds the one name of the measurement")
        for name, value in _ONLY.items():
            if getattr(self.train, name) not in (None, value):
                raise ValueError(f"in a federation, train.{name} is always {value}")
        return self

    @property
    def base(self) -> TrainOptions:
        """With only what says which model the sites leave from."""
        return TrainOptions(self.model, encoder=self.train.encoder, model_args=self.train.model_args)

    def members(self, number: int) -> list[str]:
        """The sites of this round, in the order in which their messages are summed."""
        return sorted(name for name, site in self.sites.items() if site.first <= number <= (site.until or number))

    def agreed(self, rounds: int) -> dict[str, JsonValue]:
        """All that shapes the first so many rounds. A model's files are compared by their content instead."""
        spans = {name: (site.first, min(site.until or rounds, rounds)) for name, site in sorted(self.sites.items())}
        return {
            "labels": list(self.labels),
            "train": self.train.model_dump(mode="json", exclude=_LOCAL, exclude_none=True),
            "sites": {name: f"rounds {first} to {last}" for name, (first, last) in spans.items() if first <= last},
        }

    def site_named(self, name: str) -> str:
        if tidy(name) not in self.sites:
            raise SoupError(
                f"The plan has no site {name!r}. Did you mean {nearest(name, self.sites)!r}? "
                f"It has {first_few(self.sites, 20)}."
            )
        return tidy(name)


def read_plan(file: Path) -> Plan:
    """With every path made absolute."""
    plan, folder = read_document(file, Plan), file.absolute().parent
    places = {name: locate(site.at, folder) for name, site in plan.sites.items()}
    places = {name: at.resolve() if isinstance(at, Path) else at for name, at in places.items()}
    keys = [at.casefold() if isinstance(at, str) else at for at in places.values()]
    if sharing := [name for name, key in zip(places, keys, strict=True) if keys.count(key) > 1]:
        raise SoupError(f"In {file}, {' and '.join(sharing[:2])} write to the same place. Give each site its own.")
    sites = {name: site.model_copy(update={"at": str(places[name])}) for name, site in plan.sites.items()}
    encoder = plan.train.encoder and str(locate(plan.train.encoder, folder))
    train = plan.train.model_copy(update={"encoder": encoder})
    return plan.model_copy(update={"model": str(locate_model(plan.model, folder)), "sites": sites, "train": train})
