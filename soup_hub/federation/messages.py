"""All that leaves a site. Each step's message is a manifest, and may come with one file of tensors."""

import hashlib
import json
from dataclasses import dataclass
from operator import not_
from typing import Annotated, Generic, TypeVar

from pydantic import Field, JsonValue, NonNegativeFloat

from soup_hub.options.frozen import Record
from soup_hub.store.config import ModelConfig
from soup_hub.store.joint import JOINT_FORMAT, Counts, Total, Totals
from soup_hub.store.runs import Cut, Digest, TrainSettings
from soup_hub.training.settings import Undecided

LEAST_PATIENTS = 5  # of a class in a sum of features. The mean of one image is its embedding

Samples = Annotated[Total, Field(ge=1)]


class DepthTotals(Record):
    """The fields of `CutLosses`."""

    samples: Samples
    patients: Samples
    losses: tuple[NonNegativeFloat, ...]
    spreads: tuple[tuple[NonNegativeFloat, ...], ...]


class Survey(Record):
    """The number of training images. The model's input size, intensity scale and augmentation, as this site alone
    would choose them. For each depth, a probe's summed validation loss."""

    samples: Samples
    base: str  # what tells the base model's weights from others
    config: ModelConfig  # with every block
    settings: TrainSettings
    undecided: tuple[Undecided, ...]  # what `settings` has stand-ins for
    cuts: tuple[Cut | None, ...] = Field(min_length=1, max_length=16)
    depth: DepthTotals | None


class Sums(Record):
    """The same counts and sums of features as at the start, under one or two soups of the rounds."""

    counts: tuple[Total, ...]  # 0 for a class that is left out


class Start(Sums):
    """Under the base model, for each class of at least five patients: its number of training images, and the sum of
    their features. Over those classes together, each feature's sum of squares. A learning rate. The first site in
    sorted order adds the base model's weights; under LoRA, only the first adapter and head, and a position embedding
    that was resized. For findings, a measurement or grades, a linear head that was fitted
    to the features takes the place of the sums, without any finding of under five patients."""

    rate: Annotated[float, Field(gt=0, le=10)]
    resized: tuple[str, ...] = Field(default=(), exclude_if=not_)  # under LoRA, the base model's tensors that are sent


class Round(Record):
    """The weights that were trained, and the number of training images in each class."""

    samples: tuple[Total, ...]


class Votes(Record):
    """For each class, its number of validation images. For each round's soup, how many of them it got right, and a
    total of how far it differs from the other rounds' soups."""

    patients: Samples
    samples: tuple[Total, ...]
    right: tuple[tuple[NonNegativeFloat, ...], ...]  # by model and class
    diversity: tuple[tuple[NonNegativeFloat, ...], ...]


class Moments(Record):
    """The number of training images, and the sum of their measurements. Under one or two soups of the rounds, the sums
    of the outputs, of their squares, and of their products with the measurement. All are 0 for under five patients."""

    samples: Total
    truth: float
    outputs: tuple[tuple[float, float, float], ...]  # by model


class Scores(Record):
    """For each finalist, its right answers in each class on validation, and its loss over all classes together."""

    right: tuple[tuple[NonNegativeFloat, ...], ...]  # by model and class
    losses: tuple[tuple[NonNegativeFloat, ...], ...]  # by model and temperature


class Outcome(Record):
    """The number of test patients. For each class: its test images, the joint model's right answers, and a total of
    how unevenly the images fall among the patients. For findings, a measurement or grades, the same totals as on
    validation."""

    test: Counts | Totals | None


class Validated(Record):
    """The numbers of validation images and patients. Under the chosen model: histograms of each finding's
    probability, or sums and a histogram of a measurement's errors, or the confusion matrix of the grades."""

    totals: Totals


SUMMED: dict[str, type[Record]] = {"classes": Sums, "regression": Moments}  # the tasks whose head is fitted again

Content = TypeVar("Content", bound=Record)


class TensorsFile(Record):
    size: Total
    digest: Digest


class Manifest(Record):
    """The site's name, the plan's settings and sites, and digests of the messages and weights that came before."""

    format_version: int = JOINT_FORMAT
    site: str
    step: str
    plan: Digest
    agreed: dict[str, JsonValue]  # what that is the digest of
    follows: dict[str, Digest]  # by site, the manifests of the step before
    left_from: tuple[Digest, ...]  # the weights that were trained on from, or scored
    tensors: TensorsFile | None = None
    content: dict[str, JsonValue] = {}


@dataclass(frozen=True)
class Step(Generic[Content]):
    name: str  # of its folder
    title: str
    kind: type[Content]
    members: list[str]
    settled: int  # the rounds whose sites must be agreed on by now
    left_from: tuple[str, ...] = ()
    instead: str | None = None  # the step that a plan with another number of rounds would have here


def round_step(number: int, *part: str) -> str:
    """The name of a round's step, or of a `part` of the finish that follows it."""
    return "-".join([f"round-{number:03d}", *part])


def digest_of(content: bytes | JsonValue) -> str:
    encoded = content if isinstance(content, bytes) else json.dumps(content, sort_keys=True).encode()
    return hashlib.sha256(encoded).hexdigest()
