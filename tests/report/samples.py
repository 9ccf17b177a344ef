"""Records to draw cards from, and a reader that sees a card as a browser does."""

import zipfile
from pathlib import Path

import numpy as np
from markdown_it import MarkdownIt

import soup_hub.report.result  # noqa: F401  (as a command does)
from soup_hub.options.data import SplitSpec
from soup_hub.store.config import ModelConfig, Preprocessing, parse_config
from soup_hub.store.files import parse_record
from soup_hub.store.results import ClassMetrics, Difference, Evaluation, Interval, Metrics
from soup_hub.store.runs import Augmentation, DataRecord, RunRecord, Snapshot, TrainSettings
from soup_hub.store.soups import BrewSettings, Candidate, Cost, Fold, Folds, SoupRecord, Trial

LABELS = ("benign", "in situ", "invasive")
HOSTILE = (
    "a|b",
    "<script>alert(1)</script>",
    "=1+1",
    "`code` ```",
    "[x](https://example.org) ![y](z)",
    r"$x$ $\frac$ \(y\)",
    "{{ 7 * 7 }} {% raw %}",
    "**bold** _under_ __init__ ~~gone~~",
    "back\\|slash\\",
    "&amp; &#60;",
    "良性 bénin",
)
PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def change(record, **fields):
    return type(record).model_validate(dict(record) | fields)


def plain(inline):
    return "".join(" " if child.type == "softbreak" else child.content for child in inline.children)


def prose(card):
    body = card.split("\n---\n", 1)[1]
    return "\n".join(plain(token) for token in PARSER.parse(body) if token.type == "inline")


def tables(text):
    """Each table as rows of rendered cells."""
    found, tokens = [], PARSER.parse(text)
    for index, token in enumerate(tokens):
        if token.type == "table_open":
            found.append([])
        elif token.type == "tr_open":
            found[-1].append([])
        elif token.type in ("th_open", "td_open"):
            found[-1][-1].append(plain(tokens[index + 1]))
    return found


def table(text, first_heading):
    return next(rows[1:] for rows in tables(text) if rows[0][0] == first_heading)


def blocks(text, language):
    return [token.content for token in PARSER.parse(text) if token.type == "fence" and token.info == language]


def stored(name):
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored" / "format-1.zip") as archive:
        return archive.read(name)


def stored_soup():
    """The card, record and config that 0.1.0 wrote."""
    record, config = parse_record(SoupRecord, stored("soup/soup.json")), parse_config(stored("soup/config.json"))
    return stored("soup/README.md").decode(), record, config


def model_config(labels=LABELS, architecture="test_resnet", **preprocessing):
    fields = {"input_size": (3, 32, 32), "crop_pct": 0.9, "mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.25)}
    return ModelConfig(
        architecture=architecture,
        num_classes=len(labels),
        label_names=labels,
        preprocessing=Preprocessing(**fields | preprocessing),
    )


def data_record(**fields):
    data = DataRecord(
        hub_id="lab/tiles",
        config_name=None,
        group_column="patient",
        split=SplitSpec(),
        sizes={"train": 1600, "validation": 180, "test": 200},
        digests={},
    )
    return change(data, **fields)


def metrics(accuracy, labels=LABELS, **fields):
    base = Metrics(
        accuracy=accuracy,
        balanced_accuracy=0.81,
        precision=0.82,
        recall=0.83,
        f1=0.84,
        roc_auc=0.951,
        loss=0.31,
        calibration_error=0.042,
        group_accuracy=0.86,
        intervals={"accuracy": Interval(low=accuracy - 0.05, high=accuracy + 0.04)},
        classes=[
            ClassMetrics(label=name, samples=12, precision=0.5, recall=0.75, f1=0.6, roc_auc=0.9) for name in labels
        ],
        confusion=(np.eye(len(labels), dtype=int) * 9 + 1).tolist(),
    )
    return change(base, **fields)


def evaluation(labels=LABELS, **fields):
    base = Evaluation(
        split="test",
        samples=200,
        data_digest="d" * 64,
        status="clean",
        status_reason="No ingredient trained on these samples or their patients.",
        left_out=0,
        unlabelled=0,
        group_column="patient",
        groups=14,
        missing_classes=(),
        model=metrics(0.9, labels),
        best_single=metrics(0.885, labels),
        ensemble=metrics(0.92, labels),
        versus_best_single=Difference(
            value=0.015, interval=Interval(low=-0.01, high=0.04), verdict="no demonstrated gain"
        ),
        versus_ensemble=Difference(value=-0.02, interval=Interval(low=-0.035, high=-0.005), verdict="loss"),
    )
    return change(base, **fields)


def candidate(rank, repo=None, coefficient=None):
    return Candidate(
        name=f"{repo}@cycle-00{rank}" if repo else f"local-1/cycle-00{rank}",
        repo=repo,
        commit=str(rank % 10) * 40 if repo else None,
        digest="a" * 64,
        accuracy=0.9 - rank / 100,
        score=0.9 - rank / 100,
        diversity=rank / 50,
        accuracy_rank=rank,
        score_rank=rank,
        diversity_rank=4,
        front=1,
        rank=rank,
        position=None if coefficient is None else rank - 1,
        coefficient=coefficient,
    )


def soup_record(labels=LABELS, **fields):
    base = SoupRecord(
        architecture="test_resnet",
        digest="b" * 64,
        license="apache-2.0",
        known_licenses=("apache-2.0",),
        history_complete=True,
        data=data_record(),
        settings=BrewSettings(
            method="ddwa",
            top=None,
            ranking="nds",
            batchnorm="auto",
            split="validation",
            tau=None,
            ema=False,
            mixed_precision="no",
        ),
        method_title="Diversity-driven weight averaging",
        method_reference="A Histopathological Image Classification Method Based on Model Fusion in the Weight Space",
        candidates=(
            candidate(1, "me/a", 0.5),
            candidate(2, "you/b", 0.5),
            candidate(3, "them/c"),
            Candidate(name="them/vit", rejection="architecture is test_vit, not test_resnet"),
        ),
        start=None,
        best_single="me/a@cycle-001",
        batchnorm="refresh",
        trials=[
            Trial(size=size, batchnorm=kind, accuracy=accuracy, loss=0.3, score=accuracy)
            for size, kind, accuracy in [(1, "average", 0.89), (2, "average", 0.9), (2, "refresh", 0.91)]
        ],
        ensemble_by_size=(0.89, 0.92, 0.915),
        validation_samples=180,
        validation_status="clean",
        evaluation=evaluation(labels),
        cost=Cost(parameters=1200, soup_ms_per_sample=1.5, ensemble_ms_per_sample=3.1, device="cpu"),
        versions={"soup_hub": "0.1.0", "timm": "1.0.32"},
    )
    return change(base, **fields)


def cross_validated_record():
    counts = {"digest": "a" * 64, "ingredients": 2, "samples": 100, "groups": 7, "classes": 3, "accuracy": 0.9}
    folds = [Fold(**counts, score=score, best_single=0.8, probe=None, site=f"<{score}>") for score in (0.7, 0.9)]
    test = evaluation(status="unverified", model=metrics(0.6))
    made = Folds(by_site=True, folds=folds, final="average", collapsed=["retrain"], untrained=0, test=test)
    return soup_record(cross_validation=made, evaluation=evaluation(split="out-of-fold"))


def run_record(**fields):
    settings = TrainSettings(
        image_size=32,
        batch_size=16,
        lr=(0.001,),
        min_lr=None,
        weight_decay=0.01,
        seed=(0, 3),
        warmup_epochs=2,
        cycles=1,
        cycle_epochs=3,
        schedule="cyclic",
        gamma=0.5,
        augmentation=Augmentation(),
        freeze_backbone=False,
        pretrained=True,
        independent=False,
        objective="classification",
        age_column=None,
        sigma=5,
        temperature=0.1,
        mixed_precision="no",
        gradient_accumulation=1,
        processes=1,
    )
    start = Snapshot(
        name="start",
        leg="",
        cycle=0,
        digest="a" * 64,
        epoch=2,
        rate=None,
        train_loss=None,
        accuracy=0.5,
        loss=1.1,
        score=0.5,
    )
    cycle = change(
        start, name="cycle-001", cycle=1, epoch=5, rate=1e-5, train_loss=0.4, accuracy=0.875, loss=0.45, score=0.875
    )
    base = RunRecord(
        id="run",
        architecture="test_resnet",
        base_model="timm/test_resnet.r160_in1k",
        base_digest=None,
        license="apache-2.0",
        known_licenses=("apache-2.0",),
        history_complete=True,
        data=data_record(),
        settings=settings,
        snapshots=(start, cycle),
        versions={"timm": "1.0.32"},
    )
    return change(base, **fields)


def predictions(classes, samples=200):
    """Probabilities (N, C) that are mostly right, and labels (N,)."""
    labels = np.arange(samples) % classes
    odds = np.exp(np.random.default_rng(0).normal(size=(samples, classes)) + 2 * np.eye(classes)[labels])
    return odds / odds.sum(axis=1, keepdims=True), labels
