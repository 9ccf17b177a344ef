"""The options of `train` and `demo`."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from soup_hub.options.data import CutOptions
from soup_hub.options.hub import HubOptions
from soup_hub.options.keywords import Help
from soup_hub.options.recipes import DEFAULT_MODEL, RECIPES
from soup_hub.options.shared import (
    BY_TASK,
    Duration,
    Effort,
    Fit,
    ImageSize,
    ModelArguments,
    SelectBy,
    Several,
    Share,
    Source,
    Trackers,
    TrainingData,
)

_model = partial(Help, panel="Model")
_schedule, _augment = (partial(Help, panel=title) for title in ("Schedule", "Augmentation"))

BaseModels = Annotated[
    Several[Source] | None,
    Help("A timm name, or a snapshot to leave from, such as me/a@start. Of several, a trial picks one.", DEFAULT_MODEL),
]


def _recipe(option: str) -> str:
    return f"{RECIPES['default'][option]} in the default recipe"


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """How a model is trained. A study's plan takes these too."""

    recipe: Annotated[str, Help("Where unset options come from: default or paper.")] = "default"
    effort: Annotated[
        Effort | None,
        Help(
            "high goes on from a soup of three short legs, on larger images, in three to six times the time.", "normal"
        ),
    ] = None
    image_size: Annotated[
        ImageSize | None,
        Help(
            "The input's side in pixels, or its height x width. For volumes, the longest side in voxels.",
            "by the images and the model",
            metavar="N|HxW",
        ),
    ] = None
    fit: Annotated[
        Fit | None,
        Help(
            "How an image meets the input's shape: stretched, with a border, or cut to its centre.",
            "squash, or a snapshot's own",
        ),
    ] = None
    voxel_size: Annotated[PositiveFloat | None, Help("For volumes: a voxel's side, in mm.", "the scans' own")] = None
    batch_size: Annotated[PositiveInt | None, _schedule("Samples a step, in each process.", _recipe("batch_size"))] = (
        None
    )
    lr: Annotated[
        Several[PositiveFloat] | None,
        _schedule("The peak rate. Each is a leg.", default="by a trial on the model and the data"),
    ] = None
    min_lr: Annotated[NonNegativeFloat | None, _schedule("The rate at a cycle's end.", default="lr / 100")] = None
    layer_decay: Annotated[
        Annotated[float, Field(gt=0, le=1)] | None,
        _schedule("Each layer's rate, over that of the layer after it.", _recipe("layer_decay")),
    ] = None
    clip_gradients: Annotated[
        NonNegativeFloat | None, _schedule("The gradient's largest norm. 0: no limit.", _recipe("clip_gradients"))
    ] = None
    label_smoothing: Annotated[
        Annotated[float, Field(ge=0, lt=1)] | None,
        _schedule("The share of each target that is spread over the classes.", _recipe("label_smoothing")),
    ] = None
    weight_decay: Annotated[NonNegativeFloat | None, _schedule("AdamW's weight decay.", _recipe("weight_decay"))] = None
    warmup_epochs: Annotated[
        NonNegativeInt | None, _schedule("Epochs before the first cycle.", _recipe("warmup_epochs"))
    ] = None
    cycles: Annotated[PositiveInt | None, _schedule("Snapshots in each leg.", "until the soup stops improving")] = None
    cycle_epochs: Annotated[PositiveInt | None, _schedule("Epochs between snapshots.", _recipe("cycle_epochs"))] = None
    randaugment_ops: Annotated[
        NonNegativeInt | None, _augment("RandAugment's operations an image.", _recipe("randaugment_ops"))
    ] = None
    randaugment_magnitude: Annotated[
        Annotated[int, Field(ge=0, le=10)] | None, _augment("RandAugment's strength.", _recipe("randaugment_magnitude"))
    ] = None
    dihedral: Annotated[
        bool | None, _augment("Flips and right-angle rotations.", default="those that keep the label")
    ] = None
    warp: Annotated[
        Share | None,
        _augment("Strength of random tilts, zooms and shifts, where they keep the label.", _recipe("warp")),
    ] = None
    stain_jitter: Annotated[
        Share | None,
        _augment(
            "Strength of random changes of stain, and so of colour.", "0.15 for images in colour, if it keeps the label"
        ),
    ] = None
    probe: Annotated[
        bool | None,
        _model("Fit a linear probe, start the head from it, and keep it.", "for a new head on learned weights"),
    ] = None
    depth: Annotated[
        PositiveInt | Literal["full"] | None,
        _model("The blocks of a transformer that are kept.", "all, unless fewer are clearly better", metavar="N|full"),
    ] = None
    freeze_blocks: Annotated[
        NonNegativeInt | None, _model("The first blocks, which are not trained.", "a third of a transformer's")
    ] = None
    freeze_backbone: Annotated[bool, _model("Train the head alone.")] = False
    lora: Annotated[
        Annotated[int, Field(gt=0, le=1024)] | None,
        _model("Train a LoRA adapter of this rank, and the head. Snapshots hold only those.", metavar="RANK"),
    ] = None
    grad_checkpointing: Annotated[
        bool, _model("Compute each block's activations twice, to keep far fewer of them in memory.")
    ] = False
    pretrained: Annotated[bool, _model("Start from the model's published weights.")] = True
    model_args: Annotated[ModelArguments | None, _model("Arguments for timm's constructor.", metavar="KEY=VALUE")] = (
        None
    )
    encoder: Annotated[Source | None, _model("Start from an encoder's checkpoint or a pretraining run.")] = None
    select_by: Annotated[
        SelectBy | None,
        Help(
            "What @best goes by. Unless it is accuracy, the default recipe weighs all classes alike.",
            BY_TASK,
        ),
    ] = None
    precision: Annotated[
        Literal["bfloat16", "float32"] | None,
        Help("Of the training steps.", "what you set Accelerate to, or else bfloat16 if the hardware has it"),
    ] = None
    workers: Annotated[int | None, Help("Loader processes.", "0 on a CPU, else up to 8")] = None


@dataclass(frozen=True, kw_only=True)
class RunOptions(FitOptions):
    """Also those that a study sets itself."""

    seed: Annotated[Several[NonNegativeInt], _schedule("The training's seed. Each is a leg.")] = 0
    schedule: Annotated[Literal["cyclic", "constant", "step"], _schedule("The rate after warm-up.")] = "cyclic"
    gamma: Annotated[PositiveFloat, _schedule("The step schedule's factor after each snapshot.")] = 0.4
    independent: Annotated[bool, _schedule("Give each leg its own warm-up.")] = False
    time_limit: Annotated[
        Duration | None,
        _schedule("Train fewer cycles, so that the whole command ends within this time, such as 10m.", metavar="TIME"),
    ] = None
    log_with: Annotated[Trackers, Help("An Accelerate tracker, such as tensorboard.")] = ()


@dataclass(frozen=True)
class TrainOptions(HubOptions, CutOptions, RunOptions):
    """Fine-tune a timm model, with a snapshot at the end of each cycle."""

    model: BaseModels = None
    dataset: TrainingData = None
    output: Annotated[Source, Help("The run folder. The same command resumes the run that is there.")] = "run"
    _: KW_ONLY
    objective: Annotated[
        Literal["classification", "contrastive"], _model("contrastive: age-aware pretraining, without labels.")
    ] = "classification"
    age_column: Annotated[str, _model("Contrastive: the column of ages.")] = "age"
    sigma: Annotated[PositiveFloat, _model("Contrastive: the width of the kernel on age.")] = 5.0
    temperature: Annotated[PositiveFloat, _model("Contrastive: divides the cosine similarities.")] = 0.1


@dataclass(frozen=True)
class DemoOptions:
    """Train, brew and reload a small soup on handwritten digits. Needs no account."""

    output: Annotated[Source, Help("The folder for the data, the run and the soup.")] = "demo"
