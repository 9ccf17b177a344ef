"""Where a push goes, and whether it may."""

import logging
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import build_hf_headers, validate_repo_id

from soup_hub.errors import SoupError, first_few
from soup_hub.hub.client import InvalidToken, NotOnHub, call_hub, is_definite
from soup_hub.hub.repos import Pinned, download, pin
from soup_hub.store.files import (
    CARD,
    JOINT_INDEX,
    MANIFEST,
    RUN_INDEX,
    SAMPLES,
    SOUP_INDEX,
    TENSORS,
    Index,
    parse_record,
)
from soup_hub.store.runs import RunRecord
from soup_hub.store.soups import SoupRecord

log = logging.getLogger("soup_hub")

Kind = Literal["run", "soup", "joint", "messages"]

_GET_WRITE_TOKEN = "Run `hf auth login` with a token that may write, or set HF_TOKEN."
_ROLES_THAT_CANNOT_CREATE = ("no_access", "read")  # in an organisation
_SCOPES_THAT_CREATE = {"repo.write", "repo.contribute.write"}  # of a fine-grained token


@dataclass(frozen=True)
class Destination:
    repo: str
    public: bool = False
    share_hashes: bool = False

    def check(self, kind: Kind, run_id: str | None = None, *, first: bool = False) -> Self:
        """Refuse now what a push would be refused later, writing nothing. Returns this with the repo's full name.

        A command's `first` check also gives the notes.
        """
        try:
            validate_repo_id(self.repo)
        except HFValidationError as error:
            raise SoupError(f"{self.repo!r} is not a valid repo name. {error}") from error
        if huggingface_hub.is_offline_mode():
            raise SoupError(f"Cannot push to {self.repo} while HF_HUB_OFFLINE is set. Unset it, or push later.")
        if huggingface_hub.get_token() is None:
            raise SoupError(f"Pushing to {self.repo} needs a Hub token, and none was found. {_GET_WRITE_TOKEN}")
        try:
            named = self if "/" in self.repo else replace(self, repo=f"{_account()['name']}/{self.repo}")
            if (head := named.head()) is None:
                _check_may_create(named.repo)
            else:
                call_hub(named.repo, lambda: _check_may_write(named.repo))
                named.check_contents(head, kind, run_id)
                if first and SAMPLES in head.files and not self.share_hashes:
                    log.warning(
                        "%s has sample hashes from an earlier push, and its history will keep them. No new ones are "
                        "sent without --share-hashes. To publish without any, push to a new name.",
                        named.repo,
                    )
        except InvalidToken as error:  # unlike an outage, it will not have passed when the work is done
            raise SoupError(str(error)) from error
        return named

    def head(self) -> Pinned | None:
        """The repo's main branch, or None if the repo is still to be made."""
        try:
            return pin(self.repo)
        except NotOnHub:
            return None

    def check_contents(self, head: Pinned, kind: Kind, run_id: str | None) -> None:
        if not head.private and not self.public:
            fix = "Make it private" if kind == "messages" else "Pass --public to push there"
            raise SoupError(f"{self.repo} exists and is public. {fix}, or choose another name.")
        if RUN_INDEX in head.files:
            fits = kind == "run" and read_index(head, RunRecord).id == run_id
            holding = "another run" if kind == "run" else "a run"
        elif SOUP_INDEX in head.files:
            fits, holding = kind == "soup", "a soup"
            read_index(head, SoupRecord)  # a soup that cannot be read cannot be replaced whole
        elif JOINT_INDEX in head.files:
            fits, holding = kind == "joint", "a federation's joint model"
        else:
            ours = {".gitattributes", *((CARD, MANIFEST, TENSORS) if kind == "messages" else ())}
            foreign = sorted(name for name in head.files if name.rpartition("/")[2] not in ours)
            fits, holding = not foreign, f"other files ({first_few(foreign, 3)})"
        if not fits:
            raise SoupError(f"{self.repo} already holds {holding}. Choose another name, or delete that repo.")

    @property
    def takes_names(self) -> bool:
        """Those of sites, for one. Any private repo may be opened one day, and its history with it."""
        return self.share_hashes and not self.public


def check_card(text: str) -> None:
    """Ask the Hub whether it would take this README.md. Nothing is written, but the text is sent."""

    def ask() -> None:
        response = huggingface_hub.get_session().post(
            f"{huggingface_hub.constants.ENDPOINT}/api/validate-yaml",
            json={"content": text, "repoType": "model"},
            headers=build_hf_headers(),
        )
        huggingface_hub.hf_raise_for_status(response)
        response.json()  # a network's sign-in page is no approval

    call_hub("the card", ask)


def read_index(head: Pinned, kind: type[Index]) -> Index:
    content = download(head.repo, head.commit, RUN_INDEX if kind is RunRecord else SOUP_INDEX).read_bytes()
    try:
        return parse_record(kind, content)
    except SoupError as error:
        raise SoupError(f"{head.repo} holds something that cannot be read, so it is left alone: {error}") from error


def _account() -> dict[str, Any]:
    # The Hub limits this call strictly, so a push to a full name that exists does without it.
    return call_hub("your account", huggingface_hub.whoami)


def _check_may_write(repo: str) -> None:
    try:
        huggingface_hub.auth_check(repo, write=True)
    except HfHubHTTPError as error:
        if error.response.status_code not in (401, 403) or not is_definite(error):
            raise
        raise SoupError(
            f"No write access to {repo}: the token is read-only or invalid, or the repo is someone else's. "
            + _GET_WRITE_TOKEN
        ) from error


def _check_may_create(repo: str) -> None:
    account = _account()
    namespace = repo.partition("/")[0]
    token = account.get("auth", {}).get("accessToken", {})
    if token.get("role") == "read":
        raise SoupError(f"No write access to {repo}: the token is read-only. {_GET_WRITE_TOKEN}")
    orgs = [org["name"] for org in account.get("orgs", ()) if org.get("roleInOrg") not in _ROLES_THAT_CANNOT_CREATE]
    writable = [account["name"], *orgs]
    if namespace.lower() not in map(str.lower, writable):
        raise SoupError(f"No write access to {repo}: {account['name']} can push only under {', '.join(writable)}.")
    if "fineGrained" in token and not any(
        scope["entity"].get("name", "").lower() == namespace.lower() and _SCOPES_THAT_CREATE & set(scope["permissions"])
        for scope in token["fineGrained"].get("scoped", ())
    ):
        raise SoupError(f"No write access to {repo}: the token's scopes leave out {namespace}. {_GET_WRITE_TOKEN}")
