"""The one way to talk to the Hub: with timeouts, bounded retries, and failures that name their cause.

Only a definite answer from the Hub counts against a repo. Every other failure is `HubUnavailable`.

huggingface_hub's client is shared by the whole process, and the user may have set it up. Most of the library's calls
take no timeout, and some retry by themselves. Hooks correct both. They are on the client only while a call of ours
lasts, and let every other request pass untouched.
"""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import Any, BinaryIO, TypeVar

import httpx2
import stamina
from huggingface_hub import CommitOperationAdd, constants, errors, get_session, hf_raise_for_status
from huggingface_hub.errors import OfflineModeIsEnabled
from huggingface_hub.utils import parse_ratelimit_headers

from soup_hub.errors import SoupError

TIMEOUT = 60.0  # seconds of silence; the Hub may take that long over a commit
FIRST_TIMEOUT = 10.0  # the same, from a Hub that has not answered yet
ATTEMPTS = 5
FIRST_WAIT = 1.0  # seconds; doubles with each attempt
PATIENCE = 360.0  # seconds for all attempts; the Hub's limits on requests renew every five minutes
FIRST_PATIENCE = 3.0  # the same, until the Hub has answered: the machine may have no connection at all

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}


log = logging.getLogger("soup_hub")
logging.getLogger("stamina").addHandler(logging.NullHandler())  # its records have no readable text

Result = TypeVar("Result")

_timeout: ContextVar[float | None] = ContextVar("timeout", default=None)  # None: this thread's requests are not ours
_cache_only = ContextVar("cache_only", default=False)
_answered: set[str] = set()  # endpoints that this process has reached; a failure there is worth waiting out


class HubUnavailable(SoupError):
    """A failure that says nothing about the repo. The same call may work later."""


class Outage(HubUnavailable):
    """One that may pass by itself, and so is retried. `wait` is the pause that the Hub asked for, in seconds."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait


class InvalidToken(HubUnavailable):
    """The Hub does not know the token, so it said nothing about the repo."""


class NotOnHub(SoupError):
    """The repo is private, deleted or misspelt. The Hub does not tell these apart."""


def call_hub(subject: str, action: Callable[[], Result]) -> Result:
    """Run `action`, which must be safe to repeat. `subject` names the repo, file or listing in messages."""

    def attempt() -> Result:
        try:
            with _own_requests(TIMEOUT):
                return action()
        except SoupError:
            raise
        except Exception as error:
            raise _explain(subject, error) from error

    if _timeout.get() is not None:  # the enclosing call repeats the whole step; attempts would otherwise multiply
        return attempt()
    deadline = time.monotonic() + FIRST_PATIENCE

    def wait_after(error: BaseException) -> bool | float:
        return (constants.ENDPOINT in _answered or time.monotonic() < deadline) and _wait_after(error)

    waits = {"wait_initial": FIRST_WAIT, "wait_max": 8 * FIRST_WAIT, "wait_jitter": FIRST_WAIT / 2}
    return stamina.retry(on=wait_after, attempts=ATTEMPTS, timeout=PATIENCE, **waits)(attempt)()


def is_definite(error: errors.HfHubHTTPError) -> bool:
    """Whether this is the Hub's own answer about what was asked, and not a proxy's, a file server's or a limit's."""
    response = error.response
    if _is_busy(response) or isinstance(error, errors.EgressLimitError):
        return False
    labelled = "X-Error-Code" in response.headers or "X-Error-Message" in response.headers
    return labelled or "json" in response.headers.get("Content-Type", "") or response.status_code == 416  # empty file


def _wait_after(error: BaseException) -> bool | float:
    if not isinstance(error, Outage):
        return False
    if error.wait and error.wait < PATIENCE:
        log.info("The Hub asks for a pause of %.0f s.", error.wait)
    return True if error.wait is None else error.wait


def _explain(subject: str, error: Exception) -> SoupError:
    for cause in _chain(error):
        match cause:
            case errors.OfflineModeIsEnabled():
                return HubUnavailable(f"{subject} needs the Hub, but HF_HUB_OFFLINE is set. Unset it.")
            case errors.HFValidationError():
                return SoupError(f"{subject}: {_one_line(cause)}")
            case errors.HfHubHTTPError() if is_definite(cause):
                return _refusal(subject, cause)
            case errors.HfHubHTTPError():
                return _outage(subject, _status(cause), _requested_wait(cause))
            case httpx2.TransportError() | ConnectionError() | TimeoutError():
                return _outage(subject, _named(cause))
            case OSError() if cause.errno:  # such as a full disk
                return HubUnavailable(f"{subject} failed on this machine: {cause}")
    return _outage(subject, _named(error))  # Xet, for one, raises a plain RuntimeError whatever went wrong


def _refusal(subject: str, error: errors.HfHubHTTPError) -> SoupError:
    if error.response.status_code == 401 and "Authorization" in error.response.request.headers:
        return InvalidToken("The Hub token is invalid. Run `hf auth login`, or correct HF_TOKEN.")
    match error:
        case errors.GatedRepoError():
            return SoupError(f"{subject} is gated. Ask for access on its Hub page.")
        case errors.RepositoryNotFoundError():
            return NotOnHub(f"{subject} is private, deleted or misspelt. Check the name, or run `hf auth login`.")
        case errors.RevisionNotFoundError():
            return SoupError(f"{subject} does not exist: the repo has no such branch, tag or commit.")
        case _ if error.response.status_code == 404:
            return SoupError(f"{subject} does not exist on the Hub.")
    return SoupError(f"The Hub refused {subject} ({_status(error)}).")


def _outage(subject: str, cause: str, wait: float | None = None) -> Outage:
    fix = "Check the connection, or try again later."
    if wait:
        fix = f"Try again in {wait:.0f} s, at {datetime.now() + timedelta(seconds=wait):%H:%M on %d %B}."
    return Outage(f"The Hub is unavailable for {subject} ({cause}). {fix}", wait)


def _requested_wait(error: errors.HfHubHTTPError) -> float | None:
    """The longest that the reply names. The limits on commits and new repos give theirs only in words."""
    headers, waits = error.response.headers, []
    if headers.get("Retry-After", "").isdecimal():
        waits.append(float(headers["Retry-After"]))
    if (limit := parse_ratelimit_headers(headers)) and limit.remaining == 0:
        waits.append(float(limit.reset_in_seconds))
    if words := re.search(rf"(?i:retry)[a-z ]* in [a-z ]*(\d+) ({'|'.join(_SECONDS)})", error.server_message or ""):
        waits.append(float(words[1]) * _SECONDS[words[2]])
    return max(waits, default=None)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status(error: errors.HfHubHTTPError) -> str:
    return _one_line(f"HTTP {error.response.status_code}: {error.server_message or ''}")


def _named(error: BaseException) -> str:
    return _one_line(f"{type(error).__name__}: {error}")


def _one_line(text: object) -> str:
    return " ".join(str(text).split()).rstrip(":.")


class _Busy(Exception):
    """Not one of huggingface_hub's errors, so that it passes through the library's own retry loops."""


def _is_busy(response: httpx2.Response) -> bool:
    # 412: the branch moved since it was read, as when a commit that timed out has landed after all.
    return response.status_code in (408, 412, 429) or response.is_server_error


@contextmanager
def _own_requests(timeout: float) -> Iterator[None]:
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
        with _own_requests(FIRST_TIMEOUT):
            yield
    finally:
        _cache_only.reset(outer)


class Upload(CommitOperationAdd):
    """A file to commit, made within `call_hub`."""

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
        if constants.ENDPOINT not in _answered:
            limits = dict.fromkeys(limits, min(timeout, FIRST_TIMEOUT))
        request.extensions["timeout"] = {phase: timeout if limit is None else limit for phase, limit in limits.items()}
        request.extensions.setdefault("trace", _raise_if_unreachable)


def _raise_if_unreachable(event: str, details: dict[str, Any]) -> None:
    # On httpx2's own ConnectError the library would close the shared client, and go on with one that has no hooks.
    if event.endswith(("connect_tcp.failed", "start_tls.failed")) and isinstance(details["exception"], Exception):
        raise ConnectionError(details["exception"]) from details["exception"]


def _after_response(response: httpx2.Response) -> None:
    if _timeout.get() is None:
        return
    _answered.add(constants.ENDPOINT)
    if _is_busy(response):
        try:
            hf_raise_for_status(response)
        except Exception as error:
            raise _Busy(f"HTTP {response.status_code}") from error
    is_page = response.status_code == 200 and "html" in response.headers.get("Content-Type", "")
    if is_page and "Range" in response.request.headers:  # a network's sign-in page would pass for a broken file
        raise _Busy("a web page came in place of the file")
