"""Sorting a checkpoint's tensors by their names into the model, its averages and the rest."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from soup_hub.errors import SoupError, first_few
from soup_hub.models.averaging import State
from soup_hub.sources.saved_settings import SECTIONS

_CONTAINERS = ("state_dict", "model_state_dict", "model_state", "model", "module", "net", "network", "weights")
_WRAPPER = re.compile(r"(?<![^.])(module|_orig_mod|_forward_module|_(fsdp|checkpoint)_wrapped_module)\.")
_LOOSE = ""  # the entry that stands for the tensors at the top of the file

Entries = dict[str, dict[str, torch.Tensor]]  # by the name at the top of the file, then by the whole path

_WORD = re.compile(r"[A-Z]?[a-z]+\d*|[A-Z]+(?![a-z])\d*")
_AVERAGES = {"ema", "swa", "avg", "average", "averaged", "polyak", "shadow"}
# These may hold layers of their own, as a perceptual loss does.
_LOSSES = {"loss", "losses", "criterion", "crit", "ce", "bce", "focal", "optimizer", "optimiser", "optim"}
_BOOKKEEPING = {
    *("metric", "metrics", "meter", "score", "acc", "accuracy", "top1", "top5", "f1", "auc", "auroc", "precision"),
    *("recall", "sensitivity", "specificity", "kappa", "mcc", "iou", "dice", "confusion", "confmat"),
    *("scheduler", "lr", "rng", "callbacks", "loops", "epoch", "step", "decay", "momentum", "initted", "updates"),
}
_SCALES = {"temperature", "temp", "scale", "bias"}
# Weights of a loss, the counters of averagers and profilers, and tables that timm once saved and now rebuilds.
_TRAINING_ONLY = re.compile(
    r"((class|cls|pos|label|sample)_weights?|n_averaged|total_ops|total_params|relative_position_index|attn_mask)$"
)
_INPUT_STATISTIC = re.compile(
    r"((?:.*\.)?_?(?:(?:input|img|image|imagenet|pixel|rgb|channel|data|dataset|train|x|norm\w*?)_)*)(mean|std)_?",
    re.IGNORECASE,
)


class NoModel(SoupError):
    """The file is readable, and holds something else, such as an optimiser's state."""


def choose_weights(root: Mapping[Any, Any], ema: bool) -> tuple[State, list[str]]:
    """Every tensor that may have a say in the outputs, raw or averaged; and notes on what else the file holds."""
    if "current_model_state" in root and "state_dict" in root:  # Lightning's WeightAveraging puts its average first
        renamed = {"state_dict": "state_dict_ema", "current_model_state": "state_dict"}
        root = {renamed.get(name, name): value for name, value in root.items()}
    entries = _entries(root)
    averages: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    for tensors in entries.values():
        for key, tensor in tensors.items():
            if name := average_of(key):
                averages[name][key] = tensor
    unmarked = {name: {k: t for k, t in tensors.items() if not average_of(k)} for name, tensors in entries.items()}
    raw, notes = _model(unmarked)
    largest = max(map(_size, averages.values()), default=0)

    # One set of weights: a small "average" is a layer that happens to have such a name, and a large one stands alone.
    if not _size(raw) / 4 < largest < _size(raw) * 2:
        averaged = largest > _size(raw)
        raw, notes = _model(entries)
        if not _size(raw):
            raise NoModel("the file holds no tensors of a model; save model.state_dict()")
        if ema and not averaged and not any(key.endswith("n_averaged") for key in raw):
            raise SoupError("the file holds no EMA weights, nor any other average; leave out --ema")
        if averaged and not ema:
            raise SoupError(f"the file holds only averaged weights ({first_few(averages)}); pass --ema")
        return raw, notes
    averages = {name: tensors for name, tensors in averages.items() if _size(tensors)}
    if not ema:
        return raw, [*notes, f"the averaged weights ({first_few(averages)}) are not used. --ema takes them"]
    taken = _under_raw_names(averages, raw)
    # A second name of a raw tensor follows the first.
    by_memory = {_place(raw[key]): tensor for key, tensor in taken.items()}
    taken = {key: by_memory[at] for key, tensor in raw.items() if (at := _place(tensor)) in by_memory} | taken
    if rest := [key for key, tensor in raw.items() if key not in taken and not is_training_only(key, tensor)]:
        notes.append(f"the file holds no average of {first_few(rest, 3)}, so the raw values are used for those")
    return {**raw, **taken}, notes


def _entries(root: Mapping[Any, Any]) -> Entries:
    entries: Entries = defaultdict(dict)
    for name, value in root.items():
        for path, tensor in _tensors(value, name) if isinstance(name, str) and name not in SECTIONS else ():
            entry, key = entries[_LOOSE if tensor is value else name], _WRAPPER.sub("", path)
            if key in entry:
                raise SoupError(
                    "the file holds the model twice, wrapped and bare; save the one you mean to a file of its own"
                )
            entry[key] = tensor
    return entries


def _tensors(value: object, path: str) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, list | tuple) or (isinstance(value, Mapping) and "param_groups" not in value):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(item, f"{path}.{key}")


def _model(entries: Entries) -> tuple[dict[str, torch.Tensor], list[str]]:
    """The state dict, with the layers and scales that were saved next to it."""
    holding = [name for name in (*_CONTAINERS, _LOOSE) if _has_layers(entries.get(name, {}))]
    main = holding[0] if holding else None
    state = {} if main is None else {key.removeprefix(f"{main}."): tensor for key, tensor in entries[main].items()}
    beside: dict[str, torch.Tensor] = {}
    unused = []
    for name, tensors in entries.items():
        if name == main:
            continue
        if not _has_layers(tensors):
            acting = {key: tensor for key, tensor in tensors.items() if not is_training_only(key, tensor)}
            beside |= {key: tensor for key, tensor in acting.items() if may_affect_outputs(key)}
            unused += [name or key for key in acting if not may_affect_outputs(key)]
        elif state and _size(_aligned(tensors, state)) > _size(state) / 2:
            unused.append(name)  # the same network at another time, such as its best epoch
        else:
            beside |= tensors
    clash = "file." * any(key in state for key in beside)
    notes = [f"the file also holds {first_few(dict.fromkeys(unused))}, which is not used"] * bool(unused)
    return state | {clash + key: tensor for key, tensor in beside.items()}, notes


def _has_layers(tensors: State) -> bool:
    return any(is_layer(key, tensor) and not is_training_only(key, tensor) for key, tensor in tensors.items())


def _place(tensor: torch.Tensor) -> tuple[int, torch.Size]:
    return tensor.data_ptr(), tensor.shape


def _size(state: State) -> int:
    return sum(tensor.numel() for key, tensor in state.items() if not is_training_only(key, tensor))


def _under_raw_names(averages: Mapping[str, State], raw: State) -> dict[str, torch.Tensor]:
    taken: dict[str, torch.Tensor] = {}
    for name, tensors in averages.items():
        aligned = _aligned(tensors, raw)
        if _size(aligned) < _size(tensors):
            raise SoupError(
                f"the averaged weights ({name}) are not named as the raw ones are; "
                "copy them into the model and save its state_dict()"
            )
        if any(not taken[key].equal(aligned[key]) for key in taken.keys() & aligned.keys()):
            raise SoupError(
                f"the file holds several averages ({first_few(averages)}); save the one you mean to a file of its own"
            )
        taken |= aligned
    return taken


def _aligned(copy: State, original: State) -> dict[str, torch.Tensor]:
    """A copy's tensors under the original's names, by the change of prefix that fits the most of them."""
    prefixes = defaultdict(list)
    for key, tensor in original.items():
        for prefix, rest in prefix_splits(key):
            prefixes[rest, tensor.shape].append(prefix)
    fits = [
        ((ours, theirs), theirs + rest, tensor)
        for key, tensor in copy.items()
        for ours, rest in prefix_splits(key)
        for theirs in prefixes[rest, tensor.shape]
    ]
    votes = Counter(change for change, _, _ in fits)
    best = max(votes, key=votes.__getitem__, default=None)
    return {key: tensor for change, key, tensor in fits if change == best}


def words(key: str) -> set[str]:
    """`valAcc1.tp` gives val, acc1, acc and tp."""
    found = {word.lower() for word in _WORD.findall(key)}
    return found | {word.rstrip("0123456789") for word in found}


def prefix_splits(key: str) -> list[tuple[str, str]]:
    """Each way to part a key into an attribute path and the rest."""
    return [(key[:start], key[start:]) for start in (0, *(dot.end() for dot in re.finditer(r"\.", key)))]


def is_layer(key: str, tensor: torch.Tensor) -> bool:
    return tensor.ndim > 1 and key.rpartition(".")[2].startswith("weight")


def may_affect_outputs(key: str) -> bool:
    """Whether a name is that of a layer's tensor, or of a scale for inputs or outputs."""
    of_layer = key.rpartition(".")[2] in ("weight", "running_mean", "running_var")
    return bool(of_layer or words(key) & _SCALES or input_statistic(key))


def is_training_only(key: str, tensor: torch.Tensor) -> bool:
    """Whether a tensor is one that training keeps beside a network, and that has no say in its outputs."""
    if words(key) & _LOSSES or _TRAINING_ONLY.search(key):
        return True
    is_counter = tensor.ndim == 0 and not tensor.is_floating_point()
    return bool(is_counter or words(key) & _BOOKKEEPING) and not may_affect_outputs(key)


def average_of(key: str) -> str | None:
    """The start of a key, up to the name that marks it as averaged weights."""
    *path, _ = key.split(".")
    if "online_model" in path:  # ema-pytorch keeps the raw model inside its average
        return None
    return next((".".join(path[:end]) for end, name in enumerate(path, 1) if words(name) & _AVERAGES), None)


def input_statistic(key: str) -> tuple[str, str] | None:
    """For a name such as `normalize.mean` or `pixel_std`, what comes first and which of the two it is."""
    match = _INPUT_STATISTIC.fullmatch(key)
    return (match[1], match[2].lower()) if match else None
