"""The folder of a cross-validation. `folds.json` says what is being made there, so that nothing else joins it."""

import hashlib
import json
from pathlib import Path
from typing import Any

from soup_hub.cross_validation.planning import Begun, Plan
from soup_hub.data.cohort import group_hashes
from soup_hub.data.listing.sample_tables import flattened
from soup_hub.errors import SoupError
from soup_hub.models.weights import file_digest
from soup_hub.store.base import check_format
from soup_hub.store.config import ModelConfig
from soup_hub.store.disk import model_folder, sweep, write_bytes
from soup_hub.store.files import (
    FINAL_RUN,
    FOLD_RUN,
    FOLDS_INDEX,
    PREDICTIONS,
    SOUP_FOLDER,
    SOUP_INDEX,
    WEIGHTS,
    parse_record,
    parsing,
)
from soup_hub.store.runs import TrainSettings
from soup_hub.store.soups import BrewSettings, SoupRecord
from soup_hub.training.run_folder import RunFolder

_FORMAT_VERSION = 2  # adds the fit


class FoldsFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.soup, self.predictions = path, path / SOUP_FOLDER, path / PREDICTIONS
        self.final_run, self._index = path / FINAL_RUN, path / FOLDS_INDEX

    def run(self, fold: int) -> Path:
        return self.path / FOLD_RUN.format(fold)

    def check(self) -> None:
        if not model_folder(self.path).joinpath(FOLDS_INDEX).is_file() and (
            self.path.is_file() or any(not entry.name.startswith(".") for entry in self.path.glob("*"))
        ):
            raise SoupError(f"{self.path} holds something that is no cross-validation. Choose a new or empty --output.")

    def begun(self) -> Begun | None:
        if (earlier := self._earlier()) is None:
            return None
        with parsing(FOLDS_INDEX, earlier) as index:
            settings = TrainSettings.model_validate({"lr": [1]} | index["settings"])  # a trial's rate is not there
            return Begun(settings, tuple(index["left_to_trials"]), ModelConfig.model_validate(index["model"]))

    def begin(self, plan: Plan, brewing: BrewSettings) -> None:
        """Start `plan`, or go on with the same one."""
        self.check()
        wanted = json.loads(json.dumps(_describe(plan)))
        if earlier := self._earlier():
            with parsing(FOLDS_INDEX, earlier) as index:
                index |= {"format_version": _FORMAT_VERSION, "settings": {"fit": "crop"} | index["settings"]}
                self._refuse_other(index, wanted, "Repeat its command to resume it, or choose another --output.")
        for soup in filter(None, map(self.brewed, range(len(plan.folds)))):
            was, now = (each.model_dump(exclude={"mixed_precision"}) for each in (soup.settings, brewing))
            fix = f"Repeat its command, or delete {self.path / FOLD_RUN.format('*') / SOUP_FOLDER} to brew them again."
            self._refuse_other(was, now, fix)
        for target in (self._index, self.soup, self.predictions):
            sweep(target)
        write_bytes(self._index, json.dumps(wanted, indent=1).encode() + b"\n")

    def brewed(self, fold: int) -> SoupRecord | None:
        """The fold's soup, if it is finished and whole."""
        folder = self.run(fold) / SOUP_FOLDER
        if not ((folder / SOUP_INDEX).is_file() and (folder / WEIGHTS).is_file()):
            return None
        record = parse_record(SoupRecord, (folder / SOUP_INDEX).read_bytes())
        return record if file_digest(folder / WEIGHTS) == record.digest else None

    def _earlier(self) -> bytes | None:
        """The index, once any run has a snapshot."""
        if not any(
            RunFolder(run).stored_settings() for run in (*self.path.glob(FOLD_RUN.format("[0-9]*")), self.final_run)
        ):
            return None
        with parsing(FOLDS_INDEX, content := self._index.read_bytes()) as index:
            check_format(index, FOLDS_INDEX, _FORMAT_VERSION)
        return content

    def _refuse_other(self, earlier: dict[str, Any], wanted: dict[str, Any], fix: str) -> None:
        was, now = flattened(earlier), flattened(wanted)
        if differences := [
            f"  {key.removeprefix('settings.')}: {was.get(key)} there, {now.get(key)} now"
            for key in was | now
            if was.get(key) != now.get(key)
        ]:
            heading = f"{self.path} holds a cross-validation with other settings or data:"
            raise SoupError("\n".join([heading, *differences, fix]))


def _describe(plan: Plan) -> dict[str, Any]:
    """All that the runs depend on."""
    whole, base = plan.whole, plan.whole.base
    cuts = "".join(split for fold in plan.folds for split in fold.data.cohort.splits.tolist())
    return {
        "format_version": _FORMAT_VERSION,
        "folds": len(plan.folds),
        "by_site": bool(plan.sites),
        "split_seed": whole.data.spec.seed,
        "base": {"name": base.timm_name, "digest": base.digest},
        "model": whole.config.model_dump(mode="json"),
        "settings": whole.settings.model_dump(mode="json", exclude={"lr"} & set(plan.undecided)),
        "left_to_trials": plan.undecided,
        "data": {
            "samples": plan.cohort.digest[:16],
            "patients": hashlib.sha256(group_hashes(plan.cohort).astype("<u8").tobytes()).hexdigest()[:16],
            "folds": hashlib.sha256(cuts.encode()).hexdigest()[:16],
        },
    }
