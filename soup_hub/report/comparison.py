"""What a comparison of several models says."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from pandas import DataFrame

from soup_hub.errors import first_few
from soup_hub.metrics.class_metrics import metric_name
from soup_hub.report import caveats
from soup_hub.report.describing import describe_scope
from soup_hub.report.description import Block, Description, Section, Statement
from soup_hub.report.frames import Frames, text_column
from soup_hub.report.result import Result
from soup_hub.report.text import write_csv
from soup_hub.report.wording import REPORTED, change, estimate, in_points, metric_title, plural, score_title
from soup_hub.store.results import Evaluation, Interval

_LISTED = 200  # disagreements


class PairedDifference(NamedTuple):
    """The first model's figure less the second's. For an error, a negative one favours the first."""

    first: str
    second: str
    metric: str
    value: float
    interval: Interval | None  # None with too few patients
    better: str | None  # the model that is shown to be


class Answers(NamedTuple):
    file: str
    label: str
    predicted: tuple[str, ...]  # by model
    disagree: bool


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    names: tuple[str, ...]  # as they were given
    models: tuple[Evaluation, ...]  # all on the same samples
    differences: tuple[PairedDifference, ...]
    answers: tuple[Answers, ...]
    out_of_fold: tuple[str, ...] = ()  # the cross-validations, where their folds' soups were scored

    @property
    def left_out(self) -> int:
        """The samples that some model has seen."""
        return self.models[0].left_out

    @property
    def disagreements(self) -> tuple[Answers, ...]:
        return tuple(each for each in self.answers if each.disagree)

    def describe(self) -> Description:
        first, differing = max(self.models, key=lambda each: each.used_for_selection), self.disagreements
        scoped = describe_scope(
            f"Comparison of {len(self.names)} models", first, [*map(self._verdict, self.differences)]
        )
        figures = [name for name in REPORTED[first.model.task] if getattr(first.model, name) is not None]
        shown = [*dict.fromkeys([metric_name(first.select_by), *[name for name in figures if name == "roc_auc"]])]

        def table(names: list[str]) -> Block:
            rows = [[own, *(estimate(each.model, name) for name in names)] for own, each in self._named()]
            return ["Model", *(metric_title(name, first) for name in names)], rows

        how = ", by more than the best one's mean error" * (first.model.task == "regression")
        files = f": {first_few([each.file for each in differing], 5)}" * bool(differing)
        summary = [
            table(shown),
            f"They disagree on {len(differing):,} of {plural(first.samples, 'sample')}{how}{files}.",
        ]
        rows = [[each.file, each.label, *each.predicted] for each in differing[:_LISTED]]
        listed: list[Block] = [(["File", "Label", *self.names], rows), "--predictions FILE writes every sample's row."]
        return replace(
            scoped,
            warnings=[*scoped.warnings, *self._warnings()],
            summary=[*summary, *["No sample was left out."] * (not self.left_out)],
            sections=[Section("Results", [table(figures)]), *[Section("Disagreements", listed)] * bool(rows)],
        )

    def _named(self) -> Iterator[tuple[str, Evaluation]]:
        return zip(self.names, self.models, strict=True)

    def _verdict(self, pair: PairedDifference) -> Statement:
        metric = self.models[0].select_by
        gap = f"{score_title(metric)} differs by {change(pair.value, metric)}{' points' * in_points(metric)}"
        if pair.interval is None:
            return Statement(
                "",
                f"{gap}, from too few patients for an interval.",
                alert=f"{pair.first} against {pair.second}: no verdict.",
            )
        ends = " to ".join(change(end, metric) for end in (pair.interval.low, pair.interval.high))
        verdict = f"{pair.better} is better" if pair.better else "neither is shown to be better"
        return Statement("", f"{gap} (95% interval {ends}).", alert=f"{pair.first} against {pair.second}: {verdict}.")

    def _warnings(self) -> Iterator[str]:
        if self.out_of_fold:
            yield (
                f"For {first_few(self.out_of_fold)}, each sample was scored by the fold that held it out. That "
                "compares the procedure, and is not a test of its final weights."
            )
        if chosen := [name for name, each in self._named() if each.used_for_selection]:
            yield f"These samples chose {first_few(chosen)}, which favours each against the other models."
        if len(self.differences) > 1:
            yield f"Each interval is for its own pair. Of {len(self.differences)} pairs, one may win by chance."
        for name, evaluation in self._named():
            yield from (f"{name}: {each}" for each in caveats.of_evaluation(evaluation))

    def frames(self) -> Frames:
        rows = [each._asdict() | (each.interval.model_dump() if each.interval else {}) for each in self.differences]
        yield "differences", DataFrame(rows).drop(columns="interval")
        figures = REPORTED[self.models[0].model.task]
        yield (
            "models",
            DataFrame([{"model": own} | each.model.model_dump(include={*figures}) for own, each in self._named()]),
        )
        answers = DataFrame([each.predicted for each in self.answers], columns=self._columns, dtype=object)
        answers.insert(0, "file", text_column(each.file for each in self.answers))
        answers.insert(1, "label", [each.label for each in self.answers])
        yield "answers", answers.assign(disagree=[each.disagree for each in self.answers])

    @property
    def _columns(self) -> list[str]:
        return [f"predicted by {name}" for name in self.names]

    def write(self, file: Path) -> None:
        rows = ([each.file, each.label, *each.predicted, "yes" if each.disagree else "no"] for each in self.answers)
        write_csv(file, ["file", "label", *self._columns, "disagree"], rows)
