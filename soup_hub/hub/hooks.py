"""Our own requests on huggingface_hub's client, which the whole process shares and the user may have set up.

Most of the library's calls take no timeout, and some retry by themselves. Hooks correct both. They are on the client
only while a call of ours lasts, and let every other request pass untouched.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, BinaryIO

import httpx2
from huggingface_hub import CommitOperationAdd, constants, get_session, hf_raise_for_status
from huggingface_hub.errors import OfflineModeIsEnabled

_timeout: ContextVar[float | None] = ContextVar("timeout", default=None)  # None: this thread's requests are not ours
_cache_only = ContextVar("cache_only", default=False)
_answered: set[str] = set()  # endpoints

FIRST_TIMEOUT = 10.0  # seconds of silence from a Hub that has not answered yet


class Busy(Exception):
    """Not one of huggingface_hub's errors, so that it passes through the library's own retry loops."""


def is_busy(response: httpx2.Response) -> bool:
    # 412: the branch moved since it was read, as when a commit that timed out has landed after all.
    return response.status_code in (408, 412, 429) or response.is_server_error


@contextmanager
def own_requests(timeout: float) -> Iterator[None]:
    """This thread's requests time out, and raise at the first sign of an outage."""
    hooks = get_session().event_hooks
    # Calls that overlap each add and remove the same two hooks, so no lock is needed.
    hooks["request"].append(_before_request)
    hooks["response"].append(_after_response)
    outer = _timeout.set(timeout)
    try:
        yield
    finally:
        _timeout.reset(outer)
        hooks["request"].remove(_before_request)
        hooks["response"].remove(_after_response)


@contextmanager
def cache_only() -> Iterator[None]:
    """As under HF_HUB_OFFLINE, but for this thread alone: another may be pushing."""
    outer = _cache_only.set(True)
    try:
        with own_requests(FIRST_TIMEOUT):
            yield
    finally:
        _cache_only.reset(outer)


def has_answered() -> bool:
    """Whether this process has ever reached the Hub. If so, a failure is an outage, and worth waiting for."""
    return constants.ENDPOINT in _answered


def in_own_call() -> bool:
    return _timeout.get() is not None


class Upload(CommitOperationAdd):
    """A file to commit, made within `own_requests`."""

    def __post_init__(self) -> None:
        self._timeout = _timeout.get()
        super().__post_init__()

    def as_file(self, with_tqdm: bool = False) -> AbstractContextManager[BinaryIO]:  # type: ignore[override]
        # The library sends files from threads that last for one commit. Each becomes ours by opening its file.
        _timeout.set(self._timeout)
        return super().as_file(with_tqdm)


def _before_request(request: httpx2.Request) -> None:
    if _cache_only.get():
        raise OfflineModeIsEnabled("Only the cache is read.")
    if timeout := _timeout.get():
        limits = request.extensions["timeout"]
        if not has_answered():
            limits = dict.fromkeys(limits, min(timeout, FIRST_TIMEOUT))
        request.extensions["timeout"] = {phase: timeout if limit is None else limit for phase, limit in limits.items()}
        request.extensions.setdefault("trace", _raise_if_unreachable)


def _raise_if_unreachable(event: str, details: dict[str, Any]) -> None:
    # On httpx2's own ConnectError the library would close the shared client, and go on with one that has no hooks.
    if event.endswith(("connect_tcp.failed", "start_tls.failed")) and isinstance(details["exception"], Exception):
        raise ConnectionError(details["exception"]) from details["exception"]


def _after_response(response: httpx2.Response) -> None:
    if not in_own_call():
        return
    _answered.add(constants.ENDPOINT)
    if is_busy(response):
        try:
            hf_raise_for_status(response)
        except Exception as error:
            raise Busy(f"HTTP {response.status_code}") from error
    is_page = response.status_code == 200 and "html" in response.headers.get("Content-Type", "")
    if is_page and "Range" in response.request.headers:  # a network's sign-in page would pass for a broken file
        raise Busy("a web page came in place of the file")
