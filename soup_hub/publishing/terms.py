"""The licence of a run or a soup: inherited from the models and data behind it, or given by the user."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

from soup_hub.data.cohort import Cohort
from soup_hub.errors import SoupError
from soup_hub.hub.client import NotOnHub
from soup_hub.hub.repos import Pinned, pin
from soup_hub.report.card_file import load_metadata, read_card, split_card, write_card
from soup_hub.report.cards import run_card, soup_card
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.config import parse_config
from soup_hub.store.disk import write_bytes
from soup_hub.store.files import CONFIG, RUN_INDEX, SOUP_INDEX, dump_record
from soup_hub.store.licenses import declared_license, forbids_derivatives, license_id
from soup_hub.store.runs import LINK, BaseTerms, RunRecord
from soup_hub.store.soups import SoupRecord


class NotPublishable(SoupError):
    """The terms stand in the way, so the same push would fail again."""


class Terms(NamedTuple):
    """The fields that both records have for this."""

    license: str | None
    license_given: bool
    known_licenses: tuple[str, ...]
    base_terms: tuple[BaseTerms, ...]


def choose_terms(given: str | None, parents: Sequence[Ingredient | BaseTerms], data: Cohort) -> Terms:
    """A licence that is not given is inherited only if every model and data set behind the weights is under it."""
    bases: list[BaseTerms] = []
    licenses = {license_id(data.license)}  # None stands for one that is not known
    train_digest = data.split("train").digest
    for parent in {getattr(each, "origin", each): each for each in parents}.values():
        if isinstance(parent, BaseTerms):
            bases.append(parent)
        elif (record := parent.origin.record) is None:
            bases += _published_terms(parent)
        else:
            earlier = terms_of(record)
            on_card = [_repo_terms(parent.origin.pinned)] if parent.origin.pinned else []
            bases += [*earlier.base_terms, *(each for each in on_card if each.gated)]
            licenses |= {*earlier.known_licenses, *(each.license for each in on_card if each.license)}
            same_data = record.data.train_is_all_seen and record.data.digests.get("train") == train_digest
            if earlier.license or not same_data:  # it may have read this very data from a place without a licence
                licenses.add(license_id(earlier.license))
    licenses |= {base.license for base in bases}
    inherited = next(iter(licenses)) if len(licenses) == 1 and "other" not in licenses else None
    known = tuple(sorted(filter(None, licenses)))
    return Terms(given_id(given) or inherited, bool(given_id(given)), known, tuple(dict.fromkeys(bases)))


def given_id(given: str | None) -> str | None:
    """From a user, `unknown` is a statement too."""
    return license_id(given) or ("unknown" if (given or "").strip() else None)


def terms_of(record: RunRecord | SoupRecord) -> Terms:
    return Terms(record.license, record.license_given, record.known_licenses, record.base_terms)


def new_bases(terms: Terms, earlier: SoupRecord) -> tuple[BaseTerms, ...]:
    """Those of these models and data that the user did not have before them when they gave `earlier` its licence."""
    vouched = set(_sources(terms_of(earlier))) - set(earlier.unvouched)
    # Local weights have no name, so the same terms do not show that they are the same weights.
    vouched -= {base for base in terms.base_terms if not base.repo and _is_restricted(base)}
    return tuple(base for base in _sources(terms) if base not in vouched)


def _sources(terms: Terms) -> tuple[BaseTerms, ...]:
    """The base models, and a nameless one for each other licence, such as the data's."""
    covered = {terms.license, *(base.license for base in terms.base_terms)}
    return (*terms.base_terms, *(BaseTerms(license=each) for each in terms.known_licenses if each not in covered))


def _is_restricted(base: BaseTerms) -> bool:
    return bool(base.gated) or forbids_derivatives(base.license)


def check_may_be_public(terms: Terms, unvouched: Sequence[BaseTerms] = ()) -> None:
    """Refuse to publish what may not be passed on, unless the user has answered for it by giving a licence."""
    for base in unvouched:
        new = base.repo or f"a model or data under {base.license or 'no known licence'}"
        raise NotPublishable(
            f"The licence {terms.license} was given for an earlier soup, and these weights are also made from {new}. "
            "Leave out --public, or check those terms and state the licence again with --license."
        )
    if terms.license_given:
        return
    for base in chain(
        terms.base_terms,
        (BaseTerms(license=license) for license in terms.known_licenses),
        chain.from_iterable(map(_terms_today, terms.base_terms)),
    ):
        if _is_restricted(base):
            why = "is gated" if base.gated else f"is under {base.license}, and that forbids derivatives"
            raise NotPublishable(
                f"These weights are made from {base.repo or 'a model or data'}, which {why}. Leave out --public, or, "
                "if you have the right to publish them, state their licence with --license."
            )


def _terms_today(base: BaseTerms) -> Iterator[BaseTerms]:
    """A base that timm downloads was never looked up, so that training needs no Hub."""
    if base.repo and base.gated is None:
        try:
            yield _repo_terms(pin(base.repo))
        except NotOnHub:
            return


def _published_terms(model: Ingredient) -> Iterator[BaseTerms]:
    """What its card says, and its config if that differs."""
    if model.origin.pinned:
        terms = _repo_terms(model.origin.pinned)
    else:
        terms = terms_beside(model.file) if model.file else BaseTerms()
    if model.adapter and (base := model.adapter.base):
        if base.local:
            yield terms_beside(base.local / CONFIG if base.local.is_dir() else base.local)
        elif "/" in (base.published or ""):
            yield BaseTerms(repo=base.published, license=license_id(model.config.license))
    configured = license_id(model.config.license)
    if terms.license or not configured:
        yield terms
    if configured and configured != terms.license:
        yield terms.model_copy(update={"license": configured, "link": None})


def _repo_terms(repo: Pinned) -> BaseTerms:
    link = repo.license_link
    if link and re.fullmatch(r"[\w./-]+", link):
        link = urljoin(f"https://huggingface.co/{repo.repo}/blob/main/", link)
    link = link if link and re.fullmatch(LINK, link) else None
    return BaseTerms(repo=repo.repo, license=license_id(repo.license_name or repo.license), link=link, gated=repo.gated)


def terms_beside(weights: Path) -> BaseTerms:
    """A downloaded repo still has its card."""
    metadata = load_metadata(split_card(read_card(weights.parent))[0])
    license, name = declared_license(metadata.get("license"), metadata.get("license_name"))
    gated = any(str(key).startswith("extra_gated") for key in metadata)
    return BaseTerms(license=license_id(name or license), gated=gated or None)


def config_under(config: bytes, license: str | None) -> bytes:
    """The same bytes, unless they state another licence."""
    if parse_config(config).license == license:
        return config
    document = json.loads(config)
    document["pretrained_cfg"].pop("license", None)
    document["pretrained_cfg"] |= {"license": license} if license else {}
    return json.dumps(document, indent=2).encode() + b"\n"


def record_files(record: RunRecord | SoupRecord, config: bytes) -> dict[str, bytes]:
    """The record and the config, under the record's licence. A config that failed its digest still does."""
    changed = config_under(config, record.license)
    if isinstance(record, SoupRecord) and record.config_digest == hashlib.sha256(config).hexdigest():
        record = record.model_copy(update={"config_digest": hashlib.sha256(changed).hexdigest()})
    return {SOUP_INDEX if isinstance(record, SoupRecord) else RUN_INDEX: dump_record(record), CONFIG: changed}


def store_license(folder: Path, record: RunRecord | SoupRecord) -> None:
    """Write `record`, and its licence into the card and every config. Repeating this finishes it after a kill."""
    if isinstance(record, SoupRecord):
        config = (folder / CONFIG).read_bytes()
        write_card(folder, soup_card(record, parse_config(config), read_card(folder)))
        for name, content in record_files(record, config).items():
            write_bytes(folder / name, content)
        return
    latest = None
    for file in (folder / snapshot.name / CONFIG for snapshot in record.snapshots):
        with suppress(FileNotFoundError, SoupError):  # deleted or damaged
            latest = config_under(file.read_bytes(), record.license)
            write_bytes(file, latest)
    if latest:
        write_card(folder, run_card(record, parse_config(latest), read_card(folder)))
    write_bytes(folder / RUN_INDEX, dump_record(record))
