"""Telling the user how a command's models were read, and refusing flags that did nothing or are lacking."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from soup_hub.errors import SoupError, first_few
from soup_hub.models.building import argument
from soup_hub.models.compatibility import mismatch
from soup_hub.options.keywords import several
from soup_hub.options.shared import CROP_MODES
from soup_hub.sources.checkpoint_flags import GivenSettings, Provenance, as_flag
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.saved_settings import timm_name
from soup_hub.store.soups import SoupRecord

log = logging.getLogger("soup_hub")


class _Flag(NamedTuple):
    text: str
    holds: Callable[[Ingredient], bool]  # because it was applied, or repeats what the model stores
    instead: Callable[[Ingredient], str]


def check_flags(given: GivenSettings, models: Sequence[Ingredient]) -> None:
    """Call it once, with all the models that the flags were meant for."""
    held = [model for model in models if model.state is not None]
    if len(held) > 1 and len({model.digest for model in held}) == 1:
        raise SoupError(
            f"{_names(held)} hold the same weights. A module and its state_dict() change as training goes on, so keep "
            "copy.deepcopy(model.state_dict()) at each snapshot."
        )
    for flag in _flags(given):
        others = [model for model in models if not flag.holds(model)]
        named = [model for model in others if not model.origin.discovered]
        if others and len(others) == len(models):
            raise SoupError(
                f"{flag.text} would have no effect: {others[0].shown} {flag.instead(others[0])}. Leave the flag out. "
                "What a model stores wins, so if that is wrong, correct its config.json or save its state dict alone."
            )
        if named:
            log.warning(
                "%s does not apply to %s: %s %s.", flag.text, _names(named), named[0].shown, flag.instead(named[0])
            )
    for model in models:
        if not model.origin.discovered and (lack := unknown_preprocessing(model)):
            labels = " It stores no label names either, so add --labels FILE." * (model.config.label_names is None)
            raise SoupError(f"{model.shown}: {lack}.{labels}")
    log_notes(models)
    for line, alike in _grouped(models, lambda model: [] if model.origin.discovered else [_input_of(model)]):
        log.info("Input of %s: %s.", _names(alike), line)


def unknown_preprocessing(model: Ingredient) -> str | None:
    """What has to be said before a model can be scored, with the flags that say it."""
    used = model.config.preprocessing
    size, values = "x".join(map(str, dict.fromkeys(used.input_size[1:]))), "R,G,B" if used.input_size[0] == 3 else "X"
    flags = [("--image-size", "N", size), ("--mean", values, as_flag(used.mean)), ("--std", values, as_flag(used.std))]
    unknown = [flag for flag, source in zip(flags, model.provenances, strict=True) if source is Provenance.UNKNOWN]
    if not unknown:
        return None
    wanted, base = (" ".join(f"{flag[0]} {flag[place]}" for flag in unknown) for place in (1, 2))
    if model.origin.discovered:
        return f"it does not store the preprocessing that it was trained with. --preprocessing base takes {base}"
    return (
        f"it does not store the preprocessing that it was trained with. Pass its own as {wanted}.\n"
        f"If it was trained with its base model's ({base}, and that model's crop), pass --preprocessing base"
    )


def log_notes(models: Sequence[Ingredient]) -> None:
    for note, alike in _grouped(models, lambda model: model.notes):
        log.warning("%s: %s.", _names(alike), note)


def _flags(given: GivenSettings) -> Iterator[_Flag]:
    if given.model:
        architecture = (timm_name(given.model) or given.model).partition(".")[0]
        yield _Flag(f"--model {given.model}", lambda model: model.config.architecture == architecture, _architecture)
    if template := given.template:
        yield _Flag(
            "--model",
            lambda model: (
                not {Provenance.TEMPLATE, given.of_base}.isdisjoint(model.provenances)
                or (model.is_checkpoint and model.config.architecture == template.architecture)
                or mismatch(model.config, template) is None
            ),
            lambda model: f"has {mismatch(model.config, template)}",
        )
    if given.labels:
        yield _Flag("--labels", lambda model: model.config.label_names == given.labels, _labels)
    if given.image_size:
        text = "x".join(map(str, several(given.image_size)))
        yield _Flag(f"--image-size {text}", lambda model: _has(model, "img_size", given.image_size), _size)
    if fit := given.fit:
        yield _Flag(f"--fit {fit}", lambda model: _fit(model) == fit, lambda model: f"stores the fit {_fit(model)}")
    for name, values in (("mean", given.mean), ("std", given.std)):
        if values:
            yield _normalisation_flag(name, values)
    for key, value in given.model_args.items():
        yield _argument_flag(key, value)
    if given.ema:
        yield _Flag("--ema", _is_averaged, lambda model: "holds one set of weights")


def _normalisation_flag(name: str, values: tuple[float, ...]) -> _Flag:
    def holds(model: Ingredient) -> bool:
        used = getattr(model.config.preprocessing, name)
        comparable = not _takes_volumes(model) and (len(used) == len(values) or 1 in (len(used), len(values)))
        return comparable and bool(np.allclose(used, values, rtol=0, atol=1e-5))

    def instead(model: Ingredient) -> str:
        stored = f"stores the {name} {as_flag(getattr(model.config.preprocessing, name))}"
        return "takes volumes, each of which is z-scored" if _takes_volumes(model) else stored

    return _Flag(f"--{name} {as_flag(values)}", holds, instead)


def _argument_flag(key: str, value: Any) -> _Flag:
    def instead(model: Ingredient) -> str:
        stored = _argument(model, key)
        return f"is built without {key}" if stored is None else f"has {key}={stored}"

    return _Flag(f"--model-args {key}={value}", lambda model: _has(model, key, value), instead)


def _argument(model: Ingredient, key: str) -> Any:
    channels, *size = model.config.preprocessing.input_size
    implied = {"num_classes": model.config.num_classes, "in_chans": channels, "img_size": size}
    return implied[key] if key in implied else argument(model.config, key)


def _has(model: Ingredient, key: str, value: Any) -> bool:
    stored = _argument(model, key)
    value = list(value) if isinstance(value, tuple) else value
    return bool(stored == value or (key == "img_size" and stored == [value] * len(stored)))


def _is_averaged(model: Ingredient) -> bool:
    return model.ema or (isinstance(record := model.origin.record, SoupRecord) and record.settings.ema)


def _takes_volumes(model: Ingredient) -> bool:
    return len(model.config.preprocessing.input_size) == 4


def _architecture(model: Ingredient) -> str:
    return f"stores the architecture {model.config.architecture}"


def _labels(model: Ingredient) -> str:
    return f"stores the labels {first_few(model.config.label_names or (), 12)}, in that order"


def _size(model: Ingredient) -> str:
    return f"stores the size {_sides(model)}"


def _fit(model: Ingredient) -> str:
    return next(fit for fit, mode in CROP_MODES.items() if mode == model.config.preprocessing.crop_mode)


def _sides(model: Ingredient) -> str:
    return " x ".join(map(str, model.config.preprocessing.input_size[1:]))


def _input_of(model: Ingredient) -> str:
    used, provenances = model.config.preprocessing, model.provenances
    if _takes_volumes(model):
        return f"{_sides(model)} voxels ({provenances.size.value}), z-scored"
    crop = f", fit {_fit(model)}" + f", keeping {used.crop_pct:.0%} of each side" * (used.crop_pct < 1)
    of_mean = f" ({provenances.mean.value})" * (provenances.mean is not provenances.std)
    return (
        f"size {_sides(model)} ({provenances.size.value}){crop}; "
        f"mean {as_flag(used.mean)}{of_mean} and std {as_flag(used.std)} ({provenances.std.value})"
    )


def _grouped(
    models: Sequence[Ingredient], texts: Callable[[Ingredient], Sequence[str]]
) -> list[tuple[str, list[Ingredient]]]:
    groups = defaultdict(list)
    for model in models:
        for text in texts(model):
            groups[text].append(model)
    return list(groups.items())


def _names(models: Sequence[Ingredient]) -> str:
    return first_few(dict.fromkeys(model.origin.shown for model in models), 3)
