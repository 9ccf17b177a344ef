"""A study's runs and finished experiments on disk, each under a hash of all that it depends on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from soup_hub.options.keywords import several
from soup_hub.processes import on_main
from soup_hub.store.disk import write_bytes
from soup_hub.store.output_folder import slug
from soup_hub.studies.experiments import Experiment, Setup, key_of
from soup_hub.studies.study_results import EnsembleMeasurements, Measurements, SoupMeasurements
from soup_hub.training.running import prepare_runs, train_prepared
from soup_hub.training.settings import check_options
from soup_hub.training.trials import Trials

RUNS, RESULTS = "runs", "results"

_MEASUREMENTS: TypeAdapter[Measurements] = TypeAdapter(SoupMeasurements | EnsembleMeasurements)


class Workspace:
    def __init__(self, folder: Path) -> None:
        self._runs, self._results = folder / RUNS, folder / RESULTS

    def load(self, experiment: Experiment) -> Measurements | None:
        try:
            return _MEASUREMENTS.validate_json(self._file(experiment).read_bytes())
        except (FileNotFoundError, ValidationError):  # the runs remain, so it is only measured again
            return None

    def store(self, experiment: Experiment, measured: Measurements) -> None:
        write_bytes(self._file(experiment), measured.model_dump_json().encode())

    def run(
        self,
        experiment: Experiment,
        group: str,
        schedule: Literal["cyclic", "constant", "step"],
        seed: int,
        *,
        rates: Sequence[float] = (),
        gamma: float | None = None,
    ) -> Path:
        """Train a run, or go on with it, or find it finished."""
        setup = experiment.setups[group]
        rates = list(rates or several(setup.options.lr or ()))
        words = [experiment.dataset, experiment.architecture, group or schedule, f"seed{seed}"]
        words += [] if experiment.fold is None else [f"fold{experiment.fold}"]
        key = key_of(setup.key, schedule, seed, rates, gamma)
        folder = on_main(lambda: self._folder("-".join(map(slug, words)), key, setup))
        options = replace(setup.options, output=folder, schedule=schedule, seed=seed, lr=rates or None)
        options = replace(
            options, min_lr=options.min_lr if schedule == "cyclic" else None, gamma=gamma or options.gamma
        )
        check_options(options)
        return train_prepared([Trials(job) for job in prepare_runs(options)], options).folder

    def _folder(self, name: str, key: str, setup: Setup) -> Path:
        """A run that differs only in its name, or by having fewer cycles, is taken over rather than trained again."""
        folder = self._runs / f"{name}-{key}-{setup.settings.cycles}"
        alike = {int(run.name.rpartition("-")[2]): run for run in self._runs.glob(f"*-{key}-*[0-9]")}
        if setup.settings.cycles in alike:
            return alike[setup.settings.cycles]
        shorter = [cycles for cycles in alike if cycles < setup.settings.cycles]
        return alike[max(shorter)].rename(folder) if shorter else folder

    def _file(self, experiment: Experiment) -> Path:
        return self._results / f"{experiment.key}.json"
