# Written by `make generated` from soup_hub/options. Edit those, not this file.
"""Model soups for timm and the Hugging Face Hub."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from os import PathLike
from typing import Any, Literal

from torch.nn.modules.module import Module

from soup_hub.brewing.writing import Soup
from soup_hub.commands.cross_validate import CrossValidation
from soup_hub.commands.demo import Demo
from soup_hub.commands.export import Export
from soup_hub.commands.federate import Federation
from soup_hub.commands.inspect import Inspection
from soup_hub.commands.predict import Predictions
from soup_hub.commands.verify import Verification
from soup_hub.errors import SoupError
from soup_hub.integrations.datasets import Splits
from soup_hub.integrations.recorder import Recorder
from soup_hub.integrations.scheduler import CyclicalLR
from soup_hub.options.shared import Array, PillowImage, TorchModule, Tracker
from soup_hub.report.comparison import Comparison
from soup_hub.store.results import Evaluation
from soup_hub.studies.basin import Basin
from soup_hub.studies.ensemble import EnsembleCurves
from soup_hub.studies.study import Study
from soup_hub.training.running import Run

__all__ = [
    "CyclicalLR",
    "Recorder",
    "SoupError",
    "basin",
    "brew",
    "compare",
    "cross_validate",
    "demo",
    "ensemble",
    "evaluate",
    "export",
    "federate",
    "inspect",
    "load",
    "predict",
    "push",
    "split",
    "study",
    "train",
    "verify",
]

def basin(
    a: str | PathLike[str] | TorchModule | Mapping[str, Any],
    b: str | PathLike[str] | TorchModule | Mapping[str, Any],
    dataset: Any,
    output: str | PathLike[str],
    *,
    task: Literal["classes", "multi-label", "regression", "ordinal"] | None = None,
    window: str | Iterable[str] = (),
    model: str | PathLike[str] | None = None,
    labels: str | PathLike[str] | Iterable[str | int] | None = None,
    image_size: int | tuple[int, int] | str | None = None,
    fit: Literal["squash", "pad", "crop"] | None = None,
    mean: float | Iterable[float] | None = None,
    std: float | Iterable[float] | None = None,
    preprocessing: Literal["base"] | None = None,
    model_args: Mapping[str, Any] | None = None,
    ema: bool = False,
    lora_alpha: float | None = None,
    image_column: str | None = None,
    label_column: str | Iterable[str] | None = None,
    grades: str | int | Iterable[str | int] | None = None,
    blank: Literal["mask", "negative"] | None = None,
    group_column: str = "auto",
    group_pattern: str | None = None,
    split_column: str | None = None,
    split_map: Mapping[str, str] | None = None,
    dataset_config: str | None = None,
    split_seed: int | None = None,
    split_from: str | PathLike[str] | None = None,
    points: int | None = None,
    beyond: float = 0.0,
    tau: float | None = None,
    batchnorm: Literal["auto", "average", "refresh"] = "auto",
    select_by: Literal["balanced-accuracy", "accuracy", "roc-auc", "f1", "kappa", "mae"] = "balanced-accuracy",
    noise: float = 1.0,
    draws: int = 3,
    seed: int = 0,
    split: str = "validation",
    keep_leaked: bool = False,
) -> Basin:
    """Score the line between two models, and say whether they share a basin.

    Returns the scores of g a + (1 - g) b, and the verdict.

    Args:
        a: A model folder, checkpoint or repo. It is at g = 1.
        b: Another of the same architecture, at g = 0.
        dataset: A folder, a table, Parquet or a Hub data set. In Python, also a DataFrame or a `datasets` object.
        output: The report's folder. This command's earlier report there is replaced.
        task: What is predicted. Default: as the model was trained, or found from the data.
        window: For CT: lung, mediastinum, soft-tissue, liver, brain, subdural, bone, or CENTRE,WIDTH. Three make three
            channels. Repeatable.
        model: The checkpoints' timm name, a model whose config they share, or an adapter's base model.
        labels: A text file with one class name a line, in the head's order. In Python, also a list.
        image_size: The image size that the checkpoints were trained at.
        fit: How their images were brought to that size. Default: squash.
        mean: What the checkpoints' training subtracted from pixels of 0 to 1. Repeatable.
        std: What their training then divided pixels by. Repeatable.
        preprocessing: base: what is neither stored nor given is the base model's size, crop and normalisation.
        model_args: Arguments for timm's constructor.
        ema: Take checkpoints' averaged (EMA or SWA) weights, not the raw ones.
        lora_alpha: The lora_alpha of unmerged peft state dicts. Default: from the adapter_config.json beside them.
        image_column: The column of images or file names. Default: as the model was trained, or found from the data.
        label_column: The column, or folder level, of labels. Or each finding's column of 0 and 1. Repeatable. Default:
            as the model was trained, or found from the data.
        grades: The grades in order, from the lowest. Repeatable. Default: by their numbers.
        blank: What a blank cell says of a finding: nothing, or that it is absent.
        group_column: The column, or folder level, of patients, who stay in one split. none: split by image.
        group_pattern: Take the patient from the file name: the first group, or the whole match.
        split_column: The column of the data's own splits. none: cut anew. Default: as the model was trained, or found
            from the data.
        split_map: The role of a split with another name, as in CRC_VAL=test.
        dataset_config: The Hub data set's configuration, or a subfolder.
        split_seed: The seed for cutting missing splits. Default: as the models were trained, or 0.
        split_from: Keep this run's or soup's split, and place only the new samples.
        points: Even points, ends included. Default: 0, 1/4, 1/3, 1/2, 2/3, 3/4 and 1.
        beyond: Go this far past each end, as a share of the line.
        tau: The largest rise in error rate halfway between two models of one basin. Default: 0.02, or two standard
            errors.
        batchnorm: A blend's BatchNorm statistics. auto lets validation decide.
        select_by: The metric that chooses and judges. Under all but accuracy, each class weighs the same.
        noise: The noise's length, over the distance from A to B.
        draws: Noisy copies of each end.
        seed: The seed of the noise.
        split: The split to score, or all.
        keep_leaked: Also score samples that a model has seen, and mark the figures leaked.
    """

def brew(
    sources: str
    | PathLike[str]
    | TorchModule
    | Mapping[str, Any]
    | Iterable[str | PathLike[str] | TorchModule | Mapping[str, Any]] = (),
    dataset: Any = None,
    output: str | PathLike[str] = "soup",
    *,
    task: Literal["classes", "multi-label", "regression", "ordinal"] | None = None,
    window: str | Iterable[str] = (),
    model: str | PathLike[str] | None = None,
    labels: str | PathLike[str] | Iterable[str | int] | None = None,
    image_size: int | tuple[int, int] | str | None = None,
    fit: Literal["squash", "pad", "crop"] | None = None,
    mean: float | Iterable[float] | None = None,
    std: float | Iterable[float] | None = None,
    preprocessing: Literal["base"] | None = None,
    model_args: Mapping[str, Any] | None = None,
    ema: bool = False,
    lora_alpha: float | None = None,
    image_column: str | None = None,
    label_column: str | Iterable[str] | None = None,
    grades: str | int | Iterable[str | int] | None = None,
    blank: Literal["mask", "negative"] | None = None,
    group_column: str = "auto",
    group_pattern: str | None = None,
    split_column: str | None = None,
    split_map: Mapping[str, str] | None = None,
    dataset_config: str | None = None,
    split_seed: int | None = None,
    split_from: str | PathLike[str] | None = None,
    method: str = "ddwa",
    top: int | str | None = None,
    ranking: Literal["nds", "rank-sum"] = "nds",
    batchnorm: Literal["auto", "average", "refresh"] = "auto",
    tau: float | None = None,
    calibrate: bool = True,
    ensemble: bool = False,
    positive: str | Iterable[str] | None = None,
    sensitivity: float | None = None,
    subgroup: str | Iterable[str] = (),
    mistakes: str | PathLike[str] | None = None,
    public: bool = False,
    share_hashes: bool = False,
    push_to_hub: str | None = None,
    license: str | None = None,
    forget: Literal["license", "positive", "sensitivity", "data"]
    | Iterable[Literal["license", "positive", "sensitivity", "data"]] = (),
    select_by: Literal["balanced-accuracy", "accuracy", "roc-auc", "f1", "kappa", "mae"] | None = None,
    adapter_only: bool = False,
    author: str | Iterable[str] = (),
    collection: str | Iterable[str] = (),
    architecture: str | None = None,
    dry_run: bool = False,
    split: str = "validation",
    unseen: bool = False,
    keep_leaked: bool = False,
    metric: str | Iterable[str] = (),
) -> Soup:
    """Average accurate and diverse snapshots into one timm model with a card.

    Returns the soup's folder and record, and the ranking.

    Args:
        sources: Run or model folders, checkpoints, or owner/repo[@revision]. The first sets the basin. Repeatable.
        dataset: A folder, a table, Parquet or a Hub data set. In Python, also a DataFrame or a `datasets` object.
        output: The soup's folder. An earlier soup there is replaced.
        task: What is predicted. Default: as the model was trained, or found from the data.
        window: For CT: lung, mediastinum, soft-tissue, liver, brain, subdural, bone, or CENTRE,WIDTH. Three make three
            channels. Repeatable.
        model: The checkpoints' timm name, a model whose config they share, or an adapter's base model.
        labels: A text file with one class name a line, in the head's order. In Python, also a list.
        image_size: The image size that the checkpoints were trained at.
        fit: How their images were brought to that size. Default: squash.
        mean: What the checkpoints' training subtracted from pixels of 0 to 1. Repeatable.
        std: What their training then divided pixels by. Repeatable.
        preprocessing: base: what is neither stored nor given is the base model's size, crop and normalisation.
        model_args: Arguments for timm's constructor.
        ema: Take checkpoints' averaged (EMA or SWA) weights, not the raw ones.
        lora_alpha: The lora_alpha of unmerged peft state dicts. Default: from the adapter_config.json beside them.
        image_column: The column of images or file names. Default: as the model was trained, or found from the data.
        label_column: The column, or folder level, of labels. Or each finding's column of 0 and 1. Repeatable. Default:
            as the model was trained, or found from the data.
        grades: The grades in order, from the lowest. Repeatable. Default: by their numbers.
        blank: What a blank cell says of a finding: nothing, or that it is absent.
        group_column: The column, or folder level, of patients, who stay in one split. none: split by image.
        group_pattern: Take the patient from the file name: the first group, or the whole match.
        split_column: The column of the data's own splits. none: cut anew. Default: as the model was trained, or found
            from the data.
        split_map: The role of a split with another name, as in CRC_VAL=test.
        dataset_config: The Hub data set's configuration, or a subfolder.
        split_seed: The seed for cutting missing splits. Default: as the models were trained, or 0.
        split_from: Keep this run's or soup's split, and place only the new samples.
        method: ddwa, uniform, greedy, hierarchical, learned or model-stock.
        top: Use this many, or this share. Default: chosen on validation.
        ranking: Pareto fronts first, or the rank sum alone.
        batchnorm: A blend's BatchNorm statistics. auto lets validation decide.
        tau: The largest rise in error rate halfway between two models of one basin. Default: 0.02, or two standard
            errors.
        calibrate: Fold a temperature into the head, if that measurably helps.
        ensemble: Also score the ensemble of the soup's ingredients: a pass for each.
        positive: The class that is the finding. Several count as one. Repeatable. Default: each is shown.
        sensitivity: Pick thresholds for this sensitivity, such as 0.95, on other samples.
        subgroup: Also give figures by this column. They are never pushed. Repeatable.
        mistakes: Write the most confident mistakes to this local page.
        public: Make a new repo public, or allow an existing public one.
        share_hashes: Also push the sample hashes, as a team needs. A reader can then test whether an image was used.
        push_to_hub: The repo to push to.
        license: The card's licence. Default: inherited, if the models and the data all have the same.
        forget: Drop the replaced soup's license, positive or sensitivity. With data, its data may differ. Repeatable.
        select_by: The metric that chooses and judges. Of classes, each weighs the same unless it is accuracy. Default:
            balanced-accuracy; roc-auc for findings, mae for a measurement, kappa for grades.
        adapter_only: Write a soup of LoRA adapters as one exact adapter, with none of the base model's weights.
        author: Add this user's matching repos. Repeatable.
        collection: Add this collection's matching repos. Repeatable.
        architecture: The architecture to match. Default: the first SOURCE's.
        dry_run: Show what would be used or rejected; download no weights.
        split: The split that chooses the ingredients.
        unseen: No ingredient without a training record was trained on this data, so it may be cut.
        keep_leaked: Also score samples that a model has seen, and mark the figures leaked.
        metric: Also compute this `evaluate` module. Repeatable.
    """

def compare(
    models: str
    | PathLike[str]
    | TorchModule
    | Mapping[str, Any]
    | Iterable[str | PathLike[str] | TorchModule | Mapping[str, Any]],
    dataset: Any,
    *,
    task: Literal["classes", "multi-label", "regression", "ordinal"] | None = None,
    window: str | Iterable[str] = (),
    model: str | PathLike[str] | None = None,
    labels: str | PathLike[str] | Iterable[str | int] | None = None,
    image_size: int | tuple[int, int] | str | None = None,
    fit: Literal["squash", "pad", "crop"] | None = None,
    mean: float | Iterable[float] | None = None,
    std: float | Iterable[float] | None = None,
    preprocessing: Literal["base"] | None = None,
    model_args: Mapping[str, Any] | None = None,
    ema: bool = False,
    lora_alpha: float | None = None,
    image_column: str | None = None,
    label_column: str | Iterable[str] | None = None,
    grades: str | int | Iterable[str | int] | None = None,
    blank: Literal["mask", "negative"] | None = None,
    group_column: str = "auto",
    group_pattern: str | None = None,
    split_column: str | None = None,
    split_map: Mapping[str, str] | None = None,
    dataset_config: str | None = None,
    split_seed: int | None = None,
    split_from: str | PathLike[str] | None = None,
    split: str = "test",
    select_by: Literal["balanced-accuracy", "accuracy", "roc-auc", "f1", "kappa", "mae"] | None = None,
    predictions: str | PathLike[str] | None = None,
) -> Comparison:
    """Score several models on the samples that none of them has seen, and tell which is better.

    Returns each model's figures, the difference of each pair, and each sample's answers.

    Args:
        models: Two or more models, of any architectures, or cross-validations. Repeatable.
        dataset: A folder, a table, Parquet or a Hub data set. In Python, also a DataFrame or a `datasets` object.
        task: What is predicted. Default: as the model was trained, or found from the data.
        window: For CT: lung, mediastinum, soft-tissue, liver, brain, subdural, bone, or CENTRE,WIDTH. Three make three
            channels. Repeatable.
        model: The checkpoints' timm name, a model whose config they share, or an adapter's base model.
        labels: A text file with one class name a line, in the head's order. In Python, also a list.
        image_size: The image size that the checkpoints were trained at.
        fit: How their images were brought to that size. Default: squash.
        mean: What the checkpoints' training subtracted from pixels of 0 to 1. Repeatable.
        std: What their training then divided pixels by. Repeatable.
        preprocessing: base: what is neither stored nor given is the base model's size, crop and normalisation.
        model_args: Arguments for timm's constructor.
        ema: Take checkpoints' averaged (EMA or SWA) weights, not the raw ones.
        lora_alpha: The lora_alpha of unmerged peft state dicts. Default: from the adapter_config.json beside them.
        image_column: The column of images or file names. Default: as the model was trained, or found from the data.
        label_column: The column, or folder level, of labels. Or each finding's column of 0 and 1. Repeatable. Default:
            as the model was trained, or found from the data.
        grades: The grades in order, from the lowest. Repeatable. Default: by their numbers.
        blank: What a blank cell says of a finding: nothing, or that it is absent.
        group_column: The column, or folder level, of patients, who stay in one split. none: split by image.
        group_pattern: Take the patient from the file name: the first group, or the whole match.
        split_column: The column of the data's own splits. none: cut anew. Default: as the model was trained, or found
            from the data.
        split_map: The role of a split with another name, as in CRC_VAL=test.
        dataset_config: The Hub data set's configuration, or a subfolder.
        split_seed: The seed for cutting missing splits. Default: as the models were trained, or 0.
        split_from: Keep this run's or soup's split, and place only the new samples.
        split: The split to score, or all.
        select_by: The metric of the differences. Default: the one that chose the models, or their task's.
        predictions: Write each model's answer for each sample to this local CSV file.
    """

def cross_validate(
    model: str | PathLike[str] | Iterable[str | PathLike[str]] | None = None,
    dataset: Any = None,
    output: str | PathLike[str] = "folds",
    *,
    recipe: str = "default",
    effort: Literal["normal", "high"] | None = None,
    image_size: int | tuple[int, int] | str | None = None,
    fit: Literal["squash", "pad", "crop"] | None = None,
    voxel_size: float | None = None,
    batch_size: int | None = None,
    lr: float | Iterable[float] | None = None,
    min_lr: float | None = None,
    layer_decay: float | None = None,
    clip_gradients: float | None = None,
    label_smoothing: float | None = None,
    weight_decay: float | None = None,
    warmup_epochs: int | None = None,
    cycles: int | None = None,
    cycle_epochs: int | None = None,
    randaugment_ops: int | None = None,
    randaugment_magnitude: int | None = None,
    dihedral: bool | None = None,
    warp: float | None = None,
    stain_jitter: float | None = None,
    probe: bool | None = None,
    depth: int | Literal["full"] | None = None,
    freeze_blocks: int | None = None,
    freeze_backbone: bool = False,
    lora: int | None = None,
    grad_checkpointing: bool = False,
    pretrained: bool = True,
    model_args: Mapping[str, Any] | None = None,
    encoder: str | PathLike[str] | None = None,
    select_by: Literal["balanced-accuracy", "accuracy", "roc-auc", "f1", "kappa", "mae"] | None = None,
    precision: Literal["bfloat16", "float32"] | None = None,
    workers: int | None = None,
    seed: int | Iterable[int] = 0,
    schedule: Literal["cyclic", "constant", "step"] = "cyclic",
    gamma: float = 0.4,
    independent: bool = False,
    time_limit: str | timedelta | None = None,
    log_with: str | Tracker | Iterable[str | Tracker] = (),
    task: Literal["classes", "multi-label", "regression", "ordinal"] | None = None,
    window: str | Iterable[str] = (),
    image_column: str | None = None,
    label_column: str | Iterable[str] | None = None,
    grades: str | int | Iterable[str | int] | None = None,
    blank: Literal["mask", "negative"] | None = None,
    group_column: str = "auto",
    group_pattern: str | None = None,
    split_column: str | None = None,
    split_map: Mapping[str, str] | None = None,
    dataset_config: str | None = None,
    split_seed: int | None = None,
    stratify: str | Iterable[str] = (),
    site_column: str | None = None,
    test_sites: str | Iterable[str] = (),
    method: str = "ddwa",
    top: int | str | None = None,
    ranking: Literal["nds", "rank-sum"] = "nds",
    batchnorm: Literal["auto", "average", "refresh"] = "auto",
    tau: float | None = None,
    calibrate: bool = True,
    ensemble: bool = False,
    positive: str | Iterable[str] | None = None,
    sensitivity: float | None = None,
    subgroup: str | Iterable[str] = (),
    mistakes: str | PathLike[str] | None = None,
    public: bool = False,
    share_hashes: bool = False,
    push_to_hub: str | None = None,
    license: str | None = None,
    forget: Literal["license", "positive", "sensitivity", "data"]
    | Iterable[Literal["license", "positive", "sensitivity", "data"]] = (),
    folds: int | None = None,
    by_site: bool = False,
    final: Literal["retrain", "average"] = "retrain",
    keep_snapshots: bool = False,
    metric: str | Iterable[str] = (),
) -> CrossValidation:
    """Train and brew in folds, pool the held-out predictions, and make one model from all patients.

    Returns the pooled figures, each fold's, and the final model.

    Args:
        model: A timm name, or a snapshot to leave from, such as me/a@start. Of several, a trial picks one. Repeatable.
            Default: vit_small_patch14_dinov2.lvd142m.
        dataset: A folder, a table, Parquet or a Hub data set. In Python, also a DataFrame or a `datasets` object.
        output: The folder for the folds and the final model. The same command resumes it.
        recipe: Where unset options come from: default or paper.
        effort: high goes on from a soup of three short legs, on larger images, in three to six times the time. Default:
            normal.
        image_size: The input's side in pixels, or its height x width. For volumes, the longest side in voxels. Default:
            by the images and the model.
        fit: How an image meets the input's shape: stretched, with a border, or cut to its centre. Default: squash, or a
            snapshot's own.
        voxel_size: For volumes: a voxel's side, in mm. Default: the scans' own.
        batch_size: Samples a step, in each process. Default: 32 in the default recipe.
        lr: The peak rate. Each is a leg. Repeatable. Default: by a trial on the model and the data.
        min_lr: The rate at a cycle's end. Default: lr / 100.
        layer_decay: Each layer's rate, over that of the layer after it. Default: 0.9 in the default recipe.
        clip_gradients: The gradient's largest norm. 0: no limit. Default: 1.0 in the default recipe.
        label_smoothing: The share of each target that is spread over the classes. Default: 0.1 in the default recipe.
        weight_decay: AdamW's weight decay. Default: 0.01 in the default recipe.
        warmup_epochs: Epochs before the first cycle. Default: 1 in the default recipe.
        cycles: Snapshots in each leg. Default: until the soup stops improving.
        cycle_epochs: Epochs between snapshots. Default: 2 in the default recipe.
        randaugment_ops: RandAugment's operations an image. Default: 0 in the default recipe.
        randaugment_magnitude: RandAugment's strength. Default: 3 in the default recipe.
        dihedral: Flips and right-angle rotations. Default: those that keep the label.
        warp: Strength of random tilts, zooms and shifts, where they keep the label. Default: 1.0 in the default recipe.
        stain_jitter: Strength of random changes of stain, and so of colour. Default: 0.15 for images in colour, if it
            keeps the label.
        probe: Fit a linear probe, start the head from it, and keep it. Default: for a new head on learned weights.
        depth: The blocks of a transformer that are kept. Default: all, unless fewer are clearly better.
        freeze_blocks: The first blocks, which are not trained. Default: a third of a transformer's.
        freeze_backbone: Train the head alone.
        lora: Train a LoRA adapter of this rank, and the head. Snapshots hold only those.
        grad_checkpointing: Compute each block's activations twice, to keep far fewer of them in memory.
        pretrained: Start from the model's published weights.
        model_args: Arguments for timm's constructor.
        encoder: Start from an encoder's checkpoint or a pretraining run.
        select_by: The metric that chooses and judges. Of classes, each weighs the same unless it is accuracy. Default:
            balanced-accuracy; roc-auc for findings, mae for a measurement, kappa for grades.
        precision: Of the training steps. Default: what you set Accelerate to, or else bfloat16 if the hardware has it.
        workers: Loader processes. Default: 0 on a CPU, else up to 8.
        seed: The training's seed. Each is a leg. Repeatable.
        schedule: The rate after warm-up.
        gamma: The step schedule's factor after each snapshot.
        independent: Give each leg its own warm-up.
        time_limit: Train fewer cycles, so that the whole command ends within this time, such as 10m.
        log_with: An Accelerate tracker, such as tensorboard. Repeatable.
        task: What is predicted. Default: as the model was trained, or found from the data.
        window: For CT: lung, mediastinum, soft-tissue, liver, brain, subdural, bone, or CENTRE,WIDTH. Three make three
            channels. Repeatable.
        image_column: The column of images or file names. Default: as the model was trained, or found from the data.
        label_column: The column, or folder level, of labels. Or each finding's column of 0 and 1. Repeatable. Default:
            as the model was trained, or found from the data.
        grades: The grades in order, from the lowest. Repeatable. Default: by their numbers.
        blank: What a blank cell says of a finding: nothing, or that it is absent.
        group_column: The column, or folder level, of patients, who stay in one split. none: split by image.
        group_pattern: Take the patient from the file name: the first group, or the whole match.
        split_column: The column of the data's own splits. none: cut anew. Default: as the model was trained, or found
            from the data.
        split_map: The role of a split with another name, as in CRC_VAL=test.
        dataset_config: The Hub data set's configuration, or a subfolder.
        split_seed: The seed for cutting missing splits. Default: as the models were trained, or 0.
        stratify: Also balance this column over the splits. Repeatable.
        site_column: The column of sites. Default: site.
        test_sites: Hold out this whole site for test. Repeatable.
        method: ddwa, uniform, greedy, hierarchical, learned or model-stock.
        top: Use this many, or this share. Default: chosen on validation.
        ranking: Pareto fronts first, or the rank sum alone.
        batchnorm: A blend's BatchNorm statistics. auto lets validation decide.
        tau: The largest rise in error rate halfway between two models of one basin. Default: 0.02, or two standard
            errors.
        calibrate: Fold a temperature into the head, if that measurably helps.
        ensemble: Also score the ensemble of the soup's ingredients: a pass for each.
        positive: The class that is the finding. Several count as one. Repeatable. Default: each is shown.
        sensitivity: Pick thresholds for this sensitivity, such as 0.95, on other samples.
        subgroup: Also give figures by this column. They are never pushed. Repeatable.
        mistakes: Write the most confident mistakes to this local page.
        public: Make a new repo public, or allow an existing public one.
        share_hashes: Also push the sample hashes, as a team needs. A reader can then test whether an image was used.
        push_to_hub: The repo to push to.
        license: The card's licence. Default: inherited, if the models and the data all have the same.
        forget: Drop the replaced soup's license, positive or sensitivity. With data, its data may differ. Repeatable.
        folds: How many folds of whole patients, with even classes. Default: 5.
        by_site: Leave out one site at a time instead.
        final: The final model: one more run on all patients, or the average of the folds' soups.
        keep_snapshots: Keep every snapshot of every run, and not only what verify needs.
        metric: Also compute this `evaluate` module. Repeatable.
    """

def demo(output: str | PathLike[str] = "demo") -> Demo:
    """Train, brew and reload a small soup on handwritten digits. Needs no account.

    Returns the soup, and its accuracy when it is loaded with nothing but timm.

    Args:
        output: The folder for the data, the run and the soup.
    """

def ensemble(
    sources: str
    | PathLike[str]
    | TorchModule
    | Mapping[str, Any]
    | Iterable[str | PathLike[str] | TorchModule | Mapping[str, Any]] = (),
    dataset: Any = None,
    output: str | PathLike[str] = "ensemble",
    *,
    task: Literal["classes", "multi-label", "regression", "ordinal"] | None = None,
    window: str | Iterable[str] = (),
    model: str | PathLike[str] | None = None,
    labels: str | PathLike[str] | Iterable[str | int] | None = None,
    image_size: int | tuple[int, int] | str | None = None,
    fit: Literal["squash", "pad", "crop"] | None = None,
    mean: float | Iterable[float] | None = None,
    std: float | Iterable[float] | None = None,
    preprocessing: Literal["base"] | None = None,
    model_args: Mapping[str, Any] | None = None,
    ema: bool = False,
    lora_alpha: float | None = None,
    image_column: str | None = None,
    label_column: str | Iterable[str] | None = None,
    grades: str | int | Iterable[str | int] | None = None,
    blank: Literal["mask", "negative"] | None = None,
    group_column: str = "auto",
    group_pattern: str | None = None,
    split_column: str | None = None,
    split_map: Mapping[str, str] | None = None,
    dataset_config: str | None = None,
    split_seed: int | None = None,
    split_from: str | PathLike[str] | None = None,
    group: Mapping[
        str,
        str
        | PathLike[str]
        | TorchModule
        | Mapping[str, Any]
        | Iterable[str | PathLike[str] | TorchModule | Mapping[str, Any]],
    ]
    | None = None,
    members: Literal["auto", "best", "last", "all"] = "auto",
    sizes: int | Iterable[int] | None = None,
    subsets: int = 100000,
    seed: int = 0,
    batchnorm: Literal["auto", "average", "refresh"] = "auto",
    select_by: Literal["balanced-accuracy", "accuracy", "roc-auc", "f1", "kappa", "mae"] = "balanced-accuracy",
    tau: float | None = None,
    split: str = "test",
    keep_leaked: bool = False,
) -> EnsembleCurves:
    """Draw ROC-AUC against ensemble size, from subsets of the models.

    Returns a curve for `sources` and one for each named `group`, all on the same samples.

    Args:
        sources: Run or model folders, checkpoints or repos, of any architectures. Repeatable.
        dataset: A folder, a table, Parquet or a Hub data set. In Python, also a DataFrame or a `datasets` object.
        output: The report's folder. This command's earlier report there is replaced.
        task: What is predicted. Default: as the model was trained, or found from the data.
        window: For CT: lung, mediastinum, soft-tissue, liver, brain, subdural, bone, or CENTRE,WIDTH. Three make three
            channels. Repeatable.
        model: The checkpoints' timm name, a model whose config they share, or an adapter's base model.
        labels: A text file with one class name a line, in the head's order. In Python, also a list.
        image_size: The image size that the checkpoints were trained at.
        fit: How their images were brought to that size. Default: squash.
        mean: What the checkpoints' training subtracted from pixels of 0 to 1. Repeatable.
        std: What their training then divided pixels by. Repeatable.
        preprocessing: base: what is neither stored nor given is the base model's size, crop and normalisation.
        model_args: Arguments for timm's constructor.
        ema: Take checkpoints' averaged (EMA or SWA) weights, not the raw ones.
        lora_alpha: The lora_alpha of unmerged peft state dicts. Default: from the adapter_config.json beside them.
        image_column: The column of images or file names. Default: as the model was trained, or found from the data.
        label_column: The column, or folder level, of labels. Or each finding's column of 0 and 1. Repeatable. Default:
            as the model was trained, or found from the data.
        grades: The grades in order, from the lowest. Repeatable. Default: by their numbers.
        blank: What a blank cell says of a finding: nothing, or that it is absent.
        group_column: The column, or folder level, of patients, who stay in one split. none: split by image.
        group_pattern: Take the patient from the file name: the first group, or the whole match.
        split_column: The column of the data's own splits. none: cut anew. Default: as the model was trained, or found
            from the data.
        split_map: The role of a split with another name, as in CRC_VAL=test.
        dataset_config: The Hub data set's configuration, or a subfolder.
        split_seed: The seed for cutting missing splits. Default: as the models were trained, or 0.
        split_from: Keep this run's or soup's split, and place only the new samples.
        group: Add a SOURCE to a named curve.
        members: The snapshots that each leg of a run gives. auto: best, or all if there is only one leg.
        sizes: Ensemble sizes. Repeatable. Default: 2,5,10,15,20,30,40,50,60.
        subsets: Subsets drawn for each size.
        seed: The seed of the subsets.
        batchnorm: A blend's BatchNorm statistics. auto lets validation decide.
        select_by: The metric that chooses and judges. Under all but accuracy, each class weighs the same.
        tau: The largest rise in error rate halfway between two models of one basin. Default: 0.02, or two standard
            errors.
        split: The split to score, or all.
        keep_leaked: Also score samples that a model has seen, and mark the figures leaked.
    """

def evaluate(
    models: str
    | PathLike[str]
    | TorchModule
    | Mapping[str, Any]
    | Iterable[str | PathLike[str] | TorchModule | Mapping[str, Any]],
    dataset: Any,
    *,
    task: Literal["classes", "multi-label", "regression", "ordinal"] | None = None,
    window: str | Iterable[str] = (),
    model: str | PathLike[str] | None = None,
    labels: str | PathLike[str] | Iterable[str | int] | None = None,
    image_size: int | tuple[int, int] | str | None = None,
    fit: Literal["squash", "pad", "crop"] | None = None,
    mean: float | Iterable[float] | None = None,
    std: float | Iterable[float] | None = None,
    preprocessing: Literal["base"] | None = None,
    model_args: Mapping[str, Any] | None = None,
    ema: bool = False,
    lora_alpha: float | None = None,
    image_column: str | None = None,
    label_column: str | Iterable[str] | None = None,
    grades: str | int | Iterable[str | int] | None = None,
    blank: Literal["mask", "negative"] | None = None,
    group_column: str = "auto",
    group_pattern: str | None = None,
    split_column: str | None = None,
    split_map: Mapping[str, str] | None = None,
    dataset_config: str | None = None,
    split_seed: int | None = None,
    split_from: str | PathLike[str] | None = None,
    positive: str | Iterable[str] | None = None,
    sensitivity: float | None = None,
    subgroup: str | Iterable[str] = (),
    mistakes: str | PathLike[str] | None = None,
    split: str = "test",
    select_by: Literal["balanced-accuracy", "accuracy", "roc-auc", "f1", "kappa", "mae"] | None = None,
    combine: Literal["mean", "vote"] = "mean",
    ingredient: str
    | PathLike[str]
    | TorchModule
    | Mapping[str, Any]
    | Iterable[str | PathLike[str] | TorchModule | Mapping[str, Any]] = (),
    predictions: str | PathLike[str] | None = None,
    plots: str | PathLike[str] | None = None,
    metric: str | Iterable[str] = (),
    keep_leaked: bool = False,
) -> Evaluation:
    """Score a model on samples that it has not seen, with intervals.

    Returns the figures. A soup's are set beside those of its best ingredient, its ensemble and the probe.

    Args:
        models: A model folder, checkpoint or repo. Several are an ensemble. Repeatable.
        dataset: A folder, a table, Parquet or a Hub data set. In Python, also a DataFrame or a `datasets` object.
        task: What is predicted. Default: as the model was trained, or found from the data.
        window: For CT: lung, mediastinum, soft-tissue, liver, brain, subdural, bone, or CENTRE,WIDTH. Three make three
            channels. Repeatable.
        model: The checkpoints' timm name, a model whose config they share, or an adapter's base model.
        labels: A text file with one class name a line, in the head's order. In Python, also a list.
        image_size: The image size that the checkpoints were trained at.
        fit: How their images were brought to that size. Default: squash.
        mean: What the checkpoints' training subtracted from pixels of 0 to 1. Repeatable.
        std: What their training then divided pixels by. Repeatable.
        preprocessing: base: what is neither stored nor given is the base model's size, crop and normalisation.
        model_args: Arguments for timm's constructor.
        ema: Take checkpoints' averaged (EMA or SWA) weights, not the raw ones.
        lora_alpha: The lora_alpha of unmerged peft state dicts. Default: from the adapter_config.json beside them.
        image_column: The column of images or file names. Default: as the model was trained, or found from the data.
        label_column: The column, or folder level, of labels. Or each finding's column of 0 and 1. Repeatable. Default:
            as the model was trained, or found from the data.
        grades: The grades in order, from the lowest. Repeatable. Default: by their numbers.
        blank: What a blank cell says of a finding: nothing, or that it is absent.
        group_column: The column, or folder level, of patients, who stay in one split. none: split by image.
        group_pattern: Take the patient from the file name: the first group, or the whole match.
        split_column: The column of the data's own splits. none: cut anew. Default: as the model was trained, or found
            from the data.
        split_map: The role of a split with another name, as in CRC_VAL=test.
        dataset_config: The Hub data set's configuration, or a subfolder.
        split_seed: The seed for cutting missing splits. Default: as the models were trained, or 0.
        split_from: Keep this run's or soup's split, and place only the new samples.
        positive: The class that is the finding. Several count as one. Repeatable. Default: each is shown.
        sensitivity: Pick thresholds for this sensitivity, such as 0.95, on other samples.
        subgroup: Also give figures by this column. They are never pushed. Repeatable.
        mistakes: Write the most confident mistakes to this local page.
        split: The split to score, or all.
        select_by: The metric of the headline and the verdict. Default: the one that chose the model, or its task's.
        combine: For several models: mean probability, or majority vote.
        ingredient: A soup's local SOURCE, to compare with on new data. Repeatable.
        predictions: Write one row a sample to this local CSV file.
        plots: Draw the task's plots, such as the confusion matrix and ROC curves, in this folder.
        metric: Also compute this `evaluate` module. Repeatable.
        keep_leaked: Also score samples that a model has seen, and mark the figures leaked.
    """

def export(
    source: str | PathLike[str] | TorchModule | Mapping[str, Any],
    format: Literal["onnx", "wsinfer"],
    output: str | PathLike[str],
    *,
    task: Literal["classes", "multi-label", "regression", "ordinal"] | None = None,
    window: str | Iterable[str] = (),
    model: str | PathLike[str] | None = None,
    labels: str | PathLike[str] | Iterable[str | int] | None = None,
    image_size: int | tuple[int, int] | str | None = None,
    fit: Literal["squash", "pad", "crop"] | None = None,
    mean: float | Iterable[float] | None = None,
    std: float | Iterable[float] | None = None,
    preprocessing: Literal["base"] | None = None,
    model_args: Mapping[str, Any] | None = None,
    ema: bool = False,
    lora_alpha: float | None = None,
    spacing: float | None = None,
    patch_size: int | None = None,
) -> Export:
    """Write a model as ONNX, or as TorchScript for WSInfer and QuPath, and check the result against timm.

    Returns the files that were written.

    Args:
        source: A model folder, checkpoint or repo.
        format: wsinfer is also what QuPath loads.
        output: The folder for the files. None that is there is replaced.
        task: What is predicted. Default: as the model was trained, or found from the data.
        window: For CT: lung, mediastinum, soft-tissue, liver, brain, subdural, bone, or CENTRE,WIDTH. Three make three
            channels. Repeatable.
        model: The checkpoints' timm name, a model whose config they share, or an adapter's base model.
        labels: A text file with one class name a line, in the head's order. In Python, also a list.
        image_size: The image size that the checkpoints were trained at.
        fit: How their images were brought to that size. Default: squash.
        mean: What the checkpoints' training subtracted from pixels of 0 to 1. Repeatable.
        std: What their training then divided pixels by. Repeatable.
        preprocessing: base: what is neither stored nor given is the base model's size, crop and normalisation.
        model_args: Arguments for timm's constructor.
        ema: Take checkpoints' averaged (EMA or SWA) weights, not the raw ones.
        lora_alpha: The lora_alpha of unmerged peft state dicts. Default: from the adapter_config.json beside them.
        spacing: Microns a pixel in the training tiles.
        patch_size: The training tiles' side as they were cut, before any resizing.
    """

def federate(
    plan: str | PathLike[str],
    site: str,
    dataset: Any = None,
    output: str | PathLike[str] = "joint",
    *,
    task: Literal["classes", "multi-label", "regression", "ordinal"] | None = None,
    window: str | Iterable[str] = (),
    image_column: str | None = None,
    label_column: str | Iterable[str] | None = None,
    grades: str | int | Iterable[str | int] | None = None,
    blank: Literal["mask", "negative"] | None = None,
    group_column: str = "auto",
    group_pattern: str | None = None,
    split_column: str | None = None,
    split_map: Mapping[str, str] | None = None,
    dataset_config: str | None = None,
    split_seed: int | None = None,
    split_from: str | PathLike[str] | None = None,
    stratify: str | Iterable[str] = (),
    site_column: str | None = None,
    test_sites: str | Iterable[str] = (),
    folds: int | None = None,
    fold: int = 0,
    wait: bool = True,
    dry_run: bool = False,
    alone: bool = False,
    push_to_hub: str | None = None,
    public: bool = False,
    name_sites: bool = False,
    license: str | None = None,
) -> Federation:
    """Train one model with other sites, which share weights and totals, but no images. Every site runs this.

    Returns the joint model's folder and record, or the sites that are still waited for.

    Args:
        plan: The YAML file that all sites have agreed on.
        site: This site's name in the plan.
        dataset: A folder, a table, Parquet or a Hub data set. In Python, also a DataFrame or a `datasets` object.
        output: This site's own folder, which stays here. The same command resumes it.
        task: What is predicted. Default: as the model was trained, or found from the data.
        window: For CT: lung, mediastinum, soft-tissue, liver, brain, subdural, bone, or CENTRE,WIDTH. Three make three
            channels. Repeatable.
        image_column: The column of images or file names. Default: as the model was trained, or found from the data.
        label_column: The column, or folder level, of labels. Or each finding's column of 0 and 1. Repeatable. Default:
            as the model was trained, or found from the data.
        grades: The grades in order, from the lowest. Repeatable. Default: by their numbers.
        blank: What a blank cell says of a finding: nothing, or that it is absent.
        group_column: The column, or folder level, of patients, who stay in one split. none: split by image.
        group_pattern: Take the patient from the file name: the first group, or the whole match.
        split_column: The column of the data's own splits. none: cut anew. Default: as the model was trained, or found
            from the data.
        split_map: The role of a split with another name, as in CRC_VAL=test.
        dataset_config: The Hub data set's configuration, or a subfolder.
        split_seed: The seed for cutting missing splits. Default: as the models were trained, or 0.
        split_from: Keep this run's or soup's split, and place only the new samples.
        stratify: Also balance this column over the splits. Repeatable.
        site_column: The column of sites. Default: site.
        test_sites: Hold out this whole site for test. Repeatable.
        folds: Cut this many cross-validation folds.
        fold: The fold that is the test split, from 0.
        wait: Wait for the other sites. Otherwise do what can be done now, and end.
        dry_run: List what this site would send. Nothing is written or sent.
        alone: At the end, also train on this site's images alone, and compare the two.
        push_to_hub: The repo to push to.
        public: Make a new repo public, or allow an existing public one.
        name_sites: Name a federation's sites on the pushed card. Otherwise they get numbers.
        license: The card's licence. Default: none.
    """

def inspect(
    dataset: Any,
    *,
    task: Literal["classes", "multi-label", "regression", "ordinal"] | None = None,
    window: str | Iterable[str] = (),
    image_column: str | None = None,
    label_column: str | Iterable[str] | None = None,
    grades: str | int | Iterable[str | int] | None = None,
    blank: Literal["mask", "negative"] | None = None,
    group_column: str = "auto",
    group_pattern: str | None = None,
    split_column: str | None = None,
    split_map: Mapping[str, str] | None = None,
    dataset_config: str | None = None,
    split_seed: int | None = None,
    split_from: str | PathLike[str] | None = None,
    stratify: str | Iterable[str] = (),
    site_column: str | None = None,
    test_sites: str | Iterable[str] = (),
    folds: int | None = None,
    fold: int = 0,
    series: bool = False,
    output: str | PathLike[str] | None = None,
) -> Inspection:
    """Show how data is read and split: classes, patients, skipped files and near-copies. Needs no model.

    Returns the reading and the findings. It raises wherever `train` would refuse the data.

    Args:
        dataset: A folder, a table, Parquet or a Hub data set. In Python, also a DataFrame.
        task: What is predicted. Default: as the model was trained, or found from the data.
        window: For CT: lung, mediastinum, soft-tissue, liver, brain, subdural, bone, or CENTRE,WIDTH. Three make three
            channels. Repeatable.
        image_column: The column of images or file names. Default: as the model was trained, or found from the data.
        label_column: The column, or folder level, of labels. Or each finding's column of 0 and 1. Repeatable. Default:
            as the model was trained, or found from the data.
        grades: The grades in order, from the lowest. Repeatable. Default: by their numbers.
        blank: What a blank cell says of a finding: nothing, or that it is absent.
        group_column: The column, or folder level, of patients, who stay in one split. none: split by image.
        group_pattern: Take the patient from the file name: the first group, or the whole match.
        split_column: The column of the data's own splits. none: cut anew. Default: as the model was trained, or found
            from the data.
        split_map: The role of a split with another name, as in CRC_VAL=test.
        dataset_config: The Hub data set's configuration, or a subfolder.
        split_seed: The seed for cutting missing splits. Default: as the models were trained, or 0.
        split_from: Keep this run's or soup's split, and place only the new samples.
        stratify: Also balance this column over the splits. Repeatable.
        site_column: The column of sites. Default: site.
        test_sites: Hold out this whole site for test. Repeatable.
        folds: Cut this many cross-validation folds.
        fold: The fold that is the test split, from 0.
        series: Take each DICOM series for one volume, as a 3D model does.
        output: Write one row a sample to this local CSV file.
    """

def load(
    source: str | PathLike[str],
    *,
    task: Literal["classes", "multi-label", "regression", "ordinal"] | None = None,
    window: str | Iterable[str] = (),
    model: str | PathLike[str] | None = None,
    labels: str | PathLike[str] | Iterable[str | int] | None = None,
    image_size: int | tuple[int, int] | str | None = None,
    fit: Literal["squash", "pad", "crop"] | None = None,
    mean: float | Iterable[float] | None = None,
    std: float | Iterable[float] | None = None,
    preprocessing: Literal["base"] | None = None,
    model_args: Mapping[str, Any] | None = None,
    ema: bool = False,
    lora_alpha: float | None = None,
) -> Module:
    """Load any model that soup_hub reads as a plain timm model. An adapter is merged into its base model.

    Returns it in evaluation mode, with its labels and preprocessing in `pretrained_cfg`.

    Args:
        source: A model folder, checkpoint, adapter or repo.
        task: What is predicted. Default: as the model was trained, or found from the data.
        window: For CT: lung, mediastinum, soft-tissue, liver, brain, subdural, bone, or CENTRE,WIDTH. Three make three
            channels. Repeatable.
        model: The checkpoints' timm name, a model whose config they share, or an adapter's base model.
        labels: A text file with one class name a line, in the head's order. In Python, also a list.
        image_size: The image size that the checkpoints were trained at.
        fit: How their images were brought to that size. Default: squash.
        mean: What the checkpoints' training subtracted from pixels of 0 to 1. Repeatable.
        std: What their training then divided pixels by. Repeatable.
        preprocessing: base: what is neither stored nor given is the base model's size, crop and normalisation.
        model_args: Arguments for timm's constructor.
        ema: Take checkpoints' averaged (EMA or SWA) weights, not the raw ones.
        lora_alpha: The lora_alpha of unmerged peft state dicts. Default: from the adapter_config.json beside them.
    """

def predict(
    models: str
    | PathLike[str]
    | TorchModule
    | Mapping[str, Any]
    | Iterable[str | PathLike[str] | TorchModule | Mapping[str, Any]],
    files: str | PathLike[str] | PillowImage | Array | Iterable[str | PathLike[str] | PillowImage | Array],
    *,
    task: Literal["classes", "multi-label", "regression", "ordinal"] | None = None,
    window: str | Iterable[str] = (),
    model: str | PathLike[str] | None = None,
    labels: str | PathLike[str] | Iterable[str | int] | None = None,
    image_size: int | tuple[int, int] | str | None = None,
    fit: Literal["squash", "pad", "crop"] | None = None,
    mean: float | Iterable[float] | None = None,
    std: float | Iterable[float] | None = None,
    preprocessing: Literal["base"] | None = None,
    model_args: Mapping[str, Any] | None = None,
    ema: bool = False,
    lora_alpha: float | None = None,
    combine: Literal["mean", "vote"] = "mean",
    group_pattern: str | None = None,
    explain: str | PathLike[str] | None = None,
) -> Predictions:
    """Predict for files: a label and the probabilities, or a measurement with its interval.

    Returns the probabilities, and the files that failed. An ensemble's models all go in `models`.

    `files` may also be Pillow images or arrays: one, a list, or a stacked batch.

    Args:
        models: A model folder, checkpoint or repo. Repeatable.
        files: Files and folders. More models may come first, as an ensemble; write repos hf-hub:REPO. Repeatable.
        task: What is predicted. Default: as the model was trained, or found from the data.
        window: For CT: lung, mediastinum, soft-tissue, liver, brain, subdural, bone, or CENTRE,WIDTH. Three make three
            channels. Repeatable.
        model: The checkpoints' timm name, a model whose config they share, or an adapter's base model.
        labels: A text file with one class name a line, in the head's order. In Python, also a list.
        image_size: The image size that the checkpoints were trained at.
        fit: How their images were brought to that size. Default: squash.
        mean: What the checkpoints' training subtracted from pixels of 0 to 1. Repeatable.
        std: What their training then divided pixels by. Repeatable.
        preprocessing: base: what is neither stored nor given is the base model's size, crop and normalisation.
        model_args: Arguments for timm's constructor.
        ema: Take checkpoints' averaged (EMA or SWA) weights, not the raw ones.
        lora_alpha: The lora_alpha of unmerged peft state dicts. Default: from the adapter_config.json beside them.
        combine: For several models: mean probability, or majority vote.
        group_pattern: Give one diagnosis a patient, who is found in the file names as by train.
        explain: Draw each image under a heat map of its answer, in this local folder.
    """

def push(
    folder: str | PathLike[str],
    repo: str,
    *,
    public: bool = False,
    share_hashes: bool = False,
    license: str | None = None,
    name_sites: bool = False,
) -> str:
    """Send the Hub whatever it lacks of a run or a soup.

    Returns the repo's URL.

    Args:
        folder: The output folder of train, brew, cross-validate or federate.
        repo: owner/name, or a name under your own account.
        public: Make a new repo public, or allow an existing public one.
        share_hashes: Also push the sample hashes, as a team needs. A reader can then test whether an image was used.
        license: The card's licence, which is also stored in the folder. Default: the folder's.
        name_sites: Name a federation's sites on the pushed card. Otherwise they get numbers.
    """

def split(
    dataset: Any,
    *,
    task: Literal["classes", "multi-label", "regression", "ordinal"] | None = None,
    window: str | Iterable[str] = (),
    image_column: str | None = None,
    label_column: str | Iterable[str] | None = None,
    grades: str | int | Iterable[str | int] | None = None,
    blank: Literal["mask", "negative"] | None = None,
    group_column: str = "auto",
    group_pattern: str | None = None,
    split_column: str | None = None,
    split_map: Mapping[str, str] | None = None,
    dataset_config: str | None = None,
    split_seed: int | None = None,
    split_from: str | PathLike[str] | None = None,
    stratify: str | Iterable[str] = (),
    site_column: str | None = None,
    test_sites: str | Iterable[str] = (),
    folds: int | None = None,
    fold: int = 0,
) -> Splits:
    """Split data as train does, with each patient and each set of copies in one split, for a loop of your own.

    Returns the labels, and a PyTorch data set for each split.

    Args:
        dataset: A folder, a table, Parquet, a Hub data set or a DataFrame.
        task: What is predicted. Default: as the model was trained, or found from the data.
        window: For CT: lung, mediastinum, soft-tissue, liver, brain, subdural, bone, or CENTRE,WIDTH. Three make three
            channels. Repeatable.
        image_column: The column of images or file names. Default: as the model was trained, or found from the data.
        label_column: The column, or folder level, of labels. Or each finding's column of 0 and 1. Repeatable. Default:
            as the model was trained, or found from the data.
        grades: The grades in order, from the lowest. Repeatable. Default: by their numbers.
        blank: What a blank cell says of a finding: nothing, or that it is absent.
        group_column: The column, or folder level, of patients, who stay in one split. none: split by image.
        group_pattern: Take the patient from the file name: the first group, or the whole match.
        split_column: The column of the data's own splits. none: cut anew. Default: as the model was trained, or found
            from the data.
        split_map: The role of a split with another name, as in CRC_VAL=test.
        dataset_config: The Hub data set's configuration, or a subfolder.
        split_seed: The seed for cutting missing splits. Default: as the models were trained, or 0.
        split_from: Keep this run's or soup's split, and place only the new samples.
        stratify: Also balance this column over the splits. Repeatable.
        site_column: The column of sites. Default: site.
        test_sites: Hold out this whole site for test. Repeatable.
        folds: Cut this many cross-validation folds.
        fold: The fold that is the test split, from 0.
    """

def study(
    plan: str | PathLike[str],
    output: str | PathLike[str],
    *,
    data: Mapping[str, str | PathLike[str]] | None = None,
    dry_run: bool = False,
) -> Study:
    """Compare soups, ensembles and single models from a plan, and report their tables and figures.

    Returns the pooled figures.

    Args:
        plan: A YAML file.
        output: The folder for runs, results and the report. The same command resumes.
        data: Where one of the plan's data sets is.
        dry_run: Check the plan and list the work; train nothing.
    """

def train(
    model: str | PathLike[str] | Iterable[str | PathLike[str]] | None = None,
    dataset: Any = None,
    output: str | PathLike[str] = "run",
    *,
    recipe: str = "default",
    effort: Literal["normal", "high"] | None = None,
    image_size: int | tuple[int, int] | str | None = None,
    fit: Literal["squash", "pad", "crop"] | None = None,
    voxel_size: float | None = None,
    batch_size: int | None = None,
    lr: float | Iterable[float] | None = None,
    min_lr: float | None = None,
    layer_decay: float | None = None,
    clip_gradients: float | None = None,
    label_smoothing: float | None = None,
    weight_decay: float | None = None,
    warmup_epochs: int | None = None,
    cycles: int | None = None,
    cycle_epochs: int | None = None,
    randaugment_ops: int | None = None,
    randaugment_magnitude: int | None = None,
    dihedral: bool | None = None,
    warp: float | None = None,
    stain_jitter: float | None = None,
    probe: bool | None = None,
    depth: int | Literal["full"] | None = None,
    freeze_blocks: int | None = None,
    freeze_backbone: bool = False,
    lora: int | None = None,
    grad_checkpointing: bool = False,
    pretrained: bool = True,
    model_args: Mapping[str, Any] | None = None,
    encoder: str | PathLike[str] | None = None,
    select_by: Literal["balanced-accuracy", "accuracy", "roc-auc", "f1", "kappa", "mae"] | None = None,
    precision: Literal["bfloat16", "float32"] | None = None,
    workers: int | None = None,
    seed: int | Iterable[int] = 0,
    schedule: Literal["cyclic", "constant", "step"] = "cyclic",
    gamma: float = 0.4,
    independent: bool = False,
    time_limit: str | timedelta | None = None,
    log_with: str | Tracker | Iterable[str | Tracker] = (),
    task: Literal["classes", "multi-label", "regression", "ordinal"] | None = None,
    window: str | Iterable[str] = (),
    image_column: str | None = None,
    label_column: str | Iterable[str] | None = None,
    grades: str | int | Iterable[str | int] | None = None,
    blank: Literal["mask", "negative"] | None = None,
    group_column: str = "auto",
    group_pattern: str | None = None,
    split_column: str | None = None,
    split_map: Mapping[str, str] | None = None,
    dataset_config: str | None = None,
    split_seed: int | None = None,
    split_from: str | PathLike[str] | None = None,
    stratify: str | Iterable[str] = (),
    site_column: str | None = None,
    test_sites: str | Iterable[str] = (),
    folds: int | None = None,
    fold: int = 0,
    public: bool = False,
    share_hashes: bool = False,
    push_to_hub: str | None = None,
    license: str | None = None,
    objective: Literal["classification", "contrastive"] = "classification",
    age_column: str = "age",
    sigma: float = 5.0,
    temperature: float = 0.1,
) -> Run:
    """Fine-tune a timm model, with a snapshot at the end of each cycle.

    Returns the run's folder and record. Gradient accumulation and processes come from Accelerate.

    Args:
        model: A timm name, or a snapshot to leave from, such as me/a@start. Of several, a trial picks one. Repeatable.
            Default: vit_small_patch14_dinov2.lvd142m.
        dataset: A folder, a table, Parquet or a Hub data set. In Python, also a DataFrame or a `datasets` object.
        output: The run folder. The same command resumes the run that is there.
        recipe: Where unset options come from: default or paper.
        effort: high goes on from a soup of three short legs, on larger images, in three to six times the time. Default:
            normal.
        image_size: The input's side in pixels, or its height x width. For volumes, the longest side in voxels. Default:
            by the images and the model.
        fit: How an image meets the input's shape: stretched, with a border, or cut to its centre. Default: squash, or a
            snapshot's own.
        voxel_size: For volumes: a voxel's side, in mm. Default: the scans' own.
        batch_size: Samples a step, in each process. Default: 32 in the default recipe.
        lr: The peak rate. Each is a leg. Repeatable. Default: by a trial on the model and the data.
        min_lr: The rate at a cycle's end. Default: lr / 100.
        layer_decay: Each layer's rate, over that of the layer after it. Default: 0.9 in the default recipe.
        clip_gradients: The gradient's largest norm. 0: no limit. Default: 1.0 in the default recipe.
        label_smoothing: The share of each target that is spread over the classes. Default: 0.1 in the default recipe.
        weight_decay: AdamW's weight decay. Default: 0.01 in the default recipe.
        warmup_epochs: Epochs before the first cycle. Default: 1 in the default recipe.
        cycles: Snapshots in each leg. Default: until the soup stops improving.
        cycle_epochs: Epochs between snapshots. Default: 2 in the default recipe.
        randaugment_ops: RandAugment's operations an image. Default: 0 in the default recipe.
        randaugment_magnitude: RandAugment's strength. Default: 3 in the default recipe.
        dihedral: Flips and right-angle rotations. Default: those that keep the label.
        warp: Strength of random tilts, zooms and shifts, where they keep the label. Default: 1.0 in the default recipe.
        stain_jitter: Strength of random changes of stain, and so of colour. Default: 0.15 for images in colour, if it
            keeps the label.
        probe: Fit a linear probe, start the head from it, and keep it. Default: for a new head on learned weights.
        depth: The blocks of a transformer that are kept. Default: all, unless fewer are clearly better.
        freeze_blocks: The first blocks, which are not trained. Default: a third of a transformer's.
        freeze_backbone: Train the head alone.
        lora: Train a LoRA adapter of this rank, and the head. Snapshots hold only those.
        grad_checkpointing: Compute each block's activations twice, to keep far fewer of them in memory.
        pretrained: Start from the model's published weights.
        model_args: Arguments for timm's constructor.
        encoder: Start from an encoder's checkpoint or a pretraining run.
        select_by: What @best goes by. Unless it is accuracy, the default recipe weighs all classes alike. Default:
            balanced-accuracy; roc-auc for findings, mae for a measurement, kappa for grades.
        precision: Of the training steps. Default: what you set Accelerate to, or else bfloat16 if the hardware has it.
        workers: Loader processes. Default: 0 on a CPU, else up to 8.
        seed: The training's seed. Each is a leg. Repeatable.
        schedule: The rate after warm-up.
        gamma: The step schedule's factor after each snapshot.
        independent: Give each leg its own warm-up.
        time_limit: Train fewer cycles, so that the whole command ends within this time, such as 10m.
        log_with: An Accelerate tracker, such as tensorboard. Repeatable.
        task: What is predicted. Default: as the model was trained, or found from the data.
        window: For CT: lung, mediastinum, soft-tissue, liver, brain, subdural, bone, or CENTRE,WIDTH. Three make three
            channels. Repeatable.
        image_column: The column of images or file names. Default: as the model was trained, or found from the data.
        label_column: The column, or folder level, of labels. Or each finding's column of 0 and 1. Repeatable. Default:
            as the model was trained, or found from the data.
        grades: The grades in order, from the lowest. Repeatable. Default: by their numbers.
        blank: What a blank cell says of a finding: nothing, or that it is absent.
        group_column: The column, or folder level, of patients, who stay in one split. none: split by image.
        group_pattern: Take the patient from the file name: the first group, or the whole match.
        split_column: The column of the data's own splits. none: cut anew. Default: as the model was trained, or found
            from the data.
        split_map: The role of a split with another name, as in CRC_VAL=test.
        dataset_config: The Hub data set's configuration, or a subfolder.
        split_seed: The seed for cutting missing splits. Default: as the models were trained, or 0.
        split_from: Keep this run's or soup's split, and place only the new samples.
        stratify: Also balance this column over the splits. Repeatable.
        site_column: The column of sites. Default: site.
        test_sites: Hold out this whole site for test. Repeatable.
        folds: Cut this many cross-validation folds.
        fold: The fold that is the test split, from 0.
        public: Make a new repo public, or allow an existing public one.
        share_hashes: Also push the sample hashes, as a team needs. A reader can then test whether an image was used.
        push_to_hub: The repo to push to.
        license: The card's licence. Default: inherited, if the models and the data all have the same.
        objective: contrastive: age-aware pretraining, without labels.
        age_column: Contrastive: the column of ages.
        sigma: Contrastive: the width of the kernel on age.
        temperature: Contrastive: divides the cosine similarities.
    """

def verify(
    soup: str | PathLike[str],
    sources: str
    | PathLike[str]
    | TorchModule
    | Mapping[str, Any]
    | Iterable[str | PathLike[str] | TorchModule | Mapping[str, Any]] = (),
    *,
    task: Literal["classes", "multi-label", "regression", "ordinal"] | None = None,
    window: str | Iterable[str] = (),
    image_column: str | None = None,
    label_column: str | Iterable[str] | None = None,
    grades: str | int | Iterable[str | int] | None = None,
    blank: Literal["mask", "negative"] | None = None,
    group_column: str = "auto",
    group_pattern: str | None = None,
    split_column: str | None = None,
    split_map: Mapping[str, str] | None = None,
    dataset_config: str | None = None,
    dataset: Any = None,
    model: str | PathLike[str] | None = None,
) -> Verification:
    """Rebuild a soup from its recipe and compare. With a data set, also recompute its figures.

    Returns the checks. The result is true unless one failed.

    Args:
        soup: A soup's folder or repo.
        sources: Its local ingredients, the folder of its cross-validation, or its federation's plan. Repeatable.
        task: What is predicted. Default: as the model was trained, or found from the data.
        window: For CT: lung, mediastinum, soft-tissue, liver, brain, subdural, bone, or CENTRE,WIDTH. Three make three
            channels. Repeatable.
        image_column: The column of images or file names. Default: as the model was trained, or found from the data.
        label_column: The column, or folder level, of labels. Or each finding's column of 0 and 1. Repeatable. Default:
            as the model was trained, or found from the data.
        grades: The grades in order, from the lowest. Repeatable. Default: by their numbers.
        blank: What a blank cell says of a finding: nothing, or that it is absent.
        group_column: The column, or folder level, of patients, who stay in one split. none: split by image.
        group_pattern: Take the patient from the file name: the first group, or the whole match.
        split_column: The column of the data's own splits. none: cut anew. Default: as the model was trained, or found
            from the data.
        split_map: The role of a split with another name, as in CRC_VAL=test.
        dataset_config: The Hub data set's configuration, or a subfolder.
        dataset: A folder, a table, Parquet or a Hub data set. In Python, also a DataFrame or a `datasets` object.
        model: The base model of adapters that do not name theirs.
    """
