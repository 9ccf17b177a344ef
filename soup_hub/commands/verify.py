"""`verify()`: rebuild a soup from its pinned recipe, and recompute its card's figures without any cache."""

from dataclasses import dataclass

from soup_hub.brewing.comparisons import holds_statistics
from soup_hub.brewing.verification import Check, data_checks, left_unchecked, recipe_checks, recipe_of
from soup_hub.cross_validation.pooled_checks import pooled_checks
from soup_hub.errors import SoupError
from soup_hub.options.brewing import VerifyOptions
from soup_hub.options.keywords import several, takes
from soup_hub.processes import join
from soup_hub.sources.opening import open_model
from soup_hub.sources.pinned import compared_candidates, find_ingredients, fold_sources
from soup_hub.store.files import STATISTICS
from soup_hub.store.shown import Shown
from soup_hub.store.soups import SoupRecord


@dataclass(frozen=True, repr=False)
class Verification(Shown):
    checks: tuple[Check, ...]

    @property
    def ok(self) -> bool:
        return all(check.passed is not False for check in self.checks)

    def __bool__(self) -> bool:
        return self.ok


@takes(VerifyOptions)
def verify(options: VerifyOptions) -> Verification:
    """Returns the checks. The result is true unless one failed."""
    join()
    soup, sources = open_model(options.soup), several(options.sources)
    record = soup.origin.record
    if not isinstance(record, SoupRecord):
        raise SoupError(f"{soup.shown} has no soup.json, so there is no recipe to verify.")

    compared = [] if record.cross_validation else compared_candidates(record)
    sources = fold_sources(soup, record.cross_validation, sources) if record.cross_validation else sources
    wanted = recipe_of(record) + ([] if options.dataset is None else compared)
    found = dict(zip((item.name for item in wanted), find_ingredients(soup, wanted, sources), strict=True))

    state = soup.read()
    checks = list(recipe_checks(soup, record, state, found))
    if options.dataset is None:
        checks += left_unchecked(record, "pass --dataset")
    elif not holds_statistics(soup, record):
        checks += left_unchecked(record, f"restore {STATISTICS}")
    elif record.cross_validation:
        checks += pooled_checks(soup, record, state, sources, options)
    else:
        checks += data_checks(soup, record, state, [found[item.name] for item in compared], sources, options)
    return Verification(tuple(checks))
