"""What the Hub accepts as a card's licence. It refuses a commit whose card has anything else."""

import re

_IDS = """
afl-3.0 agpl-3.0 apache-2.0 apple-amlr apple-ascl artistic-2.0 bigcode-openrail-m bigscience-bloom-rail-1.0
bigscience-openrail-m bsd bsd-2-clause bsd-3-clause bsd-3-clause-clear bsl-1.0 c-uda cc cc-by-2.0 cc-by-2.5
cc-by-3.0 cc-by-4.0 cc-by-nc-2.0 cc-by-nc-3.0 cc-by-nc-4.0 cc-by-nc-nd-3.0 cc-by-nc-nd-4.0 cc-by-nc-sa-2.0
cc-by-nc-sa-3.0 cc-by-nc-sa-4.0 cc-by-nd-4.0 cc-by-sa-3.0 cc-by-sa-4.0 cc0-1.0 cdla-permissive-1.0
cdla-permissive-2.0 cdla-sharing-1.0 creativeml-openrail-m deepfloyd-if-license ecl-2.0 epl-1.0 epl-2.0 etalab-2.0
eupl-1.1 eupl-1.2 fair-noncommercial-research-license gemma gfdl gpl gpl-2.0 gpl-3.0 grok2-community h-research
intel-research isc lgpl lgpl-2.1 lgpl-3.0 lgpl-lr llama2 llama3 llama3.1 llama3.2 llama3.3 llama4 lppl-1.3c mit
mpl-2.0 ms-pl ncsa odbl odc-by ofl-1.1 openmdw-1.0 openmdw-1.1 openrail openrail++ osl-3.0 other pddl postgresql
unknown unlicense wtfpl zlib
"""

# Any other licence is written as `license: other`, with a `license_name`. That also serves for ids listed later.
LISTED_LICENSES = frozenset(_IDS.split())


def as_license_name(name: str) -> str:
    """`name` in the only characters that a `license_name` may hold."""
    return "-".join(re.findall(r"[a-z0-9.]+", name.lower())) or "other"


def license_id(name: str | None) -> str | None:
    """One spelling for each licence, so that `Apache 2.0` is `apache-2.0`. None if it is not known."""
    name = (name or "").strip().lower()
    return None if name in ("", "unknown") else name if name in LISTED_LICENSES else as_license_name(name)


def forbids_derivatives(license: str | None) -> bool:
    return re.search(r"\b(nd|no-?deriv[a-z]*)\b", license or "") is not None


def declared_license(license: object, name: object) -> tuple[str | None, str | None]:
    """A card's `license` and `license_name`. Several licences become `other`, under a name that lists them all."""
    ids = [each for each in (license if isinstance(license, list) else [license]) if isinstance(each, str)]
    name = name if "other" in ids and isinstance(name, str) else None
    if len(ids) > 1:
        return "other", " and ".join(name if name and each == "other" else each for each in ids)
    return next(iter(ids), None), name
