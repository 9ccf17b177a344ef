"""Taking a step together: store this site's message, publish it, wait for the others', and check them.

A message is stored before it is published, and is never made again. Each names the messages of the step before, so
sites that hold different bytes stop at the next step, and cannot drift apart.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Generic, TypeVar

import safetensors.torch
import torch
from pydantic_core import from_json
from safetensors import SafetensorError

from soup_hub.errors import SoupError, first_few
from soup_hub.federation.messages import Content, Manifest, Step, TensorsFile, digest_of
from soup_hub.federation.places import Place, RepoPlace, open_place
from soup_hub.federation.plan import Plan
from soup_hub.federation.site_folder import SiteFolder, Weights
from soup_hub.hub.client import HubUnavailable, InvalidToken, Outage
from soup_hub.models.averaging import State
from soup_hub.models.weights import as_safetensors, is_finite
from soup_hub.processes import on_main
from soup_hub.report.text import one_line
from soup_hub.store.disk import write_bytes
from soup_hub.store.files import MANIFEST, TENSORS, parsing
from soup_hub.store.joint import JOINT_FORMAT, dump
from soup_hub.store.migrations import check_format
from soup_hub.store.output_folder import differences

log = logging.getLogger("soup_hub")

Result = TypeVar("Result")

# Seconds between two looks. At the longest, the Hub gets a request a minute for each site that is waited for.
FIRST_PAUSE, _GROWTH, _LONGEST_PAUSE, _LONGEST_HUB_PAUSE = 0.5, 1.5, 5.0, 60.0
_LARGEST_MANIFEST = 16_000_000  # bytes
_TYPES = (torch.float32, torch.float64, torch.int64, torch.bool)
_ONE_PLAN = (
    "All sites need the same plan, in which only the sites of rounds that lie ahead may change. To drop a site after "
    "the last round, add a round without it. For any other change, begin again with empty places and a new --output."
)
_HALF_COPIED = "its copy is incomplete or damaged"


class Waiting(SoupError):
    """A step cannot be finished yet. `reasons` is by site, and "" where there is only no message so far."""

    def __init__(self, title: str, reasons: Mapping[str, str]) -> None:
        super().__init__(title, dict(reasons))  # so that it can be sent to another process
        self.title, self.reasons = title, dict(reasons)

    def __str__(self) -> str:
        sites = [f"{site} ({reason})" if reason else site for site, reason in self.reasons.items()]
        return f"{self.title}: waiting for {', '.join(sites)}."


class Refused(SoupError):
    """A site's message is not to be used."""


@contextmanager
def blaming(site: str, step: str) -> Iterator[None]:
    try:
        yield
    except (Refused, Waiting, HubUnavailable):
        raise
    except SoupError as error:
        raise Refused(f"The message {step} of the site {site} cannot be used: {error}") from error


@dataclass(frozen=True)
class Message(Generic[Content]):
    site: str
    step: Step[Content]
    encoded: bytes  # the manifest
    file: TensorsFile | None
    content: Content
    place: Place

    def require(self, holds: object, fault: str) -> None:
        if not holds:
            with blaming(self.site, self.step.name):
                raise SoupError(fault)

    def tensors(self, shapes: Mapping[str, tuple[int, ...]]) -> State:
        """They must be exactly these, and finite."""
        most = 1_000_000 + sum(1000 + 8 * math.prod(shape) for shape in shapes.values())  # bytes
        self.require(self.file and self.file.size <= most, "it does not have the tensors that this step needs.")
        content = self._tensor_bytes()
        with blaming(self.site, self.step.name):
            try:
                state = safetensors.torch.load(content)
            except (SafetensorError, KeyError) as error:
                raise SoupError(f"{TENSORS} is malformed: {error}.") from error
        found = {key: tuple(tensor.shape) for key, tensor in state.items()}
        odd = sorted(key for key in {*found, *shapes} if found.get(key) != shapes.get(key))
        self.require(not odd, f"its tensors do not fit the model: {first_few(odd, 3)}.")
        odd = [key for key, tensor in state.items() if tensor.dtype not in _TYPES or not is_finite(tensor)]
        self.require(not odd, f"it holds NaN, infinite or mistyped values, in {first_few(odd, 3)}.")
        return state

    def _tensor_bytes(self) -> bytes:
        assert self.file is not None
        name, content = f"{self.step.name}/{TENSORS}", b""
        with _reachable(self.site, self.step):
            if (size := self.place.size(name) or 0) == self.file.size:
                content = self.place.read(name)
        if digest_of(content) == self.file.digest:
            return content
        # Some programs give a copy its full size first, and fill it in afterwards.
        unfinished = size < self.file.size or content.endswith(bytes(64))
        self.require(unfinished, f"{name} in {self.place.shown} was changed or damaged. Copy it again from that site.")
        raise Waiting(self.step.title, {self.site: _HALF_COPIED})


Messages = Mapping[str, Message[Content]]  # by site, in sorted order


class Exchange:
    """Steps are taken in order, from the first, by every process. Without a `site`, it only reads."""

    def __init__(self, plan: Plan, folder: SiteFolder, site: str | None, *, waits: bool) -> None:
        self.plan, self._folder, self._site, self._waits = plan, folder, site, waits
        self._places = {name: open_place(member.at) for name, member in plan.sites.items()}
        self._follows: dict[str, str] = {}

    def take(
        self,
        step: Step[Content],
        make: Callable[[], tuple[Content, State | None]],
        combine: Callable[[Messages[Content]], Result],
    ) -> Result:
        """`make` gives this site's message, if it has none yet. `combine` gets all, in the main process."""
        if self._site in step.members and on_main(lambda: self._folder.sent.size(_manifest(step)) is None):
            on_main(partial(self._others, step))
            on_main(partial(self._store, step, *make(), combine))
        return on_main(lambda: self._wait_for(step, combine))

    def kept(self, messages: Messages[Content], compute: Callable[[], State]) -> Weights:
        """Tensors that follow from these messages alone."""
        name, inputs = next(iter(messages.values())).step.name, [digest_of(m.encoded) for m in messages.values()]
        return self._folder.computed(name, digest_of([*inputs]), compute)

    def _heading(self, step: Step[Content], site: str) -> Manifest:
        agreed = self.plan.agreed(step.settled)
        return Manifest(
            site=site,
            step=step.name,
            plan=digest_of(agreed),
            agreed=agreed,
            follows=self._follows,
            left_from=step.left_from,
        )

    def _others(self, step: Step[Content]) -> dict[str, Message[Content]]:
        """Those that are there before this site binds itself, when a mistake of its own can still be put right."""
        found = {}
        for site in step.members:
            with suppress(Waiting):
                if site != self._site:
                    found[site] = self._message(step, site)
                elif self._published(step, site) is not None:
                    raise self._taken(step)
        return found

    def _store(
        self,
        step: Step[Content],
        content: Content,
        tensors: State | None,
        combine: Callable[[Messages[Content]], object],
    ) -> None:
        assert self._site is not None
        encoded = None if tensors is None else as_safetensors(tensors)
        file = None if encoded is None else TensorsFile(size=len(encoded), digest=digest_of(encoded))
        fields = {"tensors": file, "content": content.model_dump(mode="json")}
        manifest = dump(self._heading(step, self._site).model_copy(update=fields))
        for place in self._places.values():  # the work may have taken hours
            place.refresh()
        others = self._others(step)
        if not self._follows:  # the surveys compare the sites' base models
            combine(others | {self._site: self._checked(step, self._site, manifest, self._folder.sent)})
        files = {} if encoded is None else {f"{step.name}/{TENSORS}": encoded}
        self._folder.sent.write(files | {_manifest(step): manifest}, step.name)

    def _wait_for(self, step: Step[Content], combine: Callable[[Messages[Content]], Result]) -> Result:
        pause, said, found = FIRST_PAUSE, "", dict[str, Message[Content]]()
        while True:
            try:
                return self._try(step, found, combine)
            except Waiting as waiting:
                if not self._waits:
                    raise
                if said != str(waiting):
                    log.info("%s", said := str(waiting))
                places = [self._places[site] for site in waiting.reasons]
                asked = waiting.__cause__.wait if isinstance(waiting.__cause__, Outage) else None
                for site in waiting.reasons:
                    found.pop(site, None)
                    self._places[site].refresh()
            time.sleep(max(pause, asked or 0))
            on_hub = any(isinstance(place, RepoPlace) for place in places)
            pause = min(pause * _GROWTH, _LONGEST_HUB_PAUSE if on_hub else _LONGEST_PAUSE)

    def _try(
        self, step: Step[Content], found: dict[str, Message[Content]], combine: Callable[[Messages[Content]], Result]
    ) -> Result:
        """`found` holds the messages that have arrived, and gains those that now have."""
        missing: list[Waiting] = []
        for site in sorted(set(step.members) - found.keys(), key=lambda site: (site != self._site, site)):
            try:
                found[site] = self._own(step) if site == self._site else self._message(step, site)
            except Waiting as waiting:
                missing.append(waiting)
        if missing:
            reasons = {site: reason for each in missing for site, reason in each.reasons.items()}
            raise Waiting(step.title, reasons) from next(filter(None, (each.__cause__ for each in missing)), None)
        result = combine({site: found[site] for site in step.members})
        for site, message in found.items():
            if not (copy := self._folder.received(step.name, site)).exists():
                write_bytes(copy, message.encoded)
        self._follows = {site: digest_of(found[site].encoded) for site in step.members}
        return result

    def _own(self, step: Step[Content]) -> Message[Content]:
        """Published, or published again if its place has lost it."""
        assert self._site is not None
        sent, place, name = self._folder.sent, self._places[self._site], f"{step.name}/{TENSORS}"
        message = self._checked(step, self._site, sent.read(_manifest(step)), sent)
        is_past = self._folder.received(step.name, self._site).exists()
        with suppress(*[Waiting] * is_past), _reachable(self._site, step):
            if (published := self._published(step, self._site)) not in (None, message.encoded):
                raise self._taken(step)
            file = message.file
            if not published or (
                file and (place.size(name) != file.size or (not is_past and place.digest(name) != file.digest))
            ):
                files = {name: sent.read(name)} if message.file else {}
                if message.file and digest_of(files[name]) != message.file.digest:
                    raise SoupError(f"{sent.path / name} is damaged. Restore it from a backup, or from {place.shown}.")
                place.write(files | {_manifest(step): message.encoded}, f"Add {step.name}")
                log.info("%s: sent to %s.", step.title, place.shown)
        return message

    def _taken(self, step: Step[Content]) -> SoupError:
        assert self._site is not None
        return Refused(
            f"{self._places[self._site].shown} already holds a message {step.name} of the site {self._site}, which "
            f"was rewritten or is not from {self._folder.path}. A site keeps one --output from start to end, and a new "
            "federation needs new places. If the message there was changed, delete it, and it is sent again."
        )

    def _message(self, step: Step[Content], site: str) -> Message[Content]:
        copy, place = self._folder.received(step.name, site), self._places[site]
        if not copy.exists():
            if (published := self._published(step, site)) is None:
                raise Waiting(step.title, {site: _delay(step, place)})
            return self._checked(step, site, published, place)
        with suppress(Waiting):
            if self._published(step, site) not in (None, copy.read_bytes()):
                raise Refused(
                    f"The site {site} has rewritten its message {step.name} in {place.shown}, after it was used here. "
                    f"It must put back the one that it sent first, whose manifest is kept as {copy}."
                )
        return self._checked(step, site, copy.read_bytes(), place)

    def _published(self, step: Step[Content], site: str) -> bytes | None:
        """The manifest, unless it is missing or cut short."""
        place, name = self._places[site], _manifest(step)
        with _reachable(site, step), blaming(site, step.name):
            if not (size := place.size(name)):
                return None
            if size > _LARGEST_MANIFEST:
                raise SoupError(f"its manifest is past the limit of {_LARGEST_MANIFEST:,} bytes.")
            content = place.read(name)
        try:
            from_json(content)
        except ValueError:
            return None
        return content

    def _checked(self, step: Step[Content], site: str, encoded: bytes, place: Place) -> Message[Content]:
        with blaming(site, step.name), parsing(MANIFEST, encoded) as document:
            check_format(document, MANIFEST, JOINT_FORMAT)
            theirs = Manifest.model_validate(document)
            if fault := _disagreement(theirs, self._heading(step, site)):
                raise SoupError(fault)
            return Message(site, step, encoded, theirs.tensors, step.kind.model_validate(theirs.content), place)


def _delay(step: Step[Content], place: Place) -> str:
    """Why a message is not there, if more can be said than that it has not come yet."""
    if place.size(_manifest(step)) is not None:
        return _HALF_COPIED
    if step.instead and place.size(f"{step.instead}/{MANIFEST}") is not None:
        return f"it has sent {step.instead}, so compare the plans' rounds, and start its command again"
    return place.doubt


def _disagreement(theirs: Manifest, ours: Manifest) -> str | None:
    if (theirs.site, theirs.step) != (ours.site, ours.step):
        return f"its place holds {theirs.step[:80]!r} of {theirs.site[:80]!r} instead. Check the plan's places."
    if (theirs.plan, theirs.agreed) != (ours.plan, ours.agreed):
        return (
            f"it was made under another plan: {listed(theirs.agreed, ours.agreed) or 'its digest differs'}. {_ONE_PLAN}"
        )
    if others := [site for site, digest in ours.follows.items() if theirs.follows.get(site) != digest]:
        return f"it follows another message of {first_few(others)} than is held here, so one was rewritten."
    if (theirs.follows, theirs.left_from) != (ours.follows, ours.left_from):
        return "it left from other weights than those computed here. All sites need the same release of soup_hub."
    return None


def listed(theirs: object, ours: object) -> str:
    """How another site's settings differ from these."""
    lines = (f"{name} is {there} in it, and {here} here"[:300] for name, there, here in differences(theirs, ours))
    return one_line("; ".join(islice(lines, 5)))


def _manifest(step: Step[Content]) -> str:
    return f"{step.name}/{MANIFEST}"


@contextmanager
def _reachable(site: str, step: Step[Content]) -> Iterator[None]:
    """An outage may pass, so it is only a reason to wait."""
    try:
        yield
    except InvalidToken:
        raise
    except HubUnavailable as error:
        raise Waiting(step.title, {site: str(error).rstrip(".")}) from error
    except FileNotFoundError as error:  # a folder that is being copied or unmounted
        raise Waiting(step.title, {site: _HALF_COPIED}) from error
