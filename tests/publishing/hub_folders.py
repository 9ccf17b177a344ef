"""Run and soup folders with a few bytes of weights, built from the records."""

import hashlib

import numpy as np
from safetensors.numpy import save

from soup_hub.options.data import SplitSpec
from soup_hub.report.card_file import write_card
from soup_hub.report.cards import run_card, soup_card
from soup_hub.store.config import dump_config
from soup_hub.store.disk import write_bytes
from soup_hub.store.files import LOGITS, RUN_INDEX, SAMPLES, SOUP_INDEX, dump_record
from soup_hub.store.results import Evaluation
from soup_hub.store.runs import Augmentation, DataRecord, RunRecord, Snapshot, TrainSettings
from soup_hub.store.soups import BrewSettings, Cost, SoupRecord
from tests.report.samples import candidate, metrics, model_config

DATA = DataRecord(hub_id=None, config_name=None, group_column=None, split=SplitSpec(), sizes={}, digests={})
LABELS = ("benign", "malignant")
CONFIG = model_config(LABELS, "resnet18")
HASHES = save({name: np.arange(3, dtype=np.uint64) for name in ("trained", "selected")})
PRIVATE_FILES = ("groups.safetensors", ".resume/optimizer.bin", "patient-0042.png", "predictions.csv")


def draw_nothing(monkeypatch):
    """Drawing takes most of a small brew's time."""
    for name in ("draw_evaluation", "_draw_selection"):
        monkeypatch.setattr(f"soup_hub.report.cards.{name}", lambda *_, **__: ())


def weights(value):
    return save({"fc.weight": np.full((2, 3), value, dtype=np.float32)})


def write_run(folder, cycles=2, run_id="first", offset=0):
    """A start and `cycles` snapshots, written in the trainer's order. Calling it again extends the run."""
    snapshots = []
    for cycle in range(cycles + 1):
        name = f"cycle-{cycle:03}" if cycle else "start"
        digest = _write_model(folder / name, cycle + offset)
        scores = {"rate": None, "train_loss": None, "accuracy": None, "loss": None}
        snapshots.append(Snapshot(name=name, leg="", cycle=cycle, digest=digest, epoch=cycle, **scores))
    if logits := {snapshot.name: np.full((4, 2), snapshot.cycle, dtype=np.float32) for snapshot in snapshots[1:]}:
        write_bytes(folder / LOGITS, save(logits))
    settings = TrainSettings(
        **{"image_size": 32, "batch_size": 8, "lr": (0.1,), "min_lr": None, "weight_decay": 0, "seed": (0,)},
        **{"warmup_epochs": 1, "cycles": 9, "cycle_epochs": 1, "schedule": "cyclic", "gamma": 1},
        **{"augmentation": Augmentation(), "freeze_backbone": False, "pretrained": False, "independent": False},
        **{"objective": "classification", "age_column": None, "sigma": 1, "temperature": 1},
        **{"mixed_precision": "no", "gradient_accumulation": 1, "processes": 1},
    )
    run = RunRecord(
        id=run_id, base_model=None, base_digest=None, settings=settings, snapshots=tuple(snapshots), **_SHARED
    )
    return _finish(folder, RUN_INDEX, run)


def write_soup(folder, value=1, figures=("confusion.png", "roc.png")):
    evaluation = Evaluation(
        **{"split": "test", "samples": 4, "data_digest": "", "status": "clean", "status_reason": "", "left_out": 0},
        **{"unlabelled": 0, "group_column": None, "groups": None, "missing_classes": (), "model": metrics(0.5, LABELS)},
    )
    settings = BrewSettings(
        **{"method": "ddwa", "top": None, "ranking": "nds", "batchnorm": "auto", "split": "validation"},
        **{"tau": None, "ema": False, "mixed_precision": "no"},
    )
    cost = Cost(parameters=6, soup_ms_per_sample=1, ensemble_ms_per_sample=2, device="cpu")
    soup = SoupRecord(
        **{"digest": _write_model(folder, value), "settings": settings, "method_title": "", "method_reference": ""},
        **{
            "candidates": (candidate(1, coefficient=1),),
            "start": None,
            "best_single": "",
            "batchnorm": "none",
            "trials": (),
        },
        **{"ensemble_by_size": (), "validation_samples": 4, "validation_status": "clean"},
        **{"evaluation": evaluation, "cost": cost, "figures": figures},
        **_SHARED,
    )
    for name in figures:
        write_bytes(folder / name, f"{name} of soup {value}".encode())
    return _finish(folder, SOUP_INDEX, soup)


_SHARED = {"architecture": "resnet18", "license": None, "known_licenses": (), "history_complete": True}
_SHARED |= {"data": DATA, "versions": {}}


def _write_model(folder, value):
    write_bytes(folder / "config.json", dump_config(CONFIG))
    write_bytes(folder / "model.safetensors", weights(value))
    return hashlib.sha256(weights(value)).hexdigest()


def _finish(folder, index, record):
    for name in PRIVATE_FILES:
        write_bytes(folder / name, b"patient-0042")
    write_bytes(folder / SAMPLES, HASHES)
    write_card(folder, (run_card if index == RUN_INDEX else soup_card)(record, CONFIG))
    write_bytes(folder / index, dump_record(record))
    return folder
