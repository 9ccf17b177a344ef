"""`run.json`. It is pushed, so it holds no path, file name or patient id."""

from collections.abc import Sequence
from importlib.metadata import version
from operator import not_
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from soup_hub.errors import SoupError
from soup_hub.options.data import Roles, SplitSpec
from soup_hub.options.frozen import Record
from soup_hub.options.shared import Effort, Fit, ImageSize, SelectBy
from soup_hub.store.results import SiteEffect
from soup_hub.store.shown import Shown

FORMAT_VERSION = 3  # of run.json and soup.json; each earlier one has a migration

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
RepoId = Annotated[str, Field(pattern=r"^(\w[\w.-]*/)?\w[\w.-]*$")]
Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
Flip = Literal["left-right", "up-down", "diagonal"]  # the last makes quarter turns out of the others
Move = Literal[Flip, "shift", "zoom", "stain"]  # what could change a label
MOVES: dict[Move, str] = {
    "left-right": "left-right flips",
    "up-down": "up-down flips",
    "diagonal": "quarter turns",
    "shift": "shifts and tilts",
    "zoom": "zooms",
    "stain": "changes of colour",
}
PROBE = "probe"  # the snapshot that is the base model under a linear probe


def cycle_name(cycle: int) -> str:
    return f"cycle-{cycle:03d}"


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("soup_hub", "timm", "torch", "accelerate")}


class Augmentation(Record):
    """What is done to training images. Volumes have their own fixed set."""

    operations: NonNegativeInt = 2  # RandAugment's N
    magnitude: int = Field(default=9, ge=0, le=10)  # RandAugment's M
    dihedral: bool = False  # flips and right-angle rotations
    mirror: bool = False  # the one flip of volumes, from left to right
    left_out: tuple[Move, ...] = ()  # of the flips, the warp and the stain jitter, since they may change the label
    stain_jitter: float = Field(default=0.0, ge=0, le=1)
    tones: bool = Field(default=False, exclude_if=not_)  # changes of shade, which grey images get in place of stains
    warp: float = Field(default=0.0, ge=0, le=1)  # tilts, zooms and shifts
    close_ups: bool = Field(default=False, exclude_if=not_)  # a part shows the class, so views may lose the rest


SnapshotName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.+-]*$")]  # a folder and a tag


class DataRecord(Record):
    hub_id: RepoId | None  # None for local data
    config_name: str | None
    group_column: str | None  # None: split by image
    roles: Roles = Roles()
    groups_declined: bool = False  # split by image because the user said so, not for want of a column
    groups_apart: bool = False  # no group of the train split is in another split
    split: SplitSpec
    train_is_all_seen: bool = False  # ancestors and ingredients saw nothing but this train split, and validation
    sizes: dict[str, int]  # by split
    digests: dict[str, Digest]  # by split, over the samples' content and labels
    reads_short_splits: bool = Field(default=True, exclude_if=bool)  # `imagesTr` and `tst` were known as splits


class Cut(Record):
    """The first blocks of a transformer, as a model of their own."""

    depth: PositiveInt
    mean_of_patches: bool = False  # in place of the class token


class TrainSettings(Record):
    image_size: ImageSize | None
    fit: Fit = "crop"
    voxel_size: PositiveFloat | None = None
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
    select_by: SelectBy = "accuracy"
    balanced: bool = False  # the loss is logit-adjusted, so the model takes all classes for equally common
    probe: bool = False  # the head starts from a linear probe, which the run keeps
    cached_features: bool = False  # a frozen backbone sees each sample once, and nothing is augmented
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    layer_decay: float = Field(default=1.0, gt=0, le=1)  # a layer's rate, over that of the layer after it
    clip_gradients: float = Field(default=0.0, ge=0)  # the gradient's largest norm; 0 for no limit
    warmup_may_end: bool = False  # before `warmup_epochs`, in stored runs; a start's `epoch` says when it did
    effort: Effort = Field(default="normal", exclude_if=lambda effort: effort == "normal")
    cycles_may_end: bool = Field(default=False, exclude_if=not_)  # `cycles` is a limit, and is lowered when they do
    cut: Cut | None = Field(default=None, exclude_if=not_)  # None: the model as it was published
    freeze_blocks: NonNegativeInt = Field(default=0, exclude_if=not_)  # the first ones, with the stem
    adapted_statistics: bool = Field(
        default=False, exclude_if=not_
    )  # training leaves from a second probe, under the data's BatchNorm statistics
    centred: bool = Field(default=False, exclude_if=not_)  # the loss sees the outputs less a centre, plus a level
    fixed_statistics: bool = Field(default=False, exclude_if=not_)  # BatchNorm keeps the base model's
    head_rate: PositiveFloat | None = Field(default=None, exclude_if=not_)  # an anchored head's own peak rate
    lora: NonNegativeInt = Field(default=0, le=1024, exclude_if=not_)  # the adapter's rank; 0: the weights are trained
    fixed_a: bool = Field(default=False, exclude_if=not_)  # of the adapter, only B is trained
    grad_checkpointing: bool = Field(default=False, exclude_if=not_)
    mixed_precision: str  # by Accelerate's names
    # From Accelerate
    gradient_accumulation: PositiveInt
    processes: PositiveInt


class OwnLoop(Record):
    """All that is known of a training that the user's own code carried out."""

    objective: Literal["recorded"]
    select_by: SelectBy


class Snapshot(Record):
    name: SnapshotName
    leg: str  # "" in a run of one leg, and for the start that legs share
    cycle: NonNegativeInt  # 0 is a start or the probe, which are no ingredients
    digest: Digest  # SHA-256 of model.safetensors
    epoch: NonNegativeInt  # epochs trained, warm-up included
    rate: float | None  # of the last step
    train_loss: float | None
    accuracy: float | None  # on validation; None for contrastive pretraining
    loss: float | None  # the plain mean, whatever the run selects by
    score: float | None = None  # the run's `select_by`, on validation

    @property
    def is_start(self) -> bool:
        return self.cycle == 0 and self.name != PROBE

    @property
    def is_usable(self) -> bool:
        """Whether it has learned anything: a start without a warm-up may have a random head."""
        return self.name == PROBE or self.epoch > 0

    @property
    def rank_key(self) -> tuple[float, float]:
        """What `@best` maximises: the validation score, then the lower loss."""
        return self.score or 0, -(self.loss or 0)


def ingredients_of(snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """Those that end a cycle. A time limit may have left only the probe or the start, and the later one then serves."""
    return [each for each in snapshots if each.cycle] or [each for each in snapshots if each.is_usable][-1:]


class ModelTrial(Record):
    """One of several base models that were offered. The scores are on validation."""

    architecture: str
    base_model: RepoId | None  # None for a random or a local start
    select_by: SelectBy
    probe: float | None
    trained: float | None  # after a short training; None if there was none, or it diverged
    chosen: bool = False


LINK = r"https://[A-Za-z0-9_./%#?=&~+-]+"


class BaseTerms(Record):
    """Those of a model from elsewhere that the weights descend from."""

    repo: RepoId | None = None  # None for local weights
    license: str | None = None  # None: not known
    link: str | None = Field(default=None, pattern=f"^{LINK}$")  # to the licence's text
    gated: bool | None = None  # None: the Hub was not asked


class RunRecord(Shown, Record):
    format_version: int = FORMAT_VERSION
    id: str  # tells this run's repo from another's
    architecture: str
    base_model: RepoId | None  # None for a random or a local start
    base_digest: Digest | None  # of the weights, when the run left from a snapshot, a checkpoint or an encoder
    license: str | None
    license_given: bool = False  # by the user, not inherited
    doubtful_license: str | None = Field(default=None, exclude=True)  # once stated, but perhaps wrongly inherited
    known_licenses: tuple[str, ...]  # of the models and data that it was made from
    base_terms: tuple[BaseTerms, ...] = ()
    history_complete: bool  # False if an ancestor has no training record
    data: DataRecord
    site: SiteEffect | None = None  # where the site predicts the label
    model_trials: tuple[ModelTrial, ...] = Field(default=(), exclude_if=not_)  # if there was a choice
    settings: TrainSettings | OwnLoop = Field(discriminator="objective")
    snapshots: tuple[Snapshot, ...]  # in the order of writing, starts included
    versions: dict[str, str]

    @property
    def training(self) -> TrainSettings:
        """The settings of a run that soup_hub trained."""
        if isinstance(self.settings, OwnLoop):
            raise SoupError(
                "That run was recorded from your own loop, so only a Recorder can add to it. Choose another --output."
            )
        return self.settings

    @property
    def rank(self) -> int:
        """Of its adapter; 0 if its snapshots are whole models."""
        return self.settings.lora if isinstance(self.settings, TrainSettings) else 0
