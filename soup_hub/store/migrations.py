"""Earlier formats are brought to today's as they are read, so that nothing else knows of versions.

What cannot be made up for becomes a named fact of the record, such as `earlier_intervals`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import timm

from soup_hub.errors import SoupError
from soup_hub.store.licenses import license_id

Document = dict[str, Any]  # a file's JSON, before it is validated
Migration = Callable[[Document], None]


def check_format(document: Mapping[str, Any], name: str, newest: int) -> None:
    version = document.get("format_version", newest)
    if isinstance(version, int) and version > newest:
        raise SoupError(f"{name} has format_version {version}; this soup_hub reads {newest}. Upgrade soup_hub.")


def migrate(document: Document, name: str, migrations: Sequence[Migration]) -> None:
    """Change `document` in place. The first of `migrations` leads from format 1 to 2, and so on."""
    newest = len(migrations) + 1
    check_format(document, name, newest)
    version = document.get("format_version", newest)
    if type(version) is not int or version < 1:
        raise ValueError("format_version is not a whole number from 1 up")
    for migration in migrations[version - 1 :]:
        migration(document)
    document["format_version"] = newest


def _run_from_1(run: Document) -> None:
    _fill_roles(run["data"])
    for snapshot in run["snapshots"]:
        snapshot["score"] = snapshot["accuracy"]
    base = run["base_model"]
    _settle_license(run, from_nothing=not (run["settings"]["pretrained"] or base or run["base_digest"]))
    if base and not run.get("base_terms"):
        run["base_terms"] = [{"repo": base, "license": _license_in_timm(base)}]


def _run_from_2(run: Document) -> None:
    run["data"]["reads_short_splits"] = False


def _soup_from_1(soup: Document) -> None:
    _fill_roles(soup["data"])
    for each in filter(None, (*soup["candidates"], soup["start"])):
        each |= {"score": each.get("accuracy"), "score_rank": each.get("accuracy_rank")}
    for trial in soup["trials"]:
        trial["score"] = trial["accuracy"]
    _settle_license(soup, from_nothing=False)
    soup |= {"earlier_intervals": True, "only_soup_refreshed": soup["batchnorm"] == "refresh"}


def _soup_from_2(soup: Document) -> None:
    soup["data"]["reads_short_splits"] = False
    soup |= {"narrow_differences": True, "has_caveats": False}


def _folds_from_1(folds: Document) -> None:
    folds["settings"] = {"fit": "crop"} | folds["settings"]


def _fill_roles(data: Document) -> None:
    group_column = data["group_column"] or ("none" if data.get("groups_declined") else None)
    data["roles"] = {"group_column": group_column, "plain_layout": True, "literal": True}


def _settle_license(record: Document, *, from_nothing: bool) -> None:
    """Format 1 does not say whether its licence was given, and inherited one although local data's is not known."""
    stated, known, is_local = record["license"], record["known_licenses"], record["data"]["hub_id"] is None
    could_not_inherit = len(known) > 1 or (from_nothing and is_local)
    given = record.get("license_given") or (bool(stated) and could_not_inherit)
    license = (license_id(stated) or "unknown") if stated and (given or not is_local) else None
    record |= {
        "license": license,
        "license_given": given,
        "doubtful_license": None if license else stated,
        "known_licenses": sorted(set(filter(None, map(license_id, known)))),
    }


def _license_in_timm(repo: str) -> str | None:
    name = repo.removeprefix("timm/")
    registered = timm.get_pretrained_cfg(name) if name != repo and name in timm.list_pretrained() else None
    return license_id(registered.license) if registered else None


RUN_MIGRATIONS = (_run_from_1, _run_from_2)
SOUP_MIGRATIONS = (_soup_from_1, _soup_from_2)
FOLDS_MIGRATIONS = (_folds_from_1,)
