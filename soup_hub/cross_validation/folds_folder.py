"""The folder of a cross-validation. `folds.json` says what is being made there, so that nothing else joins it."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from soup_hub.brewing.calibration import assumed_prevalence, with_temperature
from soup_hub.brewing.soup_folder import Kept, SoupFolder, check_replacing, check_terms
from soup_hub.brewing.writing import SoupWriter
from soup_hub.cross_validation.final_model import FinalModel
from soup_hub.cross_validation.out_of_fold import Pooled, suit_threshold
from soup_hub.cross_validation.planning import Begun, Plan
from soup_hub.data.cohort import group_hashes
from soup_hub.data.inputs import EvalSet
from soup_hub.hub.destination import Destination
from soup_hub.models.batchnorm import has_batchnorm
from soup_hub.options.brewing import CrossValidateOptions
from soup_hub.publishing.terms import terms_of
from soup_hub.report.mistakes import is_page, outdated
from soup_hub.report.predictions import check_predictions_file
from soup_hub.scoring.passes import Scorer
from soup_hub.store.config import ModelConfig
from soup_hub.store.disk import atomic, file_digest, sweep, write_bytes
from soup_hub.store.files import (
    FINAL_RUN,
    FOLD_RUN,
    FOLDS_INDEX,
    PREDICTIONS,
    SOUP_FOLDER,
    WEIGHTS,
    parsing,
)
from soup_hub.store.migrations import FOLDS_MIGRATIONS, Document, migrate
from soup_hub.store.output_folder import OutputFolder
from soup_hub.store.runs import ModelTrial, TrainSettings
from soup_hub.store.soups import BrewSettings, Fold, Folds, SoupRecord
from soup_hub.tasks import task_of
from soup_hub.training.preparation import Job
from soup_hub.training.run_folder import RunFolder

_WORK = "cross-validation"


class FoldsFolder(OutputFolder):
    index = FOLDS_INDEX
    holds_models = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.soup, self.predictions = SoupFolder(path / SOUP_FOLDER), path / PREDICTIONS
        self.final_run, self._index = path / FINAL_RUN, path / FOLDS_INDEX

    def run(self, fold: int) -> Path:
        return self.path / FOLD_RUN.format(fold)

    def begun(self) -> list[Begun]:
        """For each of its models."""
        if not self._has_snapshots():
            return []
        with self._reading() as index:
            return [
                Begun(
                    TrainSettings.model_validate({"lr": [1]} | each["settings"]),  # a trial's rate is not there
                    tuple(each["left_to_trials"]),
                    ModelConfig.model_validate(each["model"]),
                )
                for each in (index, *index.get("other_models", {}).values())
            ]

    def check_places(
        self, plan: Plan, options: CrossValidateOptions, destination: Destination | None, kept: Kept
    ) -> Kept:
        """Refuse now what would stand in the way of the results. Returns `kept` with the `data_versions`."""
        self.soup.check()
        check_predictions_file(self.predictions, "Move it elsewhere.")
        labels, origins = plan.cohort.label_names, plan.whole.base.origins
        versions = check_replacing(self.soup, labels, plan.cohort, origins, destination, options)
        if destination:
            run = plan.whole.record("", options.license)
            check_terms(self.soup, destination, terms_of(run), kept, run.architecture, run.data.hub_id)
        return replace(kept, data_versions=versions)

    def begin(self, plans: Sequence[Plan], brewing: BrewSettings, *, keep: bool) -> bool:
        """Start these `plans`, or go on with the same ones. Returns whether to `keep` snapshots: once so, always so."""
        wanted = json.loads(json.dumps(_describe(*plans)))
        if self._has_snapshots():
            with self._reading() as index:
                keep = not index.pop("discards_snapshots", False) or keep
                self.check_same(_WORK, index, wanted, "Repeat its command to resume it, or choose another --output.")
        for soup in filter(None, map(self.brewed, range(len(plans[0].folds)))):
            free = {"mixed_precision", *["ensemble"] * soup.settings.ensemble}
            was, now = ({name: value for name, value in each if name not in free} for each in (soup.settings, brewing))
            fix = f"Repeat its command, or delete {self.path / FOLD_RUN.format('*') / SOUP_FOLDER} to make them again."
            self.check_same(_WORK, was, now, fix)
        for target in (self._index, self.soup.path, self.predictions):
            sweep(target)
        write_bytes(self._index, json.dumps(wanted | {"discards_snapshots": not keep}, indent=1).encode() + b"\n")
        return keep

    def brewed(self, fold: int) -> SoupRecord | None:
        """The fold's soup, if it is finished and whole."""
        folder = SoupFolder(self.run(fold) / SOUP_FOLDER)
        record = folder.earlier() if (weights := folder.path / WEIGHTS).is_file() else None
        return record if record and file_digest(weights) == record.digest else None

    def write_final(
        self,
        final: FinalModel,
        pooled: Pooled,
        plan: Plan,
        settings: BrewSettings,
        options: CrossValidateOptions,
        kept: Kept,
        model_trials: tuple[ModelTrial, ...],
    ) -> SoupRecord:
        """Its history is that of a run on all the folds' samples, as each has at least had a say in it."""
        if options.mistakes is None:
            self._mark_outdated(pooled.folds)
        whole, members, clinical = plan.whole, list(final.members), pooled.evaluation.clinical
        config = members[0].config
        state = with_temperature(final.state, config, pooled.temperature)
        learned = EvalSet(pooled.cohort, config.preprocessing)
        pooled, check = suit_threshold(
            pooled, lambda: task_of(config).probabilities(Scorer(config, alone=True).logits(state, learned))
        )
        trained = np.concatenate([item.origin.hashes.samples["train"] for item in members if item.origin.hashes])
        sites = plan.sites or [None] * len(pooled.folds)
        folds = tuple(fold.model_copy(update={"site": site}) for fold, site in zip(pooled.folds, sites, strict=True))
        with atomic(self.soup.path) as draft:
            writer = SoupWriter(draft, state, config, pooled.threshold, members, plan.cohort, settings, options)
            inputs, test = EvalSet(plan.test.cohort if plan.test else pooled.cohort, config.preprocessing), None
            if plan.test and clinical:
                test = writer.evaluate(plan.test, writer.predict(inputs), clinical.positive, options.site_column)
            return writer.finish(
                self.soup,
                kept,
                whole.history,
                inputs,
                (pooled.probabilities, pooled.cohort.labels),
                data=whole.data.record(None, whole.history.trained),
                candidates=tuple(
                    item.candidate(position=position, coefficient=final.members[item])
                    for position, item in enumerate(members)
                ),
                model_trials=model_trials,
                start=None,
                prevalence=assumed_prevalence(members, plan.cohort.split("train")),
                temperature=pooled.temperature,
                best_single="",
                batchnorm="refresh" if final.refreshed else "average" if has_batchnorm(final.state) else "none",
                trials=(),
                ensemble_by_size=(),
                validation_samples=0,
                validation_status=pooled.evaluation.status,
                evaluation=pooled.evaluation,
                cross_validation=Folds(
                    by_site=bool(plan.sites),
                    folds=folds,
                    final=final.way,
                    collapsed=final.collapsed,
                    untrained=int((~np.isin(whole.train.ids, trained)).sum()),
                    test=test,
                    threshold_check=check,
                    cut_short=final.cut_short,
                ),
            )

    def _mark_outdated(self, folds: Sequence[Fold]) -> None:
        """A page beside the folds shows their soups' mistakes, which change only if those are brewed again."""
        old = self.soup.earlier()
        before = old.cross_validation.folds if old and old.cross_validation else folds
        if [fold.digest for fold in before] != [fold.digest for fold in folds]:
            for page in list(filter(is_page, self.path.glob("*"))):
                write_bytes(page, outdated(page))

    def _has_snapshots(self) -> bool:
        """Until then, the index binds nothing."""
        runs = *self.path.glob(FOLD_RUN.format("[0-9]*")), self.final_run
        return any(RunFolder(run).stored_settings() for run in runs)

    @contextmanager
    def _reading(self) -> Iterator[Document]:
        with parsing(FOLDS_INDEX, self._index.read_bytes()) as index:
            migrate(index, FOLDS_INDEX, FOLDS_MIGRATIONS)
            yield index


def _describe(plan: Plan, *others: Plan) -> dict[str, Any]:
    """All that the runs depend on."""
    whole = plan.whole
    cuts = "".join(split for fold in plan.folds for split in fold.data.cohort.splits.tolist())
    return {
        "format_version": len(FOLDS_MIGRATIONS) + 1,
        "folds": len(plan.folds),
        "by_site": bool(plan.sites),
        "split_seed": whole.data.spec.seed,
        **_describe_model(whole),
        **({"other_models": {n: _describe_model(each.whole) for n, each in enumerate(others, 2)}} if others else {}),
        "data": {
            "samples": plan.cohort.digest[:16],
            "patients": hashlib.sha256(group_hashes(plan.cohort).astype("<u8").tobytes()).hexdigest()[:16],
            "folds": hashlib.sha256(cuts.encode()).hexdigest()[:16],
        },
    }


def _describe_model(job: Job) -> dict[str, Any]:
    return {
        "base": {"name": job.base.timm_name, "digest": job.base.digest},
        "model": job.config.model_dump(mode="json"),
        "settings": job.settings.model_dump(mode="json", exclude={"lr"} & set(job.undecided)),
        "left_to_trials": job.undecided,
    }
