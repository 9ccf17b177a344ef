"""Telling the user how a command's models were read, and refusing flags that did nothing or are lacking."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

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

_FITS = {mode: fit for fit, mode in CROP_MODES.items()}


def check_flags(given: GivenSettings, models: Sequence[Ingredient]) -> None:
    """Call it once, with all the models that the flags were meant for."""
    if given.fault and not any(model.adapter for model in models):
        raise given.fault
    held = [model for model in models if model.state is not None]
    if len(held) > 1 and len({model.digest for model in held}) == 1:
        raise SoupError(
            f"{_names(held)} hold the same weights. A module and its state_dict() change as training goes on, so keep "
            "copy.deepcopy(model.state_dict()) at each snapshot."
        )
    named = [model for model in models if not model.origin.discovered]
    if others := [model for model in named if given.task not in (None, model.config.task)]:
        raise SoupError(
            f"{others[0].shown} is for the task {others[0].config.task}, and the flags are for {given.task}."
        )
    instead = {model: dict(_overruled(given, model)) for model in models}
    for flag, others in _grouped(models, instead.__getitem__).items():
        reason = f"{others[0].shown} {instead[others[0]][flag]}"
        if len(others) == len(models):
            raise SoupError(
                f"{flag} would have no effect: {reason}. Leave the flag out. "
                "What a model stores wins, so if that is wrong, correct its config.json or save its state dict alone."
            )
        if others[0] in named:  # discovered ones come last
            log.warning("%s does not apply to %s: %s.", flag, _names(each for each in others if each in named), reason)
    for model in named:
        if lack := unknown_preprocessing(model):
            labels = " It stores no label names either, so add --labels FILE." * (model.config.label_names is None)
            raise SoupError(f"{model.shown}: {lack}.{labels}")
    log_notes(models)
    for line, alike in _grouped(named, lambda model: [_input_of(model)] if model.provenances else []).items():
        log.info("Input%s: %s.", "" if alike == named else f" of {_names(alike)}", line)


def unknown_preprocessing(model: Ingredient) -> str | None:
    """What has to be said before a model can be scored, with the flags that say it."""
    if not model.unknown:
        return None
    used, channels = _input_flags(model), "R,G,B" if model.config.preprocessing.input_size[0] == 3 else "X"
    flags = {"--image-size": "N"} if "size" in model.unknown else {}
    flags |= {f"--{name}": channels for name in model.unknown if name != "size"}
    wanted, base = (" ".join(f"{flag} {values[flag]}" for flag in flags) for values in (flags, used))
    if model.origin.discovered:
        return f"it does not store the preprocessing that it was trained with. --preprocessing base takes {base}"
    return (
        f"it does not store the preprocessing that it was trained with. Pass its own as {wanted}.\n"
        f"If it was trained with its base model's ({base}, and that model's crop), pass --preprocessing base"
    )


def log_notes(models: Sequence[Ingredient]) -> None:
    for note, alike in _grouped(models, lambda model: model.notes).items():
        log.warning("%s: %s.", _names(alike), note)


def _overruled(given: GivenSettings, model: Ingredient) -> Iterator[tuple[str, str]]:
    """Each flag that was neither applied to the model nor repeats what it stores, and what holds instead."""
    config, record = model.config, model.origin.record
    channels, *size = config.preprocessing.input_size
    used: dict[str, object] = {"--model": config.architecture, "--labels": config.label_names, **_input_flags(model)}
    used["--lora-alpha"] = model.lora and model.lora.lora_alpha
    wanted = {
        "--model": given.model and (timm_name(given.model) or given.model).partition(".")[0],
        "--lora-alpha": given.lora_alpha,
        "--labels": given.labels,
        "--image-size": given.image_size and _as_size(given.image_size),
        "--fit": given.fit,
        "--mean": given.mean and as_flag(given.mean),
        "--std": given.std and as_flag(given.std),
    }
    for flag, value in wanted.items():
        if value and value != (stored := used.get(flag)):
            yield flag, f"stores {first_few(several(stored), 12)}" if stored else "has no such setting"

    implied = {"num_classes": config.num_classes, "in_chans": channels, "img_size": _as_size(size)}
    for key, setting in given.model_args.items():
        built = implied[key] if key in implied else argument(config, key)
        if built != (_as_size(setting) if key == "img_size" else [*setting] if isinstance(setting, tuple) else setting):
            yield f"--model-args {key}={setting}", f"is built without {key}" if built is None else f"has {key}={built}"

    if (template := given.template) and not model.adapter:
        filled_in = not {Provenance.TEMPLATE, given.of_base}.isdisjoint(model.provenances.values())
        describes = model.is_checkpoint and config.architecture == template.architecture
        if not (filled_in or describes) and (difference := mismatch(config, template)):
            yield "--model", f"has {difference}"
    if given.ema and not (model.ema or (isinstance(record, SoupRecord) and record.settings.ema)):
        yield "--ema", "holds one set of weights"


def _input_flags(model: Ingredient) -> dict[str, str]:
    """The flags that would give the model's input. Volumes are z-scored, so they have only a size."""
    used = model.config.preprocessing
    of_images = {"--fit": _FITS[used.crop_mode], "--mean": as_flag(used.mean), "--std": as_flag(used.std)}
    return {"--image-size": _as_size(used.input_size[1:])} | (of_images if len(used.input_size) == 3 else {})


def _as_size(size: object) -> str:
    sides = [str(side) for side in size] if isinstance(size, list | tuple) else [str(size)]
    return "x".join(sides[:1] if len(set(sides)) == 1 else sides)


def _input_of(model: Ingredient) -> str:
    settings = [f"{flag.rpartition('-')[2]} {value}" for flag, value in _input_flags(model).items()]
    if (share := model.config.preprocessing.crop_pct) < 1:
        settings.insert(2, f"keeping {share:.0%}")
    origins = dict.fromkeys(provenance.value for provenance in model.provenances.values())
    return f"{', '.join(settings)} (from {' and '.join(origins)})"


def _grouped(models: Sequence[Ingredient], texts: Callable[[Ingredient], Iterable[str]]) -> dict[str, list[Ingredient]]:
    groups = defaultdict(list)
    for model in models:
        for text in texts(model):
            groups[text].append(model)
    return groups


def _names(models: Iterable[Ingredient]) -> str:
    return first_few(dict.fromkeys(model.origin.shown for model in models), 3)
