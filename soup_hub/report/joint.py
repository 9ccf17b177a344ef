"""What a federation's joint model says of itself: on its card, and to the site that has just finished."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pandas import DataFrame

from soup_hub.errors import first_few
from soup_hub.metrics.counts import balanced_accuracy, recall_interval, recalls, summed
from soup_hub.report import statements
from soup_hub.report.card_file import keep_additions
from soup_hub.report.cards import task_phrase, usage_snippet
from soup_hub.report.description import Block, Description, Section, Sentence, Statement, Table
from soup_hub.report.frames import Frames
from soup_hub.report.joint_totals import JointTotals
from soup_hub.report.markdown import render
from soup_hub.report.metadata import joint_metadata
from soup_hub.report.task_statements import OUTPUTS
from soup_hub.report.wording import BY_IMAGE, UNDEFINED, change, decimal, in_points, percent, plural, score, span
from soup_hub.store.config import ModelConfig
from soup_hub.store.joint import Counts, JointRecord, SiteResult, Totals
from soup_hub.store.results import Difference, Interval

_BEHIND = 0.1  # a site that scores so much less than the others, on the same classes, is named
_HEADS = {"trained": "As trained", "blended": "Half refitted", "refitted": "Refitted from sums"}


class Alone(NamedTuple):
    """The task's scores on one site's test images."""

    joint: float
    alone: float
    difference: Difference
    samples: int

    def __str__(self) -> str:
        metric = self.difference.metric
        gap = f"{score(self.joint, metric)} against {score(self.alone, metric)}"
        gap += f", or {change(self.difference.value, metric)}{' points' * in_points(metric)}"
        gap += f"; 95% interval {span(self.difference)}" if self.difference.interval else "; too few patients to tell"
        where = f"on this site's {plural(self.samples, 'test image')}"
        return f"Joining against training alone, {where}: {self.difference.verdict or 'no verdict'} ({gap})."


def overall(record: JointRecord) -> Counts | None:
    tests = [site.test for site in record.sites if isinstance(site.test, Counts)]
    return summed(tests) if tests else None


def describe_joint(record: JointRecord) -> Description:
    counts, rounds = overall(record), len(record.round_scores)
    title = f"Joint model of {plural(len(record.sites), 'site')} after {plural(rounds, 'round')}"
    if record.task != "classes":
        totals, chosen = JointTotals(record), ", ".join(map(str, record.chosen.rounds))
        line = " A straight line then fits its outputs to the measurements." * (record.chosen.head != "trained")
        made = Section("The final choice", [f"The model is the mean of the rounds {chosen}.{line}"])
        warnings, sections = [*_warnings(record, None), *totals.warnings()], [*totals.sections(), made]
        return Description(title, [totals.headline()], warnings, [totals.site_table()], sections, status="unverified")
    by_round = [[str(number), percent(value)] for number, value in enumerate(record.round_scores, 1)]
    finalists = [
        [
            ", ".join(map(str, each.rounds)),
            _HEADS[each.head],
            percent(each.score),
            decimal(each.loss),
            f"{each.temperature:g}",
            "yes" * each.chosen,
        ]
        for each in record.finalists
    ]
    choice: list[Block] = [
        f"The sites scored these on {plural(record.validation_samples, 'validation image')}. The first wins, "
        "unless another's loss is measurably lower.",
        (["Rounds averaged", "Head", "Balanced accuracy", "Loss", "Temperature", "Chosen"], finalists),
        (["Round", "Balanced accuracy of its soup"], by_round),
    ]
    return Description(
        title,
        [_headline(record, counts)],
        list(_warnings(record, counts)),
        [_site_table(record)],
        [
            *([Section("By class", [_class_table(record, counts)])] if counts else []),
            Section("The final choice", choice),
        ],
        status="unverified",
    )


def _headline(record: JointRecord, counts: Counts | None) -> Statement:
    if counts is None:
        text = "That is on the validation images that chose it, so it is optimistic. No site has a test split."
        return Statement("the score", text, alert=f"Balanced accuracy is {percent(record.chosen.score)}.")
    interval, value = recall_interval(counts), percent(balanced_accuracy(counts))
    doubt = f" (95% interval {_ends(interval)})" if interval else ", with too few patients for an interval"
    tested = plural(sum(bool(site.test) for site in record.sites), "site")
    patients = f" of {counts.patients:,} patients or other groups" if counts.by_patient else ""
    text = (
        f"Guessing gives {percent(1 / np.count_nonzero(counts.samples))}. Accuracy is {percent(_accuracy(counts))}. "
        f"These are the summed counts of {tested}, on {plural(sum(counts.samples), 'test image')}{patients}."
    )
    return Statement("the score", text, alert=f"Balanced accuracy is {value}{doubt}.")


def _warnings(record: JointRecord, counts: Counts | None) -> Iterator[Sentence]:
    yield (
        "Patients shared between sites cannot be checked for. Each site kept its own test images out of training, but "
        "a patient or an image that is at two sites would make the figures too high."
    )
    yield from filter(None, (_badly_served(site, record) for site in record.sites))
    if by_image := [site.name for site in record.sites if site.test and not site.test.by_patient]:
        yield f"The data of {first_few(by_image)} was split by image. {BY_IMAGE}"
    classes = list(zip(record.labels, counts.samples, counts.right, strict=True)) if counts else []
    if untested := [name for name, samples, _ in classes if not samples]:
        yield f"No site has a test image of {first_few(untested, 10)}."
    if missed := [name for name, samples, right in classes if samples and not right]:
        yield f"The model found no test image of {first_few(missed, 10)}."


def _badly_served(site: SiteResult, record: JointRecord) -> str | None:
    """Sites differ in their classes, and classes in how hard they are. So it is judged class by class."""
    if not isinstance(site.test, Counts):
        return None
    own, others = (
        recalls(site.test),
        [each.test for each in record.sites if isinstance(each.test, Counts) and each is not site],
    )
    elsewhere = recalls(summed(others)) if others else np.full(len(own), np.nan)
    shared = ~np.isnan(own + elsewhere)
    images = plural(sum(site.test.samples), "test image")
    began = f"The joint model did badly at {site.name}: {_score(site.test)} on {images}"
    if shared.any() and (elsewhere - own)[shared].mean() >= _BEHIND:
        if shared.sum() < np.count_nonzero(site.test.samples):
            began += f", and {percent(own[shared].mean())} on the classes that others have too"
        return f"{began}. The same classes score {percent(elsewhere[shared].mean())} at the other sites."
    return f"{began}. That is no better than guessing." if np.nanmean(own) <= 1 / len(own) else None


def _site_table(record: JointRecord) -> Table:
    rows = [
        [site.name, f"{site.first} to {site.last}", f"{site.training_samples:,}", *_cells(site.test)]
        for site in record.sites
    ]
    rows.append(["All", "", f"{sum(site.training_samples for site in record.sites):,}", *_cells(overall(record))])
    return ["Site", "Rounds", "Training images", "Test images", "Classes tested", "Balanced accuracy", "Accuracy"], rows


def _cells(counts: Counts | Totals | None) -> list[str]:
    if not isinstance(counts, Counts):
        return ["0", "0", UNDEFINED, UNDEFINED]
    return [
        f"{sum(counts.samples):,}",
        str(np.count_nonzero(counts.samples)),
        _score(counts),
        percent(_accuracy(counts)),
    ]


def _class_table(record: JointRecord, counts: Counts) -> Table:
    rows = [
        [name, f"{samples:,}", _estimate(right / samples, recall_interval(counts, at)) if samples else UNDEFINED]
        for at, (name, samples, right) in enumerate(zip(record.labels, counts.samples, counts.right, strict=True))
    ]
    return ["Class", "Test images", "Sensitivity"], rows


def _accuracy(counts: Counts) -> float:
    return sum(counts.right) / sum(counts.samples)


def _score(counts: Counts) -> str:
    return _estimate(balanced_accuracy(counts), recall_interval(counts))


def _estimate(value: float, interval: Interval | None) -> str:
    return percent(value) + (f" ({_ends(interval)})" if interval else "")


def _ends(interval: Interval) -> str:
    return f"{percent(interval.low)} to {percent(interval.high)}"


def joint_frames(record: JointRecord) -> Frames:
    totals = None if record.task == "classes" else JointTotals(record)

    def figures(counts: Counts | Totals | None) -> dict[str, float]:
        if totals and isinstance(counts, Totals):
            scores = totals.figures(counts)
            ends = next((span.model_dump() for _, span in scores.values() if span), {})
            return {"test_samples": counts.samples} | {name: value for name, (value, _) in scores.items()} | ends
        if not isinstance(counts, Counts):
            return {"test_samples": 0}
        interval = recall_interval(counts)
        found = {"test_samples": sum(counts.samples), "balanced_accuracy": balanced_accuracy(counts)}
        return found | (interval.model_dump() if interval else {}) | {"accuracy": _accuracy(counts)}

    rows = [site.model_dump(exclude={"test"}) | figures(site.test) for site in record.sites]
    yield "sites", DataFrame(rows).rename(columns={"name": "site"})
    yield "overall", DataFrame([figures(totals.overall if totals else overall(record))])
    yield "finalists", DataFrame(map(dict, record.finalists))


def joint_card(record: JointRecord, config: ModelConfig, earlier: str = "", *, repo: str | None = None) -> str:
    """With the user's additions to the `earlier` one."""
    counts = overall(record)
    figures = {"balanced_accuracy": balanced_accuracy(counts), "accuracy": _accuracy(counts)} if counts else {}
    if record.task != "classes":
        totals = JointTotals(record)
        figures = {name: value for name, (value, _) in totals.figures(totals.overall).items() if name != "median_mae"}
    card = render(
        "joint.md.jinja",
        metadata=joint_metadata(record, figures),
        record=record,
        config=config,
        description=describe_joint(record),
        task=task_phrase(config),
        snippet=usage_snippet(config, repo, threshold=record.limits, dicom=record.dicom),
        prevalence=OUTPUTS.get(record.task, statements.EQUAL_PREVALENCE),
        verify_command=f"soup-hub verify {repo or '.'} PLAN",
    )
    return keep_additions(card, earlier)
