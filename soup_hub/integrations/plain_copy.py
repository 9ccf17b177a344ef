"""The config of a user's model and transform, and the check that plain timm equals them under it."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from soup_hub.data.cohort import Cohort
from soup_hub.data.images.decoding import decode_image
from soup_hub.data.images.intensities import fit_scale
from soup_hub.data.inputs import EvalSet
from soup_hub.errors import SoupError, checked_options, first_few
from soup_hub.integrations.datasets import Samples
from soup_hub.integrations.live_model import LiveModel
from soup_hub.integrations.samples import innermost, loader_of, transform_of
from soup_hub.integrations.transforms import applied, fields_of_transform
from soup_hub.models.averaging import State
from soup_hub.options.recording import RecordOptions
from soup_hub.options.shared import CROP_MODES, CheckpointOptions
from soup_hub.scoring.passes import Scorer, true_float32
from soup_hub.sources.checkpoint_flags import GivenSettings, Provenance, merge_preprocessing
from soup_hub.sources.flag_checks import log_notes
from soup_hub.store.config import IntensityScale, ModelConfig

_CHECKED = 6  # validation samples
_OF_CHECKPOINTS = ("image_size", "fit", "mean", "std", "model_args", "lora_alpha")
_GREY_LEVELS = 1.0  # the mean gap between two libraries' resizing, at most


class PlainCopy:
    def __init__(self, model: LiveModel, options: RecordOptions, whole: Cohort, validation: Cohort) -> None:
        self._model, self._options = model, options
        self._transform = options.transform or transform_of(options.validation)
        self._given, self.config = self._described(whole, validation)
        self.validation = EvalSet(validation, self.config.preprocessing)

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

    def checked(self) -> tuple[State, Scorer]:
        """The model's weights, once plain timm is seen to give its logits with them; and what can score them."""
        state, inputs, model = self._model.read(self._given).read(), self.validation, self._model
        rows = np.arange(min(_CHECKED, len(inputs)))
        ours = theirs = inputs.batch(rows)
        if self._transform:
            theirs = self._own_inputs(inputs.cohort, inputs.preprocessing.intensity_scale, len(rows))
        if theirs.shape != ours.shape:
            raise SoupError(f"The transform gives inputs of {[*theirs.shape[1:]]}, and not of {[*ours.shape[1:]]}.")
        scorer = Scorer(self.config, alone=model.device)
        plain = torch.from_numpy(scorer.logits(state, inputs, rows))
        with true_float32():
            same_input = model.logits(ours, plain.shape[1])
        levels = 255 * float(np.mean(self.config.preprocessing.std)) * float((theirs - ours).abs().mean())
        reach = model.tolerance * (plain.abs().max() + 0.1)
        if not levels <= _GREY_LEVELS:
            cause = (
                f"Its inputs differ by {levels:.1f} of 255 grey levels on average from timm's, which are made with "
                f"{_in_words(self.config)}. Pass the validation transform, without random steps, or state what it "
                "does with image_size=, fit=, crop_pct=, interpolation=, mean= and std=."
            )
        elif same_input.shape != plain.shape or not (same_input - plain).abs().max() <= reach:
            cause = (
                f"The inputs agree, so the model computes more than timm's {self.config.architecture} does. Pass the "
                "timm model itself, with the arguments that it was built with as model_args=."
            )
        else:
            return state, scorer
        with true_float32():
            own = model.logits(theirs, plain.shape[1])
        row = int((own - plain).abs().amax(dim=1).argmax()) if own.shape == plain.shape else 0
        yours, timms = (first_few((f"{each:.4f}" for each in logits[row]), 8) for logits in (own, plain))
        raise SoupError(
            f"Plain timm does not reproduce the model's logits, so nothing was recorded. "
            f"For {inputs.cohort.names[row]}:\n"
            f"  the model:  {yours}\n  plain timm: {timms}\n{cause}"
        )


def _in_words(config: ModelConfig) -> str:
    used, fits = config.preprocessing, {mode: fit for fit, mode in CROP_MODES.items()}
    fields = {"image_size": used.input_size[1:], "fit": fits[used.crop_mode]}
    fields |= used.model_dump(include={"crop_pct", "interpolation", "mean", "std"})
    return ", ".join(f"{name}={value!r}" for name, value in fields.items())
