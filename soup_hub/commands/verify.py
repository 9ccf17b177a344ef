"""`verify()`: rebuild a soup from its pinned recipe, and recompute its card's figures without any cache."""

import os
from dataclasses import dataclass

from pandas import DataFrame

from soup_hub.brewing.comparisons import holds_statistics
from soup_hub.brewing.verification import Check, data_checks, left_unchecked, recipe_checks, recipe_of
from soup_hub.cross_validation.pooled_checks import pooled_checks
from soup_hub.errors import SoupError
from soup_hub.federation.joint_folder import is_joint, joint_checks
from soup_hub.options.brewing import VerifyOptions
from soup_hub.options.keywords import several, takes
from soup_hub.processes import join
from soup_hub.report.description import Description, Section
from soup_hub.report.frames import Frames
from soup_hub.report.result import Result
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.sources.loading import open_model
from soup_hub.sources.pinned import compared_candidates, find_ingredients, fold_sources
from soup_hub.store.files import STATISTICS
from soup_hub.store.soups import SoupRecord


@dataclass(frozen=True, repr=False)
class Verification(Result):
    checks: tuple[Check, ...]

    @property
    def ok(self) -> bool:
        return all(check.passed is not False for check in self.checks)

    def __bool__(self) -> bool:
        return self.ok

    def describe(self) -> Description:
        outcomes = {True: "ok", False: "FAILED", None: "not checked"}
        rows = [[check.name, outcomes[check.passed], check.detail] for check in self.checks]
        failed = {check.name for check in self.checks if check.passed is False}
        if failed == {"Data"}:
            verdict = "The soup matches its recipe, but this is NOT the data that its card scored. Check --dataset."
        elif failed and failed <= {"Data", "Card", "Figures"}:
            verdict = "The weights match their recipe, but the card's figures are NOT confirmed."
        else:
            verdict = "The soup does NOT match its recipe." if failed else "The soup matches its recipe."
        return Description(
            f"Verification, {'passed' if self.ok else 'FAILED'}",
            [verdict, f"Passed: {', '.join(check.name for check in self.checks if check.passed) or 'nothing'}."],
            [f"{name}, {outcome}: {detail}" for name, outcome, detail in rows if outcome != "ok"],
            sections=[Section("Checks", [(["Check", "Result", "Detail"], rows)])],
        )

    def frames(self) -> Frames:
        rows = [(check.name, check.passed, check.detail) for check in self.checks]
        yield "checks", DataFrame(rows, columns=["check", "passed", "detail"]).astype({"passed": "boolean"})


@takes(VerifyOptions)
def verify(options: VerifyOptions) -> Verification:
    """Returns the checks. The result is true unless one failed."""
    join()
    given = GivenSettings(base_model=os.fspath(options.model) if options.model else None)
    soup, sources = open_model(options.soup, given), several(options.sources)
    if is_joint(soup):
        return Verification(tuple(joint_checks(soup, sources)))
    record = soup.origin.record
    if not isinstance(record, SoupRecord):
        raise SoupError(f"{soup.shown} has no soup.json, so there is no recipe to verify.")

    compared = [] if record.cross_validation else compared_candidates(record)
    sources = fold_sources(soup, record.cross_validation, sources) if record.cross_validation else sources
    wanted = recipe_of(record) + ([] if options.dataset is None else compared)
    found = dict(
        zip((item.name for item in wanted), find_ingredients(soup, wanted, sources, options.model), strict=True)
    )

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
