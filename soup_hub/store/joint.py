"""`joint.json`: how a federation's model came about, and what it scored. It holds only totals."""

from operator import not_
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from soup_hub.options.frozen import Record
from soup_hub.store.files import JOINT_INDEX, parsing
from soup_hub.store.migrations import check_format
from soup_hub.store.results import Limits, Task
from soup_hub.store.runs import BaseTerms, Digest, RepoId

JOINT_FORMAT = 1  # of joint.json, and of the messages that sites exchange

Total = Annotated[int, Field(ge=0, le=10**15)]
HeadKind = Literal["trained", "blended", "refitted"]


class Counts(Record):
    """Of the test images and the right answers, in each class."""

    patients: Annotated[Total, Field(ge=1)]
    by_patient: bool  # False: the data names none, so each image counts as one
    samples: tuple[Total, ...]
    right: tuple[Total, ...]
    squares: tuple[Total, ...]  # over the patients, of their numbers of images; for the interval

    @model_validator(mode="after")
    def _check(self) -> Self:
        rows = list(zip(self.right, self.samples, self.squares, strict=True))
        if self.patients > sum(self.samples) or not all(a <= b <= c <= b * b for a, b, c in rows):
            raise ValueError("the counts contradict each other")
        return self


class Totals(Record):
    """Of images with findings, a measurement or grades. The task says what the cells are."""

    patients: Annotated[Total, Field(ge=1)]
    by_patient: bool
    samples: Total
    squares: Total  # as in `Counts`
    cells: tuple[float, ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.patients <= self.samples <= self.squares <= self.samples**2:
            raise ValueError("the counts contradict each other")
        return self


class SiteResult(Record):
    name: str
    first: PositiveInt  # of its rounds
    last: PositiveInt
    training_samples: PositiveInt
    test: Counts | Totals | None  # None: it left before the end, or has no test split


class Finalist(Record):
    """A soup of some rounds, under one kind of head. The figures are on the sites' validation images."""

    rounds: tuple[PositiveInt, ...]
    head: HeadKind
    score: float  # balanced accuracy, or DDWA's accuracy of another task
    loss: float  # each class weighs the same
    temperature: PositiveFloat
    chosen: bool


class JointRecord(Record):
    format_version: int = JOINT_FORMAT
    architecture: str
    labels: tuple[str, ...]
    task: Task = "classes"
    limits: Limits | None = Field(default=None, exclude_if=not_)
    digest: Digest  # SHA-256 of model.safetensors
    config_digest: Digest
    start_digest: Digest  # of the weights that round 1 left from, which tell one federation from another
    sites: tuple[SiteResult, ...]  # the largest first
    round_scores: tuple[float, ...]  # the balanced accuracy of each round's soup, on validation
    finalists: tuple[Finalist, ...]
    validation_samples: NonNegativeInt
    # The rest is what the site that wrote this knows.
    dicom: bool = Field(default=False, exclude_if=not_)
    base_model: RepoId | None = None
    license: str | None = None
    known_licenses: tuple[str, ...] = ()
    base_terms: tuple[BaseTerms, ...] = ()
    versions: dict[str, str] = {}

    @property
    def chosen(self) -> Finalist:
        return next(each for each in self.finalists if each.chosen)

    def without_names(self) -> Self:
        sites = (site.model_copy(update={"name": f"site {number}"}) for number, site in enumerate(self.sites, 1))
        return self.model_copy(update={"sites": tuple(sites)})


def parse_joint(content: bytes) -> JointRecord:
    with parsing(JOINT_INDEX, content) as document:
        check_format(document, JOINT_INDEX, JOINT_FORMAT)
        return JointRecord.model_validate(document)


def dump(record: Record) -> bytes:
    return record.model_dump_json(indent=1).encode() + b"\n"
