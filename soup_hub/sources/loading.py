"""Opening a SOURCE: a run, a model folder, a checkpoint file, a folder of those, a Hub repo, or an object."""

import logging
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from soup_hub.data.origins import Origin
from soup_hub.errors import SoupError, first_few
from soup_hub.hub import repos
from soup_hub.hub.client import HubUnavailable
from soup_hub.models.building import shapes
from soup_hub.options.checking import Named
from soup_hub.options.shared import Source
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.sources.checkpoints import SUFFIXES, Described, describe_checkpoint, read_checkpoint
from soup_hub.sources.ingredients import Ingredient, Unusable
from soup_hub.sources.locations import (
    Folder,
    HubAddress,
    LocalAddress,
    Location,
    Repo,
    checkpoints_in,
    has_timm_config,
    own_weights,
    parse_source,
    trainer_steps,
    weights_in,
)
from soup_hub.sources.matching import header_of, match_state, without_values
from soup_hub.sources.state_dicts import NoModel
from soup_hub.sources.timm_configs import describe_model
from soup_hub.sources.torch_modules import open_object
from soup_hub.store.disk import file_digest
from soup_hub.store.files import (
    CONFIG,
    FOLDS_INDEX,
    GROUPS,
    LOGITS,
    RUN_INDEX,
    SAMPLES,
    SOUP_FOLDER,
    SOUP_INDEX,
    WEIGHTS,
    parse_record,
    read_hashes,
)
from soup_hub.store.runs import PROBE, RunRecord, Snapshot
from soup_hub.store.soups import SoupRecord

log = logging.getLogger("soup_hub")


def open_source(
    source: Source | Named, given: GivenSettings | None = None, *, alias: str = "local", discovered: bool = False
) -> tuple[Ingredient, ...]:
    """A run's snapshots, a folder's checkpoints, or one model. `alias` stands for a local path in public."""
    if isinstance(source, Named):
        return (open_object(source, given or GivenSettings(), alias),)
    address = parse_source(source)
    shown = os.fspath(source).removeprefix("hf-hub:")
    name = shown if isinstance(address, HubAddress) else alias
    try:
        if isinstance(address, HubAddress):
            return _open_repo(address, given or GivenSettings(), discovered)
        return _open_path(address, given or GivenSettings(), alias, shown)
    except (HubUnavailable, Unusable):
        raise
    except SoupError as error:
        raise Unusable(name, shown, str(error)) from error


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


def _open_path(address: LocalAddress, given: GivenSettings, alias: str, shown: str) -> tuple[Ingredient, ...]:
    path, revision = address.path, address.revision
    # In the Hugging Face cache a file is a link to a nameless blob.
    path = path.parent.resolve() / path.name if path.is_file() else path.resolve()
    named_file = path.is_file()
    if named_file and path.name == own_weights(path.parent):
        path = path.parent
    if (path / FOLDS_INDEX).is_file():
        path = path / SOUP_FOLDER
        if not path.is_dir():
            raise SoupError("this cross-validation is not finished. Repeat its command")
    if (path / RUN_INDEX).is_file() and not (path / WEIGHTS).exists():
        return _open_run(Folder(path), revision, alias, shown.removesuffix(f"@{revision}"))
    if revision is not None:
        raise SoupError(f"@{revision} picks a snapshot, but this is not a run folder")
    if (path / CONFIG).is_file() and (path.parent / RUN_INDEX).is_file() and not (path / SOUP_INDEX).exists():
        run = parse_record(RunRecord, (path.parent / RUN_INDEX).read_bytes())
        if any(snapshot.name == path.name for snapshot in run.snapshots):
            run_shown = os.path.normpath(Path(shown.removesuffix(WEIGHTS)) / os.pardir)
            return (replace(_open_run(Folder(path.parent), path.name, alias, run_shown)[0], shown=shown),)
    if not path.is_dir():
        return (_open_checkpoint(path, given, alias, shown),)
    if (weights := own_weights(path)) is None:
        return _open_each(checkpoints_in(path), given, alias, shown)
    steps = [] if named_file else trainer_steps(path)
    return (
        *(_open_each(steps, given, alias, shown) if steps else ()),
        _open_described(path / weights, given, alias, shown),
    )


def _open_each(paths: Sequence[Path], given: GivenSettings, alias: str, shown: str) -> tuple[Ingredient, ...]:
    """Each has an origin of its own: nothing says that they come from one training. File names are not published."""
    models: list[Ingredient] = []
    for path in paths:
        name, inner = f"{alias}/{len(models) + 1}", f"{shown.rstrip('/')}/{path.name}"
        try:
            if path.is_dir():
                models += _open_path(LocalAddress(weights_in(path)), given, name, inner)
            elif has_timm_config(path.parent):
                models.append(_open_described(path, given, name, inner))
            else:
                models.append(_open_checkpoint(path, given, name, inner))
        except NoModel:
            log.warning("%s holds no model, and is skipped.", inner)
        except SoupError as error:
            raise Unusable(name, inner, str(error)) from error
    if not models:
        raise SoupError(f"this folder holds no {RUN_INDEX}, no {WEIGHTS} and no checkpoint ({', '.join(SUFFIXES)})")
    return tuple(models)


def _open_described(file: Path, given: GivenSettings, name: str, shown: str) -> Ingredient:
    """Weights beside a config.json."""
    if file.name == WEIGHTS:
        return _open_single(Folder(file.parent), given, name, shown)
    checkpoint = read_checkpoint(file, ema=given.ema)
    described = describe_model(Folder(file.parent), lambda: header_of(checkpoint.state), given)
    if checkpoint.saved.mean or checkpoint.saved.labels or checkpoint.saved.size:
        raise SoupError(f"both the weights file and {CONFIG} hold settings. Move the file to a folder of its own")
    config, _, notes, convert = described
    match_state(convert(checkpoint.state, config) if convert else checkpoint.state, shapes(config))
    return _of_checkpoint(file, described._replace(notes=checkpoint.notes + notes), Origin(shown), name, given)


def _open_repo(address: HubAddress, given: GivenSettings, discovered: bool) -> tuple[Ingredient, ...]:
    whole_run = address.revision in (None, "best", "last")
    repo = Repo(repos.pin(address.repo, None if whole_run else address.revision))
    if discovered and repo.has(SOUP_INDEX):
        raise SoupError("it is a soup")
    if whole_run and repo.has(RUN_INDEX):
        return _open_run(repo, address.revision, address.repo, address.repo, discovered)
    if whole_run and address.revision:
        raise SoupError(f"@{address.revision} picks a snapshot, but this repo is not a run")
    name = f"{address.repo}@{address.revision}" if address.revision else address.repo
    model = _open_single(repo, given, name, name, discovered)
    if isinstance(run := model.origin.record, RunRecord) and run.snapshots[-1:] and run.snapshots[-1].cycle:
        # A tag of a run: the index at that commit ends with this snapshot, and tells its start.
        (listed,) = _open_run(repo, run.snapshots[-1].name, address.repo, address.repo, discovered)
        if listed.digest == model.digest:
            return (replace(listed, commit=model.commit),)
    return (model,)


def _open_single(place: Location, given: GivenSettings, name: str, shown: str, discovered: bool = False) -> Ingredient:
    origin = _origin(place, shown, discovered)
    given = GivenSettings(base=given.base) if discovered else given
    config, provenances, notes, convert = describe_model(place, place.shapes, given)
    digest, header = place.digest(), place.shapes()
    header = header_of(convert(without_values(header), config)) if convert else header
    plain = Ingredient(
        _checked_against(origin, [digest]), name, shown, config, digest, header, place.weights, place.commit
    )
    return replace(plain, provenances=provenances, notes=notes, convert=convert)


def _open_checkpoint(file: Path, given: GivenSettings, name: str, shown: str) -> Ingredient:
    described = describe_checkpoint(read_checkpoint(file, ema=given.ema), given)
    return _of_checkpoint(file, described, Origin(shown), name, given)


def _of_checkpoint(file: Path, described: Described, origin: Origin, name: str, given: GivenSettings) -> Ingredient:
    config, provenances, notes, convert = described
    plain = Ingredient(origin, name, origin.shown, config, file_digest(file), shapes(config), file)
    return replace(plain, is_checkpoint=True, ema=given.ema, provenances=provenances, notes=notes, convert=convert)


def _origin(place: Location, shown: str, discovered: bool) -> Origin:
    record: RunRecord | SoupRecord | None = None
    if place.has(SOUP_INDEX):
        record = parse_record(SoupRecord, place.file(SOUP_INDEX).read_bytes())
    elif place.has(RUN_INDEX):
        record = parse_record(RunRecord, place.file(RUN_INDEX).read_bytes())
    if record is None:
        return Origin(shown, place.repo, None, None, place.pinned, discovered, place.private)
    samples, groups = (place.file(name) if place.has(name) else None for name in (SAMPLES, GROUPS))
    hashes = read_hashes(samples, groups) if samples else None
    return Origin(shown, place.repo, record, hashes, place.pinned, discovered, place.private)


def _checked_against(origin: Origin, digests: Iterable[str]) -> Origin:
    """A record vouches only for the weights that it lists. Others, saved over them, may have seen anything."""
    if (record := origin.record) is None:
        return origin
    listed = {record.digest} if isinstance(record, SoupRecord) else {snapshot.digest for snapshot in record.snapshots}
    if listed.issuperset(digests):
        return origin
    return replace(origin, record=record.model_copy(update={"history_complete": False}))


def _open_run(
    place: Location, revision: str | None, name: str, shown: str, discovered: bool = False
) -> tuple[Ingredient, ...]:
    origin = _origin(place, shown, discovered)
    run = origin.record
    if not isinstance(run, RunRecord):
        raise SoupError(f"it holds both {RUN_INDEX} and {SOUP_INDEX}")
    present = [snapshot for snapshot in run.snapshots if place.has_snapshot(snapshot, run)]
    picked = _pick(present, revision)
    logits = _stored_logits(place)
    separator = "@" if place.repo else "/"

    def describe(snapshot: Snapshot) -> Ingredient:
        config, digest, header, file, commit = place.snapshot(snapshot, run)
        suffix = f"{separator}{snapshot.name}"
        return Ingredient(
            origin,
            name + suffix,
            shown.rstrip("/") + suffix,
            config,
            digest,
            header,
            file,
            commit,
            leg=snapshot.leg,
            stored_logits=logits.get(snapshot.name) if digest == snapshot.digest else None,
        )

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


def _pick(snapshots: list[Snapshot], revision: str | None) -> list[Snapshot]:
    if revision not in (None, "best", "last"):
        if named := [snapshot for snapshot in snapshots if snapshot.name == revision]:
            return named
        raise SoupError(f"this run has no snapshot {revision!r}; it has {', '.join(s.name for s in snapshots)}")
    cycles = [snapshot for snapshot in snapshots if snapshot.cycle]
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
