"""Opening a SOURCE: a run, a model folder, a checkpoint file, a folder of those, a Hub repo, or an object."""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from soup_hub.data.naming import VALIDATION
from soup_hub.data.origins import Origin
from soup_hub.errors import SoupError, first_few
from soup_hub.hub import repos
from soup_hub.models.building import shapes
from soup_hub.options.checking import Named
from soup_hub.options.data import DataOptions
from soup_hub.options.shared import Source
from soup_hub.sources.adapters import describe_adapter, open_adapter
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.sources.checkpoints import SUFFIXES, Described, describe_checkpoint, read_checkpoint
from soup_hub.sources.ingredients import Ingredient, Unusable, blaming
from soup_hub.sources.locations import (
    Folder,
    HubAddress,
    Location,
    Repo,
    WeightsFile,
    checkpoints_in,
    is_adapter,
    own_weights,
    parse_source,
    weights_in,
)
from soup_hub.sources.matching import header_of, weights_for, without_values
from soup_hub.sources.state_dicts import NoModel
from soup_hub.sources.timm_configs import describe_model
from soup_hub.sources.torch_modules import open_object
from soup_hub.store.disk import file_digest
from soup_hub.store.files import (
    ADAPTER,
    CONFIG,
    FOLDS_INDEX,
    GROUPS,
    JOINED,
    JOINT_INDEX,
    LOGITS,
    RUN_INDEX,
    SAMPLES,
    SITE_INDEX,
    SOUP_FOLDER,
    SOUP_INDEX,
    WEIGHTS,
    parse_record,
    read_hashes,
)
from soup_hub.store.runs import PROBE, RunRecord, Snapshot, ingredients_of
from soup_hub.store.soups import SoupRecord

log = logging.getLogger("soup_hub")


def open_source(
    source: Source | Named, given: GivenSettings | None = None, *, alias: str = "local", discovered: bool = False
) -> tuple[Ingredient, ...]:
    """A run's snapshots, a folder's checkpoints, or one model. `alias` stands for a local path in public."""
    given = given or GivenSettings()
    if isinstance(source, Named):
        return (open_object(source, given, alias),)
    address = parse_source(source)
    shown = os.fspath(source).removeprefix("hf-hub:")
    if isinstance(address, HubAddress):
        with blaming(shown, shown):
            return _open_repo(
                address,
                GivenSettings(base=given.base, base_model=given.base_model) if discovered else given,
                discovered,
            )
    with blaming(alias, shown):
        return _open_path(address.path, address.revision, given, alias, shown)


def open_model(source: Source, given: GivenSettings | None = None) -> Ingredient:
    return one_model(source, open_source(source, given))


def one_model(source: Source, models: Sequence[Ingredient]) -> Ingredient:
    """A run stands for its latest snapshot, as its repo does in timm, and a Trainer's output for its final model."""
    *earlier, last = models
    if earlier and earlier[0].origin is not last.origin and last.shown != os.fspath(source):
        raise SoupError(
            f"{os.fspath(source)} holds {len(models)} checkpoints, and one model is wanted here. Name the one you "
            f"mean: {first_few([model.shown for model in models], 8)}."
        )
    return last


def _open_path(
    path: Path, revision: str | None, given: GivenSettings, alias: str, shown: str
) -> tuple[Ingredient, ...]:
    # In the Hugging Face cache a file is a link to a nameless blob.
    path = path.parent.resolve() / path.name if path.is_file() else path.resolve()
    named_file = path.is_file()
    if named_file and path.name == own_weights(path.parent):
        path = path.parent
    for index, work in ((FOLDS_INDEX, "cross-validation"), (SITE_INDEX, "federation")):
        if (path / index).is_file() and not (path := path / SOUP_FOLDER).is_dir():
            raise SoupError(f"this {work} is not finished. Repeat its command")
    if (path / RUN_INDEX).is_file() and not (path / WEIGHTS).exists():
        return _open_run(Folder(path), revision, given, alias, shown.removesuffix(f"@{revision}"))
    if revision is not None:
        raise SoupError(f"@{revision} picks a snapshot, but this is not a run folder")
    if (path / CONFIG).is_file() and (path.parent / RUN_INDEX).is_file() and not (path / SOUP_INDEX).exists():
        run = parse_record(RunRecord, (path.parent / RUN_INDEX).read_bytes())
        if any(snapshot.name == path.name for snapshot in run.snapshots):
            run_shown = os.path.normpath(Path(shown.removesuffix(ADAPTER).removesuffix(WEIGHTS)) / os.pardir)
            return (replace(_open_run(Folder(path.parent), path.name, given, alias, run_shown)[0], shown=shown),)
    if not path.is_dir():
        return (_open_checkpoint(path, given, alias, shown),)
    if (weights := own_weights(path)) is None:
        if models := _open_each(checkpoints_in(path), given, alias, shown):
            return models
        raise SoupError(f"this folder holds no {RUN_INDEX}, no {WEIGHTS} and no checkpoint ({', '.join(SUFFIXES)})")
    steps = [] if named_file else [step for step in checkpoints_in(path) if re.fullmatch(r"checkpoint-\d+", step.name)]
    earlier = _open_each(steps, given, alias, shown)  # a Trainer's
    if weights in (WEIGHTS, ADAPTER):
        return (*earlier, _open_single(Folder(path), given, alias, shown))
    return (*earlier, _open_checkpoint(path / weights, given, alias, shown))


def _open_each(paths: Sequence[Path], given: GivenSettings, alias: str, shown: str) -> tuple[Ingredient, ...]:
    """Each has an origin of its own: nothing says that they come from one training. File names are not published."""
    models: list[Ingredient] = []
    for path in paths:
        name, inner = f"{alias}/{len(models) + 1}", f"{shown.rstrip('/')}/{path.name}"
        with blaming(name, inner):
            try:
                models += _open_path(weights_in(path) if path.is_dir() else path, None, given, name, inner)
            except NoModel:
                log.warning("%s holds no model, and is skipped.", inner)
    return tuple(models)


def _open_checkpoint(file: Path, given: GivenSettings, name: str, shown: str) -> Ingredient:
    """A file that has to be read whole: one without a config, or a model folder's pickle."""
    checkpoint = read_checkpoint(file, ema=given.ema, lora_alpha=given.lora_alpha)
    if file.name != own_weights(file.parent):
        described = describe_checkpoint(checkpoint, given)
    elif checkpoint.saved.mean or checkpoint.saved.labels or checkpoint.saved.size:
        raise SoupError(f"both the weights file and {CONFIG} hold settings. Move the file to a folder of its own")
    else:
        described = describe_model(Folder(file.parent), header_of(checkpoint.state), given)
        described = described._replace(notes=checkpoint.notes + described.notes)
        weights_for(described.config, checkpoint.state, described.conversions)
    weights = WeightsFile(file_digest(file), shapes(described.config), file)
    model = _ingredient(Origin(shown), name, shown, described, weights)
    return replace(model, is_checkpoint=True, ema=given.ema, lora=checkpoint.lora)


def _open_repo(address: HubAddress, given: GivenSettings, discovered: bool) -> tuple[Ingredient, ...]:
    whole_run = address.revision in (None, "best", "last")
    repo = Repo(repos.pin(address.repo, None if whole_run else address.revision))
    if discovered and (repo.has(SOUP_INDEX) or repo.has(JOINT_INDEX)):
        raise SoupError("it is a soup")
    if whole_run and repo.has(RUN_INDEX):
        return _open_run(repo, address.revision, given, address.repo, address.repo, discovered)
    if whole_run and address.revision:
        raise SoupError(f"@{address.revision} picks a snapshot, but this repo is not a run")
    name = f"{address.repo}@{address.revision}" if address.revision else address.repo
    model = _open_single(repo, given, name, name, discovered)
    if isinstance(run := model.origin.record, RunRecord) and run.snapshots[-1:] and run.snapshots[-1].cycle:
        # A tag of a run: the index at that commit ends with this snapshot, and tells its start.
        (listed,) = _open_run(repo, run.snapshots[-1].name, given, address.repo, address.repo, discovered)
        if listed.digest == model.digest:
            return (replace(listed, commit=model.commit),)
    return (model,)


def _open_single(place: Location, given: GivenSettings, name: str, shown: str, discovered: bool = False) -> Ingredient:
    origin, weights = _origin(place, shown, discovered), place.weights
    if adapter := open_adapter(place, weights.shapes, given) if is_adapter(place) else None:
        described = describe_adapter(place, adapter, given)
        weights = weights._replace(shapes=adapter.merged_header(described.config))
    else:
        described = describe_model(place, weights.shapes, given)
    for convert in described.conversions:
        weights = weights._replace(shapes=header_of(convert(without_values(weights.shapes), described.config)))
    model = _ingredient(_checked_against(origin, [weights.digest]), name, shown, described, weights)
    return replace(model, adapter=adapter)


def _ingredient(origin: Origin, name: str, shown: str, described: Described, weights: WeightsFile) -> Ingredient:
    return Ingredient(origin, name, shown, **described._asdict(), **weights._asdict())


def _origin(place: Location, shown: str, discovered: bool) -> Origin:
    record: RunRecord | SoupRecord | None = None
    if place.has(SOUP_INDEX):
        record = parse_record(SoupRecord, place.file(SOUP_INDEX).read_bytes())
    elif place.has(RUN_INDEX):
        record = parse_record(RunRecord, place.file(RUN_INDEX).read_bytes())
    elif isinstance(place, Folder) and place.has(JOINT_INDEX) and (site := Folder(place.path.parent)).has(JOINED):
        place, record = site, parse_record(RunRecord, site.file(JOINED).read_bytes())  # what it saw at this site
    samples, groups = (place.file(name) if record and place.has(name) else None for name in (SAMPLES, GROUPS))
    hashes = read_hashes(samples, groups) if samples else None
    repo, private = (place.pinned.repo, place.pinned.private) if place.pinned else (None, False)
    return Origin(shown, repo, record, hashes, place.pinned, discovered, private)


def _checked_against(origin: Origin, digests: Iterable[str]) -> Origin:
    """A record vouches only for the weights that it lists. Others, saved over them, may have seen anything."""
    if (record := origin.record) is None:
        return origin
    listed = {record.digest} if isinstance(record, SoupRecord) else {snapshot.digest for snapshot in record.snapshots}
    if listed.issuperset(digests):
        return origin
    return replace(origin, record=record.model_copy(update={"history_complete": False}))


def _open_run(
    place: Location, revision: str | None, given: GivenSettings, name: str, shown: str, discovered: bool = False
) -> tuple[Ingredient, ...]:
    origin = _origin(place, shown, discovered)
    run = origin.record
    if not isinstance(run, RunRecord):
        raise SoupError(f"it holds both {RUN_INDEX} and {SOUP_INDEX}")
    present = [snapshot for snapshot in run.snapshots if place.has_snapshot(snapshot, run)]
    picked = _pick(present, revision, ingredients_of(run.snapshots))
    if revision in (None, "best", "last"):
        if not place.pinned and (gone := [each.name for each in run.snapshots if each not in present]):
            log.warning("Deleted from %s, and so left out: %s.", shown, first_few(gone))
        if not picked[0].cycle:
            log.warning("%s has not trained a cycle, so its %s is taken.", shown, picked[0].name)
    logits = _stored_logits(place)

    def describe(snapshot: Snapshot) -> Ingredient:
        suffix = ("@" if place.pinned else "/") + snapshot.name
        config, weights = place.snapshot(snapshot)
        own_logits = logits.get(snapshot.name) if weights.digest == snapshot.digest else None
        own = place.of(snapshot)
        if adapter := open_adapter(own, weights.shapes, given) if is_adapter(own) else None:
            weights = weights._replace(shapes=adapter.merged_header(config))
        model = Ingredient(origin, name + suffix, shown.rstrip("/") + suffix, config, *weights)
        return replace(model, leg=snapshot.leg, stored_logits=own_logits, adapter=adapter)

    legs = {snapshot.leg for snapshot in picked} | {""}
    starts = {s.leg: describe(s) for s in present if s.is_start and s.leg in legs}
    probe = next((describe(s) for s in present if s.name == PROBE), None)
    with ThreadPoolExecutor(4) as threads:  # local files are hashed
        described = list(threads.map(describe, picked))
    origin = _checked_against(origin, [item.digest for item in described])
    origin = replace(origin, picked_on_validation=revision == "best", whole_run=revision is None)
    probe = probe and replace(probe, origin=origin)
    return tuple(
        replace(item, origin=origin, start=starts.get(item.leg) or starts.get(""), probe=probe) for item in described
    )


def _pick(snapshots: list[Snapshot], revision: str | None, ingredients: list[Snapshot]) -> list[Snapshot]:
    if revision not in (None, "best", "last"):
        if named := [snapshot for snapshot in snapshots if snapshot.name == revision]:
            return named
        raise SoupError(f"this run has no snapshot {revision!r}; it has {', '.join(s.name for s in snapshots)}")
    cycles = [snapshot for snapshot in snapshots if snapshot in ingredients]
    if not cycles:
        raise SoupError("this run has no snapshots yet")
    if revision == "best":
        return [max(reversed(cycles), key=lambda snapshot: snapshot.rank_key)]
    return cycles[-1:] if revision == "last" else cycles


def _stored_logits(place: Location) -> dict[str, NDArray[np.float32]]:
    try:
        return safetensors.numpy.load(place.file(LOGITS).read_bytes()) if place.has(LOGITS) else {}
    except (SafetensorError, KeyError):  # they only save time
        return {}


def open_split_from(options: DataOptions) -> Origin | None:
    """For `open_data`. It has a record, and the hashes of a validation split."""
    if not options.split_from:
        return None
    try:
        origin = open_source(options.split_from)[0].origin
    except Unusable as error:
        raise SoupError(f"--split-from takes a run or a soup. {error}") from error
    if origin.record is None:
        raise SoupError(f"--split-from takes a run or a soup, and {origin.shown} has no training record.")
    if origin.hashes is None:
        raise SoupError(
            f"{origin.shown} holds no sample hashes, so --split-from cannot tell its split. Name its local folder, or "
            "push it with --share-hashes."
        )
    if VALIDATION not in origin.hashes.samples:
        raise SoupError(
            f"{origin.shown} held no validation split out, so --split-from has none to keep. Name another, such as "
            "a cross-validation's fold-0/soup."
        )
    return origin
