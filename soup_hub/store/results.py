"""Measured figures, as cards, `soup.json` and `evaluate` report them. Rates run from 0 to 1."""

from collections.abc import Sequence
from operator import not_
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    Field,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    model_serializer,
    model_validator,
)

from soup_hub.options.frozen import Record
from soup_hub.options.shared import SelectBy, TaskName
from soup_hub.store.shown import Shown

Status = Literal["clean", "leaked", "unverified"]
Verdict = Literal["gain", "loss", "no demonstrated gain"]
ComparedName = Literal["best_single", "ensemble", "probe"]
Matrix = tuple[tuple[int, ...], ...]

OUT_OF_FOLD = "out-of-fold"  # the `split` of predictions that are pooled over folds
SPARSE = {"sparse": True}  # the `context` in which a dump holds `sparse_confusion` in place of `confusion`
COMPARED_NAMES: tuple[ComparedName, ...] = get_args(ComparedName)
COMPARISONS = (*COMPARED_NAMES, *(f"versus_{name}" for name in COMPARED_NAMES))  # fields of an `Evaluation`
_MATRIX = TypeAdapter(Matrix)


class Interval(Record):
    """A 95% confidence interval."""

    low: float
    high: float


Figure = Annotated[float | None, Field(exclude_if=lambda value: value is None)]  # that only some tasks have
Task = Annotated[TaskName, Field(exclude_if=lambda task: task == "classes")]


class Closeness(Record):
    """How near the answers come, where they are grades or measurements."""

    task: Task = "classes"
    kappa: Figure = None  # with quadratic weights
    within_one: Figure = None  # grade
    mae: Figure = None  # in grades, or in the measurement's units
    rmse: Figure = None
    r2: Figure = None
    bias: Figure = None  # the mean of the predictions less the labels
    median_mae: Figure = None  # of always guessing the scored samples' median


class ClassMetrics(Record):
    """None where a figure is undefined, as all are for a class with no samples in the split."""

    label: str
    samples: int
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    roc_auc: float | None = None
    average_precision: Figure = None  # this and the rest are a finding's
    intervals: dict[str, Interval] = Field(default={}, exclude_if=not_)
    masked: int = Field(default=0, exclude_if=not_)  # samples for which it is not known
    groups: int | None = Field(default=None, exclude_if=not_)  # the patients, or else the images, that have it


class Baseline(Record):
    """The figures of always giving the answer that is commonest among the scored samples."""

    label: str
    accuracy: float
    balanced_accuracy: float


class Metrics(Closeness):
    """A task leaves out, or has None for, the figures that are not its own. Findings' are means over them."""

    accuracy: float | None = None
    balanced_accuracy: float | None = None
    precision: float | None = None  # this and the next three: the mean over the classes that the split holds
    recall: float | None = None
    f1: float | None = None
    roc_auc: float | None = None
    average_precision: Figure = None
    loss: float | None = None
    calibration_error: float | None = None
    group_accuracy: float | None = None  # the mean over patients of each one's share of right images
    intervals: dict[str, Interval]  # by the names above; empty when there are too few groups
    classes: tuple[ClassMetrics, ...]
    sparse_confusion: tuple[dict[int, int], ...] = ()  # `confusion` without its zeros; either may be given
    extra: dict[str, float] = {}  # from --metric

    @property
    def exclusive(self) -> bool:
        """Whether each sample has just one class."""
        return bool(self.sparse_confusion)

    @property
    def confusion(self) -> Matrix:
        """[true][predicted] counts."""
        columns = range(len(self.sparse_confusion))
        return tuple(tuple(row.get(column, 0) for column in columns) for row in self.sparse_confusion)

    @property
    def baseline(self) -> Baseline:
        counts = {row.label: row.samples for row in self.classes if row.samples > 0} or {"": 1}
        label = max(counts, key=counts.__getitem__)
        return Baseline(label=label, accuracy=counts[label] / sum(counts.values()), balanced_accuracy=1 / len(counts))

    @property
    def never_found(self) -> tuple[ClassMetrics, ...]:
        """The classes of which no sample was given its own label."""
        return tuple(row for row in self.classes if row.recall == 0)

    @model_validator(mode="before")
    @classmethod
    def _from_dense(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or "confusion" not in fields or "sparse_confusion" in fields:
            return fields
        fields = dict(fields)
        matrix = _MATRIX.validate_python(fields.pop("confusion"))
        if any(len(row) != len(matrix) for row in matrix):
            raise ValueError("the confusion matrix is not square")
        rows = [{column: count for column, count in enumerate(row) if count} for row in matrix]
        return fields | {"sparse_confusion": rows}

    @model_validator(mode="after")
    def _square(self) -> Self:
        if not all(0 <= column < len(self.sparse_confusion) for row in self.sparse_confusion for column in row):
            raise ValueError("the confusion matrix is not square")
        return self

    @model_serializer(mode="wrap")
    def _to_dense(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> dict[str, Any]:
        fields = dump(self)
        if info.context == SPARSE:
            return fields
        return dict(("confusion", self.confusion) if item[0] == "sparse_confusion" else item for item in fields.items())


class Difference(Record):
    """A paired difference in `metric`. Too few groups give no interval and no verdict."""

    metric: SelectBy = "accuracy"
    value: float
    interval: Interval | None
    verdict: Verdict | None


class Threshold(Record):
    """`positive` where its probability is at least `value`, and elsewhere the likeliest of the other classes."""

    positive: str  # several classes that count as one are joined by |
    value: float = Field(ge=0, le=1)
    sensitivity: float = Field(gt=0, le=1)  # that it aims for
    positives: int  # the samples of that class that it was picked on
    groups: int | None = Field(default=None, exclude_if=lambda value: value is None)  # their patients, where known


class Limits(Record):
    """What held-out samples set for each output: a finding's threshold, or how far a measurement may be off."""

    values: tuple[Annotated[float, Field(ge=0)], ...] = Field(min_length=1)
    aim: float | None = Field(gt=0, le=1)  # a sensitivity or a coverage; None weighs sensitivity and specificity alike
    groups: tuple[int, ...]  # the patients that each rests on; for a threshold, those with the finding


Cutoff = Threshold | Limits


class HasCutoff:
    """For a record with a `threshold` and `limits`, of which a task uses one."""

    @property
    def cutoff(self) -> Cutoff | None:
        return vars(self)["threshold"] or vars(self)["limits"]


def cutoff_fields(cutoff: Cutoff | None) -> dict[str, Any]:
    return {"threshold": None, "limits": cutoff} if isinstance(cutoff, Limits) else {"threshold": cutoff}


def aimed_sensitivity(cutoff: Cutoff | None, task: TaskName) -> float | None:
    """The --sensitivity that it was picked with."""
    if isinstance(cutoff, Limits):
        return None if task == "regression" else cutoff.aim
    return cutoff.sensitivity if cutoff else None


def members_of(positive: str, label_names: Sequence[str]) -> list[int]:
    """The numbers of the classes that make up a finding. There are none unless the names hold them all."""
    names = [positive] if positive in label_names else positive.split("|")
    return [label_names.index(name) for name in names] if set(names) <= set(label_names) else []


class Finding(Record):
    """One class against the rest. None where a figure is undefined."""

    label: str
    samples: int  # that have it
    sensitivity: float | None = None
    specificity: float | None = None
    ppv: float | None = None  # this and the next two hold only at the scored samples' prevalence
    npv: float | None = None
    average_precision: float | None = None  # of the probabilities, whatever the decision
    intervals: dict[str, Interval]


class Decisions(Closeness):
    """The figures of one decision rule on some images, or on some patients."""

    samples: int
    classes: int  # that they hold
    right: int  # in every finding; for a measurement, within the prediction interval
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    roc_auc: float | None = None
    coverage: Figure = None  # of the prediction intervals
    intervals: dict[str, Interval]
    findings: tuple[Finding, ...] = ()  # the positive class, or else each class

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.findings and self.task != "regression":
            raise ValueError("its findings are missing")
        return self

    def confusion(self, positive: int) -> Matrix:
        """[true][predicted] counts, for two classes of which number `positive` is the finding."""
        with_it = self.findings[0].samples
        found = round((self.findings[0].sensitivity or 0) * with_it)
        cleared = self.right - found
        rows = (cleared, self.samples - with_it - cleared), (with_it - found, found)
        return rows if positive else tuple(row[::-1] for row in rows[::-1])


class Rules(Record):
    arg_max: Decisions
    at_threshold: Decisions | None = None


class Subgroup(Rules):
    column: str
    value: str
    groups: int | None


class Clinical(HasCutoff, Record):
    positive: str | None
    threshold: Threshold | None
    limits: Limits | None = Field(default=None, exclude_if=not_)
    by_fold: bool  # the threshold came from these samples, so each fold was decided by one from the other folds
    images: Rules
    patients: Rules | None  # each decided by the mean probabilities of their images
    mixed_patients: int  # left out of those for having several labels
    # They name sites, and may name patients. No dump holds them, so that no record can carry them to the Hub.
    subgroups: tuple[Subgroup, ...] = Field(default=(), exclude=True)


class SiteEffect(Record):
    """How well the site alone tells the class. No site is named."""

    column: str | None = Field(default=None, exclude=True)  # in no dump, so that no record can carry it to the Hub
    balanced_accuracy: float  # of naming, at each site, the class that is most over-represented there
    chance: float
    p: float  # of the chi-square test, in which a patient counts once for each of their classes

    @property
    def predicts_label(self) -> bool:
        return self.p < 0.01 and self.balanced_accuracy > self.chance + 0.05


class SiteFigures(Record):
    """For samples whose site predicts the label. No site is named."""

    sites: int
    alone: float  # the evaluation's `select_by`, of answering from each site's class shares among these samples
    roc_auc: float | None = None  # the model's, within sites; None if no site has two classes
    balanced_accuracy: float | None = None  # likewise, for a model of two classes
    intervals: dict[str, Interval]

    @property
    def shown_beyond(self) -> bool:
        """Whether the model is shown to tell the classes apart within sites."""
        return "roc_auc" in self.intervals and self.intervals["roc_auc"].low > 0.5


class Scope(Record):
    """What was scored, and how far the figures can be trusted."""

    split: str
    samples: int
    status: Status
    status_reason: str  # one sentence
    left_out: int  # seen in training or selection, or from such patients
    unlabelled: int
    group_column: str | None  # None: split by image, and each image counts as independent
    groups: int | None
    missing_classes: tuple[str, ...]
    used_for_selection: bool = False  # these samples chose the model, so the figures are optimistic


class Evaluation(Shown, Scope):
    """One model on one split; for a soup, beside its best single ingredient, its ensemble and the linear probe."""

    data_digest: str
    select_by: SelectBy = "accuracy"  # the metric of the headline and the differences
    model: Metrics
    best_single: Metrics | None = None
    ensemble: Metrics | None = None
    probe: Metrics | None = None
    versus_best_single: Difference | None = None
    versus_ensemble: Difference | None = None
    versus_probe: Difference | None = None
    clinical: Clinical | None = None  # of `model`
    site: SiteFigures | None = None  # of `model`, where the site predicts the label
