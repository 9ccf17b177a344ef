"""What a joint model of findings, a measurement or grades says of itself, from the sites' summed totals."""

from collections.abc import Iterator

from soup_hub.errors import first_few
from soup_hub.metrics.findings import FEW
from soup_hub.metrics.totals import TALLIES, Figures, FindingTally, summed_totals
from soup_hub.report.description import Block, Section, Statement, Table
from soup_hub.report.wording import TITLES, UNDEFINED, amount, plural, with_interval
from soup_hub.store.joint import JointRecord, Totals

_TITLES = TITLES | {
    "median_mae": "Error of guessing each site's median",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
}
_BEHIND, _TIMES_THE_ERROR = 0.1, 1.3  # a site is named if it lies so far from the others


class JointTotals:
    def __init__(self, record: JointRecord) -> None:
        self._record, self._tally = record, TALLIES[record.task](len(record.labels))
        self.tests = {site.name: site.test for site in record.sites if isinstance(site.test, Totals)}
        self.overall = summed_totals([*self.tests.values()]) if self.tests else None

    def figures(self, totals: Totals | None) -> Figures:
        return self._tally.figures(totals, self._record.limits) if totals else {}

    def headline(self) -> Statement:
        if not (found := self.figures(self.overall)) or not self.overall:
            return Statement(
                "the score", "No site has a test split that can be scored.", alert="The model is untested."
            )
        first, *others = (f"{_TITLES[name]}: {with_interval(*figure, name)}." for name, figure in found.items())
        patients = f" of {self.overall.patients:,} patients or other groups" if self.overall.by_patient else ""
        where = f"{plural(len(self.tests), 'site')}, on {plural(self.overall.samples, 'test image')}{patients}"
        if (limits := self._record.limits) and self._record.task == "regression":
            others.append(f"That interval is ±{amount(limits.values[0])}, from the sites' validation errors.")
        text = " ".join([*others, f"These are from the summed totals of {where}. Brackets hold 95% intervals."])
        return Statement("the score", text, alert=first)

    def warnings(self) -> Iterator[str]:
        for name, totals in self.tests.items():
            others = [each for other, each in self.tests.items() if other != name]
            own, theirs = self.figures(totals), self.figures(summed_totals(others) if others else None)
            if not (metric := next((each for each in ("mae", "kappa", "roc_auc") if each in own), None)):
                continue
            value, other = own[metric][0], theirs.get(metric, own[metric])[0]
            if metric == "mae":
                is_behind, is_blind = value > _TIMES_THE_ERROR * other, value >= own["median_mae"][0]
            else:
                is_behind, is_blind = value <= other - _BEHIND, value <= 0.5 * (metric == "roc_auc")
            if is_behind or is_blind:
                against = (
                    f"The other sites have {with_interval(other, None, metric)}"
                    if is_behind
                    else "That is no better than guessing"
                )
                where = f"{with_interval(*own[metric], metric)} on {plural(totals.samples, 'test image')}"
                yield f"The joint model did badly at {name}: {where}. {against}."
        if few := [f"{name} ({count})" for name, count in self._positives().items() if count < FEW]:
            yield f"Too few test images have {first_few(few, 15)}, so their own figures say little."

    def site_table(self) -> Table:
        names = [*self.figures(self.overall)]

        def cells(totals: Totals | None) -> list[str]:
            return [f"{totals.samples if totals else 0:,}", *_cells(self.figures(totals), names)]

        sites = self._record.sites
        rows = [
            [site.name, f"{site.first} to {site.last}", f"{site.training_samples:,}", *cells(self.tests.get(site.name))]
            for site in sites
        ]
        rows.append(["All", "", f"{sum(site.training_samples for site in sites):,}", *cells(self.overall)])
        return ["Site", "Rounds", "Training images", "Test images", *(_TITLES[name] for name in names)], rows

    def sections(self) -> list[Section]:
        if not (isinstance(self._tally, FindingTally) and self.overall and (limits := self._record.limits)):
            return []
        names = ["roc_auc", "average_precision", "sensitivity", "specificity"]
        found = zip(self._positives().items(), limits.values, self._tally.by_finding(self.overall, limits), strict=True)
        rows = [
            [label, f"{count:,}", f"{limit:g}", *_cells(figures, names)] for (label, count), limit, figures in found
        ]
        blocks: list[Block] = [
            (["Finding", "Test images with it", "Threshold", *(_TITLES[name] for name in names)], rows),
            "Each threshold was picked on the sites' validation images. The areas are those of histograms.",
        ]
        return [Section("By finding", blocks)]

    def _positives(self) -> dict[str, int]:
        if not (isinstance(self._tally, FindingTally) and self.overall):
            return {}
        counts = self._tally.histograms(self.overall.cells)[:, 1].sum(axis=1)
        return dict(zip(self._record.labels, map(int, counts), strict=True))


def _cells(figures: Figures, names: list[str]) -> list[str]:
    return [with_interval(*figures[name], name) if name in figures else UNDEFINED for name in names]
