"""The model cards of runs and soups, with the code and the commands that they tell their reader to run.

`repo` is where a card will be read, or None for its own folder.
"""

import shlex
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from soup_hub.data.roles.patients import FROM_FILE_NAME
from soup_hub.errors import first_few
from soup_hub.report import class_tables, statements, wording
from soup_hub.report.card_file import keep_additions, write_card
from soup_hub.report.describing import describe_run, describe_soup
from soup_hub.report.markdown import render
from soup_hub.report.metadata import run_metadata, soup_metadata
from soup_hub.report.text import Verbatim
from soup_hub.store.config import ModelConfig
from soup_hub.store.results import Cutoff, Evaluation, Limits, Threshold, members_of
from soup_hub.store.runs import DataRecord, RunRecord, cycle_name
from soup_hub.store.soups import SoupRecord
from soup_hub.tasks import task_of

_MOST_NAMED = 10  # classes


def run_card(record: RunRecord, config: ModelConfig, earlier: str = "", *, repo: str | None = None) -> str:
    """The README of a run, with the user's additions to the `earlier` one."""
    encoder = record.settings.objective == "contrastive"
    snapshots = f"{repo}@" if repo else "./"
    latest = snapshots + (record.snapshots[-1].name if record.snapshots else cycle_name(1))
    start = next((snapshots + each.name for each in record.snapshots if each.is_start), None)
    flags, rank = shlex.join(data_flags(record.data)), record.rank
    if encoder:
        train = f"--model {record.architecture} --encoder {latest} --dataset LABELLED_DATA"
    else:
        seed = max(getattr(record.settings, "seed", [0])) + 1
        train = f"--model {start} {flags} --seed {seed}" + f" --lora {rank}" * bool(rank)
    beside = "" if repo else "../"
    card = render(
        "run.md.jinja",
        metadata=run_metadata(record),
        record=record,
        config=config,
        repo=repo,
        encoder=encoder,
        latest=Verbatim(latest),  # neither a repo's name nor a SnapshotName holds markup
        description=describe_run(record),
        task=task_phrase(config),
        snippet=usage_snippet(config, repo, encoder=encoder, dicom=record.data.roles.dicom, adapter=bool(rank)),
        brew_command=f"soup-hub brew {repo or '.'} {flags} --output {beside}soup",
        train_command=f"soup-hub train {train} --output {beside}next-run" if encoder or start else None,
    )
    return keep_additions(card, earlier)


def soup_card(record: SoupRecord, config: ModelConfig, earlier: str = "", *, repo: str | None = None) -> str:
    """The README of a soup, with the user's additions to the `earlier` one."""
    pinned = [*record.chosen, *filter(None, [record.start, record.probe])]
    card = render(
        "soup.md.jinja",
        metadata=soup_metadata(record, repo),
        record=record,
        config=config,
        description=describe_soup(record, card=True),
        task=task_phrase(config),
        snippet=usage_snippet(
            config, repo, threshold=record.cutoff, dicom=record.data.roles.dicom, adapter=record.settings.adapter_only
        ),
        prevalence=statements.prevalence(record),
        verify_command=f"soup-hub verify {repo or '.'}{' FOLDER' if repo and record.cross_validation else ''}",
        dataset_flag=f"--dataset {record.data.hub_id or 'DATA'}",
        needs_sources=any(candidate.repo is None for candidate in pinned),
    )
    return keep_additions(card, earlier)


def write_soup_card(
    folder: Path,
    record: SoupRecord,
    config: ModelConfig,
    probabilities: ArrayLike,
    labels: ArrayLike,
    earlier: str = "",
) -> SoupRecord:
    """Write a soup's README and figures, and return the record with the figures' names.

    `probabilities` (N, C) and `labels` (N,) are the soup's, on the samples that `record.evaluation` scored.
    """
    balanced = record.prevalence.assumed == "equal"
    figures = draw_evaluation(
        folder, record.evaluation, np.asarray(probabilities), np.asarray(labels), balanced=balanced
    )
    figures += () if record.cross_validation else _draw_selection(folder, record)
    record = record.model_copy(update={"figures": figures})
    write_card(folder, soup_card(record, config, earlier))
    return record


def draw_evaluation(
    folder: Path, evaluation: Evaluation, probabilities: np.ndarray, labels: np.ndarray, *, balanced: bool
) -> tuple[str, ...]:
    """The plots of (N, C) probabilities, which are `balanced` if they assume equally common classes; by file name."""
    # Imported here because training writes a card at each snapshot, and needs neither Matplotlib nor scikit-learn.
    from soup_hub.report.class_figures import (
        Predicted,
        confusion_figure,
        precision_recall_figure,
        reliability_figure,
        roc_figure,
    )

    if evaluation.model.task == "regression":
        return _draw_measurements(folder, evaluation, probabilities[:, 0], labels)
    names = ("confusion.png", "roc.png", "precision-recall.png", "reliability.png")
    confusion, roc, precision_recall, reliability = (folder / name for name in names)
    label_names, caption = [row.label for row in evaluation.model.classes], wording.split_caption(evaluation)
    found = evaluation.clinical
    scored = Predicted(probabilities, labels, label_names)
    if found and found.positive is not None:  # its classes together, against all others
        own = members_of(found.positive, label_names)
        others = "|".join(name for at, name in enumerate(label_names) if at not in own)
        shares, has = probabilities[:, own].sum(axis=1), np.isin(labels, own).astype(np.int64)
        scored = Predicted(
            np.column_stack([1 - shares, shares]), has, [others, found.positive], found.positive, found.images
        )
    roc_figure(roc, scored, f"ROC curves\n{caption}")
    precision_recall_figure(precision_recall, scored, f"Precision against recall\n{caption}")
    if not evaluation.model.exclusive:
        return roc.name, precision_recall.name
    title = "Confusion matrix\n" + wording.confusion_caption(evaluation)
    confusion_figure(confusion, class_tables.reported_confusion(evaluation), label_names, title)
    reliability_figure(reliability, scored, f"Reliability\n{caption}", balanced)
    return names


def _draw_measurements(
    folder: Path, evaluation: Evaluation, answers: np.ndarray, labels: np.ndarray
) -> tuple[str, ...]:
    from soup_hub.report.closeness_figures import agreement_figure, bland_altman_figure

    name, caption = evaluation.model.classes[0].label, wording.split_caption(evaluation)
    bland_altman_figure(folder / "bland-altman.png", answers, labels, name, f"Bland-Altman plot\n{caption}")
    agreement_figure(folder / "predictions.png", answers, labels, name, f"Predictions against labels\n{caption}")
    return "bland-altman.png", "predictions.png"


def _draw_selection(folder: Path, record: SoupRecord) -> tuple[str, ...]:
    from soup_hub.report.figures import diversity_figure, size_figure

    diversity_figure(folder / "diversity.png", record)
    size_figure(folder / "soup-size.png", record)
    return "diversity.png", "soup-size.png"


def task_phrase(config: ModelConfig) -> str:
    kind = "3D scans" if len(config.preprocessing.input_size) == 4 else "images"
    names = f": {first_few(config.label_names, _MOST_NAMED)}" if config.label_names else ""
    return {
        "classes": f"sorts {kind} into {config.num_classes:,} classes{names}",
        "ordinal": f"gives {kind} one of {config.num_classes:,} grades, from the lowest{names}",
        "multi-label": f"scores {kind} for {wording.plural(config.num_classes, 'finding')}{names}",
        "regression": f"estimates a measurement from {kind}{names}",
    }[config.task]


def finding_in_code(members: Sequence[int], classes: int) -> str:
    """The numbers of the finding's classes, and of the others. Of two classes, each is a plain number."""
    others = [at for at in range(classes) if at not in members]
    return f"{members[0]}, {others[0]}" if classes == 2 and len(members) == 1 else f"{[*members]}, {others}"


def usage_snippet(
    config: ModelConfig,
    repo: str | None = None,
    *,
    encoder: bool = False,
    threshold: Cutoff | None = None,
    dicom: bool = False,
    adapter: bool = False,
) -> str:
    """Python that prepares one file as training did, and prints its label, or an encoder's features."""
    preprocessing = config.preprocessing
    scale, rule = preprocessing.intensity_scale, threshold if isinstance(threshold, Threshold) else None
    return render(
        "snippet.py.jinja",
        model=Verbatim(f'"hf-hub:{repo}"' if repo else '"local-dir:."'),
        adapter=adapter,
        volume=len(preprocessing.input_size) == 4,
        grid=preprocessing.voxel_size and Verbatim(f"{preprocessing.input_size[1:]}, {preprocessing.voxel_size}"),
        whole=preprocessing.volume_fit == "whole",
        clipped=preprocessing.volume_normalization == "clipped z-score",
        grey=preprocessing.input_size[0] == 1,
        integer_scale=scale.integer,
        float_scale=scale.floating,
        named=config.label_names is not None,
        encoder=encoder,
        final_function=Verbatim(task_of(config).final_function),
        task=config.task,
        dicom=dicom or (bool(scale.windows) and len(preprocessing.input_size) == 3),
        windows=Verbatim(repr([*scale.windows])) if scale.windows else None,
        pair=config.num_classes == 2,
        limits=Verbatim(repr([*threshold.values])) if isinstance(threshold, Limits) else None,
        threshold=rule and Verbatim(repr(rule.value)),
        finding=rule
        and Verbatim(finding_in_code(members_of(rule.positive, config.label_names or ()), config.num_classes)),
        double=Verbatim(".double()" if threshold else ""),  # a threshold may lie closer to 1 than float32 can tell
    )


def data_flags(data: DataRecord) -> list[str]:
    """The flags that read the data and cut it as it was cut here, which matters where the hashes were not pushed."""
    flags = ["--dataset", data.hub_id or "DATA"]
    if data.config_name:
        flags += ["--dataset-config", data.config_name]
    if data.roles.group_pattern:
        flags += ["--group-pattern", data.roles.group_pattern]
    elif data.group_column == FROM_FILE_NAME:  # a public repo withholds the pattern
        flags += ["--group-pattern", "REGEX"]
    elif data.group_column or data.groups_declined:
        flags += ["--group-column", data.group_column or "none"]
    if data.split.seed:
        flags += ["--split-seed", str(data.split.seed)]
    return flags
