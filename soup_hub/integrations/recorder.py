"""The recorder: a real run, from a training loop of the user's own."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed, nn

from soup_hub.data.cohort import Cohort
from soup_hub.data.images.decoding import decode_image
from soup_hub.data.images.intensities import fit_scale
from soup_hub.data.inputs import EvalSet
from soup_hub.data.leaks import with_relatives
from soup_hub.data.naming import tidy
from soup_hub.data.split_data import SplitData
from soup_hub.errors import SoupError, checked_options, first_few
from soup_hub.hub.destination import Destination
from soup_hub.integrations.datasets import Samples
from soup_hub.integrations.live_model import LiveModel, has_new_head
from soup_hub.integrations.samples import classes_of, innermost, loader_of, recorded_data, transform_of
from soup_hub.integrations.transforms import applied, fields_of_transform
from soup_hub.models.averaging import State
from soup_hub.models.compatibility import mismatch
from soup_hub.models.weights import as_safetensors
from soup_hub.options.keywords import with_checks
from soup_hub.options.recording import RecordOptions
from soup_hub.options.shared import CROP_MODES, CheckpointOptions
from soup_hub.publishing.pushing import check_before_work, check_publishable, push_folder
from soup_hub.publishing.terms import terms_of
from soup_hub.scoring.criterion import Criterion
from soup_hub.scoring.passes import Scorer, true_float32
from soup_hub.sources.checkpoint_flags import GivenSettings, Provenance, label_names, merge_preprocessing
from soup_hub.sources.flag_checks import log_notes
from soup_hub.store.config import IntensityScale, ModelConfig
from soup_hub.store.disk import exclusive
from soup_hub.store.runs import OwnLoop, RunRecord
from soup_hub.tasks import task_of
from soup_hub.training.preparation import run_record
from soup_hub.training.run_folder import NewSnapshot, RunFolder
from soup_hub.training.running import run_id

log = logging.getLogger("soup_hub")

_CHECKED = 6  # validation samples
_OF_CHECKPOINTS = ("image_size", "fit", "mean", "std", "model_args", "lora_alpha")
_GREY_LEVELS = 1.0  # the mean gap between two libraries' resizing, at most


class Recorder:
    """Writes, and pushes, a run of any PyTorch loop. Make it before training begins, and call `snapshot()` as it goes.

    With several processes, the first does all the work, and none waits for another.
    It can be passed wherever a SOURCE is expected.
    """

    def __init__(self, output: str | os.PathLike[str], model: nn.Module, **keywords: Any) -> None:
        self._options = options = with_checks(RecordOptions(**keywords))
        self.folder = Path(output).absolute()
        if not is_first_process():
            return
        self._folder, self._model = RunFolder(self.folder), LiveModel(model)
        self._transform = options.transform or transform_of(options.validation)
        with _undisturbed(self._model.device):
            self._begin()

    def __fspath__(self) -> str:
        return os.fspath(self.folder)

    def snapshot(self) -> Path | None:
        """Store the model as it is now, with its validation logits, and push it. Returns its folder."""
        if not is_first_process():
            return None
        with _undisturbed(self._model.device):
            cycle = self._record.snapshots[-1].cycle + 1
            self._add(name := f"cycle-{cycle:03d}", cycle, self._checked_state())
        return self.folder / name

    def _begin(self) -> None:
        options, earlier = self._options, self._folder.earlier()
        identity, self._destination = run_id(earlier), None
        if options.push_to_hub and self._model.has_adapter:
            raise SoupError(
                "A recorded adapter is merged, so each snapshot holds the base model's weights. "
                "Leave out push_to_hub=. If you may share those, `soup-hub push` sends the run."
            )
        if options.push_to_hub:
            repo = Destination(options.push_to_hub, options.public, options.share_hashes)
            self._destination = check_before_work(repo, "run", identity)

        data, train, validation = recorded_data(options.train, options.validation, _labels(options), options)
        _note_overlap(data.cohort, train, validation)
        self._given, self._config = self._described(data.cohort, validation)
        self._validation = EvalSet(validation, self._config.preprocessing)
        state = self._checked_state()

        settings = OwnLoop(objective="recorded", select_by=task_of(self._config).metric(options.select_by))
        if earlier and earlier.snapshots:
            self._record = self._continued(earlier, data, validation, state)
            return
        base = self._model.base(state, self._config, options.start)
        data = SplitData.of(data.cohort, base.origins, data.spec)
        history = data.history("this run", base.origins, train, None)
        self._record = run_record(identity, options.license, base, self._config, data, validation, history, settings)
        if self._destination:
            subject = terms_of(self._record), self._record.architecture, self._record.data.hub_id
            check_publishable(self._destination, self.folder, *subject)
        with exclusive(self.folder, inside=True):
            self._folder.open(self._record, history)
        self._add("start", 0, state)

    def _continued(self, earlier: RunRecord, data: SplitData, validation: Cohort, state: State) -> RunRecord:
        """Only a model that is one of the run's snapshots is known to have seen what the run has, and no more."""
        stored, digests = (
            self._folder.stored_config(),
            data.record(validation, data.history("", (), None, None).trained).digests,
        )
        if not isinstance(earlier.settings, OwnLoop) or earlier.data.digests != digests:
            raise SoupError(f"{self._folder.path} holds another run. Choose another folder.")
        if stored is None or mismatch(self._config, stored) or stored.label_names != self._config.label_names:
            raise SoupError(f"{self._folder.path} holds a run of another model or transform. Choose another folder.")
        digest = hashlib.sha256(as_safetensors(state)).hexdigest()
        if any(each.digest == digest for each in earlier.snapshots if each.cycle or len(earlier.snapshots) == 1):
            return earlier
        if has_new_head(state, self._config) or digest == earlier.snapshots[0].digest:
            raise SoupError(
                f"{self._folder.path} holds a run already. Choose another folder. To go on with that run, load your "
                "checkpoint before making the Recorder."
            )
        log.warning(
            "The model is none of the snapshots in %s, so the run's figures will be unverified. To avoid that, save "
            "your checkpoints at the same steps as the snapshots.",
            self._folder.path,
        )
        with exclusive(self.folder, inside=True):
            self._folder.open(record := earlier.model_copy(update={"history_complete": False}))
        return record

    @checked_options()
    def _described(self, whole: Cohort, validation: Cohort) -> tuple[GivenSettings, ModelConfig]:
        """A keyword wins over what the transform shows."""
        options, scale = self._options, fit_scale(whole)
        is_seen = isinstance(innermost(options.validation), Samples) or loader_of(options.validation)
        if (scale != IntensityScale() or whole.roles.dicom) and not is_seen:
            raise SoupError(
                "The images are DICOM or have more than 8 bits, and nothing shows that your loop gives them the same "
                "shades as soup_hub. Train on the data sets of soup_hub.split(), and pass those."
            )
        shared = {name: getattr(options, name) for name in _OF_CHECKPOINTS}
        task = options.roles.task or whole.label_kind.name
        given = GivenSettings.of(
            CheckpointOptions(model=options.architecture, labels=whole.label_names, task=task, **shared)
        )
        shown: dict[str, Any] = {}
        if self._transform:
            shown = fields_of_transform(self._transform, self._own_inputs(validation, scale, 1).shape[2:])
        geometry = {"crop_pct": options.crop_pct, "interpolation": options.interpolation}
        layers = [(Provenance.FLAG, geometry), *given.layers("", None), (Provenance.STORED, shown)]
        if lacking := [name for name in ("size", "mean", "std") if not any(each.get(name) for _, each in layers)]:
            keywords = ", ".join(f"{name.replace('size', 'image_size')}=" for name in lacking)
            raise SoupError(
                f"Pass a validation transform= of timm or torchvision, or state what yours does: {keywords}."
            )
        used, _ = merge_preprocessing(layers, len(self._model.mode), 2)
        given = replace(given, image_size=(*used.input_size[1:],), mean=used.mean, std=used.std)  # type: ignore[arg-type]
        log_notes([found := self._model.read(given)])
        return given, found.config.model_copy(
            update={"preprocessing": used.model_copy(update={"intensity_scale": scale})}
        )

    def _own_inputs(self, cohort: Cohort, scale: IntensityScale, count: int) -> torch.Tensor:
        if loader := loader_of(self._options.validation):
            images = [loader(str(name)) for name in cohort.names[:count]]
        else:
            images = [decode_image(cohort.read(row), scale).convert(self._model.mode) for row in range(count)]
        made = [applied(self._transform, image) for image in images]
        if len({each.shape for each in made}) > 1:
            raise SoupError("The transform gives inputs of several sizes, and timm's gives one. Add a crop to it.")
        return torch.stack(made)

    def _checked_state(self) -> State:
        """The model's weights, once plain timm is seen to give its logits with them, from the files."""
        state, inputs, model = self._model.read(self._given).read(), self._validation, self._model
        rows = np.arange(min(_CHECKED, len(inputs)))
        ours = theirs = inputs.batch(rows)
        if self._transform:
            theirs = self._own_inputs(inputs.cohort, inputs.preprocessing.intensity_scale, len(rows))
        if theirs.shape != ours.shape:
            raise SoupError(f"The transform gives inputs of {[*theirs.shape[1:]]}, and not of {[*ours.shape[1:]]}.")
        self._scorer = Scorer(self._config, alone=model.device)
        plain = torch.from_numpy(self._scorer.logits(state, inputs, rows))
        with true_float32():
            same_input = model.logits(ours, plain.shape[1])
            own = model.logits(theirs, plain.shape[1]) if self._transform else same_input
        levels = 255 * float(np.mean(self._config.preprocessing.std)) * float((theirs - ours).abs().mean())
        if not levels <= _GREY_LEVELS:
            cause = (
                f"Its inputs differ by {levels:.1f} of 255 grey levels on average from timm's, which are made with "
                f"{_in_words(self._config)}. Pass the validation transform, without random steps, or state what it "
                "does with image_size=, fit=, crop_pct=, interpolation=, mean= and std=."
            )
        elif same_input.shape != plain.shape or not (same_input - plain).abs().max() <= model.tolerance * (
            plain.abs().max() + 0.1
        ):
            cause = (
                f"The inputs agree, so the model computes more than timm's {self._config.architecture} does. Pass the "
                "timm model itself, with the arguments that it was built with as model_args=."
            )
        else:
            return state
        row = int((own - plain).abs().amax(dim=1).argmax()) if own.shape == plain.shape else 0
        yours, timms = (first_few((f"{each:.4f}" for each in logits[row]), 8) for logits in (own, plain))
        raise SoupError(
            f"Plain timm does not reproduce the model's logits, so nothing was recorded. "
            f"For {inputs.cohort.names[row]}:\n"
            f"  the model:  {yours}\n  plain timm: {timms}\n{cause}"
        )

    def _add(self, name: str, cycle: int, state: State) -> None:
        cohort, figures = self._validation.cohort, dict.fromkeys(("accuracy", "loss", "rate", "train_loss"))
        logits = self._scorer.logits(state, self._validation) if cycle else None
        del self._scorer  # its copy of the model leaves the device
        if logits is not None and cohort.labelled.all():
            figures |= Criterion(task_of(self._config), cohort.labels, self._record.settings.select_by).figures(logits)
        config = self._config.model_copy(update={"license": self._record.license})
        fields = {"name": name, "leg": "", "cycle": cycle, "epoch": cycle, **figures}
        with exclusive(self.folder, inside=True):
            if self._folder.earlier() != self._record:
                raise SoupError(f"The run in {self.folder} was changed by something else. Record into another folder.")
            self._record = self._folder.add(self._record, NewSnapshot(fields, config, state, logits, None))
        if self._destination:
            try:
                push_folder(self.folder, self._destination)
            except SoupError as error:
                log.warning("The push failed. Training goes on, and the next snapshot tries again. %s", error)


def is_first_process() -> bool:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank() == 0
    return int(os.environ.get("RANK", os.environ.get("LOCAL_RANK", 0))) <= 0


@contextmanager
def _undisturbed(device: torch.device) -> Iterator[None]:
    """The loop draws the same random numbers as without a recorder."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.inference_mode(False):
        yield


def _labels(options: RecordOptions) -> tuple[str, ...]:
    numbered = [*filter(None, map(classes_of, (options.train, options.validation)))]
    if (labels := label_names(options.labels) or next(iter(numbered), None)) is None:
        raise SoupError("Pass labels=, with the name of each of the model's outputs, in order.")
    for classes in numbered:
        if [*map(tidy, classes)] != [*map(tidy, labels)]:
            raise SoupError(
                f"The data set numbers its classes as {first_few(classes, 12)}, and the labels are "
                f"{first_few(labels, 12)}. The model would learn each class under another's name."
            )
    return labels


def _note_overlap(whole: Cohort, train: Cohort, validation: Cohort) -> None:
    shared = with_relatives(whole, np.isin(whole.positions, train.positions)) & np.isin(
        whole.positions, validation.positions
    )
    if shared.any():
        log.warning(
            "%d of the %d validation samples are training samples, copies of them, or of their patients: %s. "
            "brew will leave them out. soup_hub.split() keeps them apart.",
            *(shared.sum(), len(validation), first_few(whole.names[shared], 3)),
        )


def _in_words(config: ModelConfig) -> str:
    used, fits = config.preprocessing, {mode: fit for fit, mode in CROP_MODES.items()}
    fields = {"image_size": used.input_size[1:], "fit": fits[used.crop_mode]}
    fields |= used.model_dump(include={"crop_pct", "interpolation", "mean", "std"})
    return ", ".join(f"{name}={value!r}" for name, value in fields.items())
