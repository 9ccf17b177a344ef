"""`run.json` and `soup.json`. Both are pushed, so neither holds a path, a file name or a patient id."""

import json
from typing import Annotated, Literal, TypeVar

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from soup_hub.data.specs import Augmentation, SplitSpec
from soup_hub.errors import SoupError, describe_invalid
from soup_hub.models.config import FORMAT_VERSION, check_format
from soup_hub.record import Record
from soup_hub.store.results import Evaluation

RUN_INDEX = "run.json"
SOUP_INDEX = "soup.json"
CARD = "README.md"
LOGITS = "logits.safetensors"  # float32 validation logits, keyed by snapshot name
SAMPLES = "samples.safetensors"  # sample hashes; pushed to a public repo only on request
GROUPS = "groups.safetensors"  # hashed patient ids; never pushed

# The Hub tags by which discovery knows our repos.
RUN_TAG = "soup-hub-run"
SOUP_TAG = "soup-hub-soup"
ARCHITECTURE_TAG = "soup-hub-arch-{}"

# How a card names its own model while it is a folder. A push puts the repo's name in these places.
LOCAL_MODEL = '"local-dir:."'
LOCAL_COMMANDS = ("soup-hub brew .", "soup-hub verify .")
SOME_REPO = "OWNER/REPO"

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
SnapshotName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.+-]*$")]  # a folder and a tag
RepoId = Annotated[str, Field(pattern=r"^(\w[\w.-]*/)?\w[\w.-]*$")]
Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]


class DataRecord(Record):
    hub_id: RepoId | None  # None for local data
    config_name: str | None
    group_column: str | None  # None: split by image
    groups_declined: bool = False  # split by image because the user said so, not for want of a column
    groups_apart: bool = False  # no group of the train split is in another split
    split: SplitSpec
    train_is_all_seen: bool = False  # ancestors and ingredients saw nothing but this train split, and validation
    sizes: dict[str, int]  # by split
    digests: dict[str, Digest]  # by split, over the samples' content and labels


class TrainSettings(Record):
    image_size: PositiveInt | None
    batch_size: PositiveInt
    lr: tuple[PositiveFloat, ...] = Field(min_length=1)
    min_lr: float | None = Field(ge=0)  # None: a hundredth of each leg's rate
    weight_decay: float = Field(ge=0)
    seed: tuple[NonNegativeInt, ...] = Field(min_length=1)
    warmup_epochs: NonNegativeInt
    cycles: PositiveInt
    cycle_epochs: PositiveInt
    schedule: Literal["cyclic", "constant", "step"]
    gamma: float = Field(gt=0, le=1)
    augmentation: Augmentation
    freeze_backbone: bool
    pretrained: bool
    independent: bool
    objective: Literal["classification", "contrastive"]
    age_column: str | None
    sigma: PositiveFloat
    temperature: PositiveFloat
    # From Accelerate
    mixed_precision: str
    gradient_accumulation: PositiveInt
    processes: PositiveInt


class Snapshot(Record):
    name: SnapshotName
    leg: str  # "" in a run of one leg, and for the start that legs share
    cycle: NonNegativeInt  # 0 is a start, which is no ingredient
    digest: Digest  # SHA-256 of model.safetensors
    epoch: NonNegativeInt  # epochs trained, warm-up included
    rate: float | None  # of the last step
    train_loss: float | None
    accuracy: float | None  # on validation; None for contrastive pretraining
    loss: float | None

    @property
    def merit(self) -> tuple[float, float]:
        """What `@best` maximises: validation accuracy, then the lower loss."""
        return self.accuracy or 0, -(self.loss or 0)


class RunRecord(Record):
    format_version: int = FORMAT_VERSION
    id: str  # tells this run's repo from another's
    architecture: str
    base_model: RepoId | None  # None for a random or a local start
    base_digest: Digest | None  # of the weights, when the run left from a snapshot, a checkpoint or an encoder
    license: str | None
    known_licenses: tuple[str, ...]  # of the base, the data and the run
    history_complete: bool  # False if an ancestor has no training record
    data: DataRecord
    settings: TrainSettings
    snapshots: tuple[Snapshot, ...]  # in the order of writing, starts included
    versions: dict[str, str]


class Candidate(Record):
    """A model that a brew looked at. Local ones are named by their SOURCE's position, as in `local-1/cycle-003`."""

    name: str
    repo: RepoId | None = None
    commit: Commit | None = None
    digest: Digest | None = None
    label_names: tuple[str, ...] | None = None  # only where the order differs from the soup's
    rejection: str | None = None
    accuracy: float | None = None  # on validation
    loss: float | None = None
    diversity: float | None = None
    accuracy_rank: int | None = None
    diversity_rank: int | None = None
    front: int | None = None
    rank: int | None = None
    position: int | None = None  # in the order of summing; None unless it is in the soup
    coefficient: float | None = None
    tensor_coefficients: dict[str, float] = {}  # overrides of `coefficient`


class Trial(Record):
    """A blend that was really scored on validation."""

    size: int
    batchnorm: Literal["average", "refresh"]
    accuracy: float
    loss: float


class BrewSettings(Record):
    method: str
    top: str | None
    ranking: Literal["nds", "rank-sum"]
    batchnorm: Literal["auto", "average", "refresh"]
    split: str
    tau: float | None = Field(ge=0, le=1)
    ema: bool
    mixed_precision: str


class Cost(Record):
    """Measured forward time in float32, for the soup and for running each chosen ingredient."""

    parameters: int
    soup_ms_per_sample: float
    ensemble_ms_per_sample: float
    device: str


class SoupRecord(Record):
    format_version: int = FORMAT_VERSION
    architecture: str
    digest: Digest  # SHA-256 of model.safetensors
    config_digest: Digest | None = None  # of config.json
    license: str | None
    known_licenses: tuple[str, ...]
    history_complete: bool  # False if an ingredient has no training record
    data: DataRecord
    settings: BrewSettings
    method_title: str
    method_reference: str
    candidates: tuple[Candidate, ...]  # by rank, then the rejected
    start: Candidate | None  # if the recipe draws on the shared start
    best_single: str  # a candidate's name
    batchnorm: Literal["average", "refresh", "none"]  # what was shipped; "none" if the model has no BatchNorm
    trials: tuple[Trial, ...]
    ensemble_by_size: tuple[float, ...]  # validation accuracy of the ensemble of the top 1, 2, ... candidates
    validation_samples: int
    validation_status: Literal["clean", "leaked", "unverified"]
    evaluation: Evaluation  # on test, or on validation if the data has no labelled test split
    cost: Cost
    figures: tuple[str, ...] = ()  # file names beside the card
    versions: dict[str, str]

    @property
    def chosen(self) -> tuple[Candidate, ...]:
        return tuple(candidate for candidate in self.candidates if candidate.position is not None)


Index = TypeVar("Index", RunRecord, SoupRecord)


def parse_record(kind: type[Index], content: bytes) -> Index:
    name = RUN_INDEX if kind is RunRecord else SOUP_INDEX
    try:
        document = json.loads(content)
        check_format(document, name)
        return kind.model_validate(document)
    except ValidationError as error:
        raise SoupError(f"{name} is malformed: {describe_invalid(error)}") from error
    except (ValueError, AttributeError) as error:
        raise SoupError(f"{name} is malformed: {error}") from error


def dump_record(record: RunRecord | SoupRecord) -> bytes:
    return record.model_dump_json(indent=1).encode() + b"\n"
