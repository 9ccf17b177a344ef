"""`soup.json`. It is pushed, so it holds no path, file name or patient id."""

from operator import not_
from typing import Annotated, Literal

from pydantic import Field

from soup_hub.options.frozen import Record
from soup_hub.options.shared import BatchNorm, LoraAlpha, SelectBy
from soup_hub.store.results import ComparedName, Evaluation, HasCutoff, Limits, Status, Threshold
from soup_hub.store.runs import FORMAT_VERSION, PROBE, BaseTerms, Commit, DataRecord, Digest, ModelTrial, RepoId
from soup_hub.store.shown import Shown

Final = Literal["retrain", "average", "fold"]  # one more run, the mean of the folds' soups, or one of those
Temperature = Annotated[float, Field(ge=0.01, le=100)]


class Candidate(Record):
    """A model that a brew looked at. Local ones are named by their SOURCE's position, as in `local-1/cycle-003`."""

    name: str
    repo: RepoId | None = None
    commit: Commit | None = None
    digest: Digest | None = None
    label_names: tuple[str, ...] | None = None  # only where the order differs from the soup's
    rejection: str | None = None
    accuracy: float | None = None  # on validation
    loss: float | None = None  # the plain mean, whatever the soup is selected by
    score: float | None = None  # the soup's `select_by`, which it is ranked by
    diversity: float | None = None
    accuracy_rank: int | None = None
    score_rank: int | None = None
    diversity_rank: int | None = None
    front: int | None = None
    rank: int | None = None
    position: int | None = None  # in the order of summing; None unless it is in the soup
    coefficient: float | None = None
    tensor_coefficients: dict[str, float] = {}  # overrides of `coefficient`
    refreshed: bool = False  # as the best single or in the ensemble, it has refreshed BatchNorm statistics


class Trial(Record):
    """A blend that was really scored on validation."""

    size: int
    batchnorm: Literal["average", "refresh"]
    accuracy: float
    loss: float
    score: float  # as a candidate's


class BrewSettings(Record):
    method: str
    top: str | None
    select_by: SelectBy = "accuracy"
    ranking: Literal["nds", "rank-sum"]
    batchnorm: BatchNorm
    split: str
    tau: float | None = Field(ge=0, le=1)
    calibrate: bool = False
    ensemble: bool = Field(default=True, exclude_if=bool)  # whether it is scored
    ema: bool
    lora_alpha: LoraAlpha | None = Field(default=None, exclude_if=not_)
    adapter_only: bool = Field(default=False, exclude_if=not_)
    mixed_precision: str


class Prevalence(Record):
    """How common the probabilities take each class to be: all alike, as in the training data, or not known."""

    assumed: Literal["equal", "training", "unknown"] = "unknown"
    shares: tuple[float, ...] = ()  # of the training data, by class, where it was at hand


class Cost(Record):
    """Measured forward time in float32, for one pass and for as many as the soup has ingredients."""

    parameters: int
    soup_ms_per_sample: float
    ensemble_ms_per_sample: float
    device: str


class Fold(Record):
    """One fold's soup, on the samples that it held out. Scores are the soup's `select_by`; None where undefined."""

    digest: Digest  # of its soup's weights
    ingredients: int  # 0 where the probe won
    samples: int
    groups: int | None
    classes: int  # that those samples hold
    accuracy: float | None
    score: float | None
    best_single: float | None
    probe: float | None
    site: str | None = Field(default=None, exclude=True)  # in no dump, so that no record can carry it to the Hub


class ThresholdCheck(Record):
    """The folds' threshold, tried with the final model on the folds' samples. It has learned those."""

    value: float  # the soup's own is lower if this one missed the aim
    sensitivity: float


class Folds(Record):
    """How a soup came out of a cross-validation. Its `evaluation` is then of the folds' soups, pooled."""

    by_site: bool
    folds: tuple[Fold, ...] = Field(min_length=2)
    final: Final
    collapsed: tuple[Final, ...]  # the ways that were tried before it
    untrained: int  # samples of the folds that none of its ingredients was trained on
    test: Evaluation | None  # of its own weights, on samples that were in no fold
    threshold_check: ThresholdCheck | None = None  # None without a threshold
    cut_short: bool = Field(default=False, exclude_if=not_)  # a time limit ended the run behind these weights


class SoupRecord(HasCutoff, Shown, Record):
    format_version: int = FORMAT_VERSION
    architecture: str
    base_models: tuple[RepoId, ...] = ()  # what the chosen ingredients' runs left from, where that is on the Hub
    adapter_base: RepoId | None = Field(default=None, exclude_if=not_)  # of its ingredients, if it is published
    digest: Digest  # SHA-256 of the weights file
    config_digest: Digest | None = None  # of config.json
    statistics_digest: Digest | None = None  # of batchnorm.safetensors, if a candidate is refreshed
    license: str | None
    license_given: bool = False
    doubtful_license: str | None = Field(default=None, exclude=True)  # as a run's
    known_licenses: tuple[str, ...]
    base_terms: tuple[BaseTerms, ...] = ()
    # What has joined since `license` was given to an earlier soup; and the settings that the user has dropped.
    unvouched: tuple[BaseTerms, ...] = Field(default=(), exclude_if=not_)
    forgotten: tuple[str, ...] = Field(default=(), exclude_if=not_)
    history_complete: bool  # False if an ingredient has no training record
    data: DataRecord
    data_versions: tuple[Digest, ...] = ()  # of the whole data, and of the earlier data that it was found to continue
    model_trials: tuple[ModelTrial, ...] = Field(default=(), exclude_if=not_)  # of its run; the mean of the folds'
    settings: BrewSettings
    method_title: str
    method_reference: str
    candidates: tuple[Candidate, ...]  # by rank, then the rejected
    start: Candidate | None  # if the recipe draws on the shared start
    probe: Candidate | None = None  # the best linear probe of the ingredients' runs; it has a position if it won
    soup_score: float | None = None  # on validation, of the fine-tuned model that the probe was set against
    prevalence: Prevalence = Prevalence()
    temperature: Temperature = 1.0  # the head's tensors were divided by it, after averaging
    rival_temperatures: dict[ComparedName, Temperature] = {}  # each one's own, by the same rule
    threshold: Threshold | None = None  # on the shipped model's probabilities; None: the arg max decides
    limits: Limits | None = Field(default=None, exclude_if=not_)  # for several findings, or a measurement
    best_single: str  # a candidate's name; empty after a cross-validation, where each fold has its own
    batchnorm: Literal["average", "refresh", "none"]  # what was shipped; "none" if the model has no BatchNorm
    trials: tuple[Trial, ...]
    ensemble_by_size: tuple[float, ...]  # validation score of the ensemble of the top 1, 2, ... candidates
    validation_samples: int
    validation_status: Status
    evaluation: Evaluation  # on test, or on validation if the data has no labelled test split
    cross_validation: Folds | None = Field(default=None, exclude_if=lambda value: value is None)
    cost: Cost
    figures: tuple[str, ...] = ()  # file names beside the card
    versions: dict[str, str]
    # Where a stored soup falls short of a new one. Only a migration sets these.
    earlier_intervals: bool = Field(default=False, exclude_if=not_)  # all, and the verdict, are of another method
    narrow_differences: bool = Field(default=False, exclude_if=not_)  # so are those of differences, PPV and NPV
    only_soup_refreshed: bool = Field(default=False, exclude_if=not_)  # not what it is compared with
    has_caveats: bool = Field(default=True, exclude_if=bool)  # else its card has none, and its threshold no check

    @property
    def chosen(self) -> tuple[Candidate, ...]:
        return tuple(item for item in (*self.candidates, self.probe) if item and item.position is not None)

    @property
    def probe_won(self) -> bool:
        return self.probe is not None and self.probe.position is not None

    @property
    def is_probe(self) -> bool:
        """Whether it is a linear probe alone: the probe won, or its run had nothing else."""
        return self.probe_won or all(item.name.endswith((f"/{PROBE}", f"@{PROBE}")) for item in self.chosen)
