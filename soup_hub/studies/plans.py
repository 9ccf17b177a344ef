"""What a study's plan may say."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PositiveFloat,
    model_validator,
)

from soup_hub.options.shared import BatchNorm, Rule
from soup_hub.store.plan_files import (
    Count,
    Section,
    Several,
    Text,
    Training,
    TrainingAndSplit,
    Whole,
    distinct,
    read_document,
    some,
)


def _path_points(count: int) -> int:
    if count in (1, 2):
        raise ValueError("a path needs at least 3 points; 0 draws none")
    return count


PathPoints = Annotated[Whole, AfterValidator(_path_points)]


def merged(*layers: Any) -> dict[str, Any]:
    """The keywords that these `train` sections set; later ones win. A random start drops an inherited encoder."""
    keywords: dict[str, Any] = {}
    for layer in layers:
        keywords |= ({"encoder": None} if layer.pretrained is False else {}) | layer.model_dump(exclude_unset=True)
    return {name: value for name, value in keywords.items() if value is not None}


class DataSet(Section):
    path: Text
    samples: Count | None = None
    image_column: Text | None = None
    label_column: Text | None = None
    split_column: Text | None = None
    split_map: dict[Text, Text] | None = None
    dataset_config: Text | None = None
    train: TrainingAndSplit = TrainingAndSplit()

    @classmethod
    def _spelt_out(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


class Architecture(Section):
    model: Text
    name: Text | None = None
    train: TrainingAndSplit = TrainingAndSplit()

    @property
    def title(self) -> str:
        return self.name or self.model

    @classmethod
    def _spelt_out(cls, value: Any) -> Any:
        return {"model": value} if isinstance(value, str) else value


class Soups(Section):
    """Soups against ensembles and single models."""

    train: Training = Training()
    rate_factors: Annotated[Several[PositiveFloat], AfterValidator(some)] = (0.5, 0.75, 1.0)
    methods: Several[Text] = ()
    top: Text | None = None
    ranking: Literal["nds", "rank-sum"] = "nds"
    batchnorm: BatchNorm = "average"
    combine: Rule = "mean"
    soup_sizes: Whole = 10
    path_points: PathPoints = 7


class Ensembles(Section):
    """Ensembles of independent models, from each kind of start."""

    train: Training = Training()
    groups: dict[Text, Training] = Field(
        default={"pretrained": Training(pretrained=True), "random": Training(pretrained=False)}, min_length=1
    )
    models: Annotated[Whole, Field(ge=2)] = 10
    schedule: Literal["step", "constant", "cyclic"] = "step"
    gammas: Annotated[Several[Annotated[float, Field(gt=0, le=1)]], AfterValidator(some)] = (0.4,)
    members: Literal["best", "last"] = "best"
    sizes: Annotated[Several[Count], AfterValidator(some)] | None = None
    subsets: Count = 100_000
    batchnorm: BatchNorm = "average"
    path_points: PathPoints = 30

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.schedule != "step" and "gammas" in self.model_fields_set:
            raise ValueError("gammas act only in the step schedule")
        return self


class Plan(Section):
    title: Text = "Study"
    datasets: dict[Text, DataSet] = Field(min_length=1)
    architectures: Annotated[Several[Architecture], AfterValidator(some)]
    seeds: Annotated[tuple[Whole, ...], AfterValidator(distinct), AfterValidator(some)] = (0,)
    train: TrainingAndSplit = TrainingAndSplit()
    soups: Soups | None = None
    ensembles: Ensembles | None = None

    @classmethod
    def _spelt_out(cls, value: Any) -> Any:
        """A section that is named but empty takes its defaults, and a plan that names neither compares soups."""
        if not isinstance(value, dict):
            return value
        named = [key for key in ("soups", "ensembles") if key in value] or ["soups"]
        return value | {key: {} for key in named if value.get(key) is None}

    @model_validator(mode="after")
    def _check(self) -> Self:
        titles = Counter(architecture.title for architecture in self.architectures)
        if repeated := [title for title, count in titles.items() if count > 1]:
            raise ValueError(f"two architectures are called {repeated[0]!r}; give one a 'name'")
        if self.soups is None and len(self.seeds) > 1:
            raise ValueError("ensembles count their seeds up from one; set their number with 'ensembles.models'")
        return self


def read_plan(file: Path) -> Plan:
    return read_document(file, Plan)
