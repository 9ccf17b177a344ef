"""A study's runs and finished cells on disk, each under a fingerprint of all that it depends on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from soup_hub.disk import write_bytes
from soup_hub.processes import on_main
from soup_hub.studies.cells import Cell, Setup, fingerprint
from soup_hub.studies.findings import EnsembleFindings, Findings, SoupFindings
from soup_hub.studies.outputs import slug
from soup_hub.training.pipeline import train

RUNS, RESULTS = "runs", "results"

_FINDINGS: TypeAdapter[Findings] = TypeAdapter(SoupFindings | EnsembleFindings)


class Workspace:
    def __init__(self, folder: Path) -> None:
        self._runs, self._results = folder / RUNS, folder / RESULTS

    def load(self, cell: Cell) -> Findings | None:
        try:
            return _FINDINGS.validate_json(self._file(cell).read_bytes())
        except (FileNotFoundError, ValidationError):  # the runs remain, so it is only measured again
            return None

    def store(self, cell: Cell, findings: Findings) -> None:
        write_bytes(self._file(cell), findings.model_dump_json().encode())

    def run(
        self,
        cell: Cell,
        group: str,
        schedule: Literal["cyclic", "constant", "step"],
        seed: int,
        *,
        rates: Sequence[float] = (),
        gamma: float | None = None,
    ) -> Path:
        """Train a run, or go on with it, or find it finished."""
        setup = cell.setups[group]
        rates = list(rates or [setup.lr])
        words = [cell.dataset, cell.architecture, group or schedule, f"seed{seed}"]
        words += [] if cell.fold is None else [f"fold{cell.fold}"]
        key = fingerprint(setup.key, schedule, seed, rates, gamma)
        folder = on_main(lambda: self._folder("-".join(map(slug, words)), key, setup))
        options = setup.options.model_dump(exclude_none=True)
        options |= {"lr": rates, "encoder": setup.encoder}
        options |= {"split_seed": setup.options.split_seed or 0, "fold": cell.fold or 0}
        options |= {} if schedule == "cyclic" else {"min_lr": None}
        options |= {} if gamma is None else {"gamma": gamma}
        return train(setup.model, setup.data.dataset, folder, schedule=schedule, seed=seed, **options).folder

    def _folder(self, name: str, key: str, setup: Setup) -> Path:
        """A run that differs only in its name, or by having fewer cycles, is taken over rather than trained again."""
        folder = self._runs / f"{name}-{key}-{setup.cycles}"
        alike = {int(run.name.rpartition("-")[2]): run for run in self._runs.glob(f"*-{key}-*[0-9]")}
        if setup.cycles in alike:
            return alike[setup.cycles]
        shorter = [cycles for cycles in alike if cycles < setup.cycles]
        return alike[max(shorter)].rename(folder) if shorter else folder

    def _file(self, cell: Cell) -> Path:
        return self._results / f"{cell.key}.json"
