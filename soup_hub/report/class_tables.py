"""The tables that need classes: by class, by finding and by subgroup."""

from collections.abc import Iterator

from soup_hub.options.shared import TaskName
from soup_hub.report.description import Table
from soup_hub.report.task_statements import DECISIONS
from soup_hub.report.wording import TITLES, UNDEFINED, decimal, estimate, group_noun, percent
from soup_hub.store.results import (
    Decisions,
    Evaluation,
    Matrix,
    Metrics,
    Rules,
)
from soup_hub.tasks import TASKS

_FINDING = {"sensitivity": "Sensitivity", "specificity": "Specificity", "ppv": "PPV", "npv": "NPV"}
_OVERALL: dict[TaskName, tuple[str, ...]] = {
    "classes": ("accuracy", "balanced_accuracy", "roc_auc"),
    "ordinal": ("kappa", "within_one", "accuracy"),
    "multi-label": ("roc_auc",),
    "regression": ("mae", "median_mae", "rmse", "bias", "coverage"),
}
PREVALENCE_NOTE = (
    "PPV and NPV, the predictive values, and average precision depend on prevalence: they hold only where the finding "
    "is as common as it is here."
)


def class_rows(metrics: Metrics) -> Table:
    """One row a class, numbered as the model's outputs are."""
    if metrics.task == "multi-label":
        return ["No.", "Finding", "Samples with it", "Not known", "ROC-AUC", "Average precision"], [
            [
                str(index),
                row.label,
                f"{row.samples:,}",
                f"{row.masked:,}",
                *(estimate(row, name) for name in ("roc_auc", "average_precision")),
            ]
            for index, row in enumerate(metrics.classes)
        ]
    rows = []
    for index, row in enumerate(metrics.classes if metrics.exclusive else ()):
        figures = [percent(row.precision), percent(row.recall), percent(row.f1), decimal(row.roc_auc)]
        rows.append([str(index), row.label, f"{row.samples:,}", *(figures if row.samples else ["missing"] * 4)])
    return ["No.", "Class", "Samples", "Precision", "Recall", "F1", "ROC-AUC"], rows


def overall_rows(evaluation: Evaluation) -> Table:
    """No rows where they would only repeat the metrics."""
    rows = [
        [f"{unit}, {rule}", f"{each.right:,} of {each.samples:,}", *_overall(each)]
        for unit, rules in _units(evaluation)
        for rule, each in by_rule(rules)
    ]
    titles = [TITLES[name] for name in _OVERALL[evaluation.model.task]]
    return ["Decided", "Right", *titles], rows if rows[1:] and evaluation.model.exclusive else []


def finding_tables(evaluation: Evaluation) -> list[Table]:
    """One for images and one for patients. Each class is set against the rest."""
    tables, limits = [], evaluation.clinical.limits if evaluation.clinical else None
    for unit, rules in _units(evaluation) if evaluation.model.task != "regression" else ():
        rows = [
            [
                f"At {limits.values[at]!r}" if limits else rule.capitalize(),
                finding.label,
                f"{finding.samples:,} of {decisions.samples:,}",
                *(estimate(finding, name) for name in _FINDING),
                estimate(finding, "average_precision"),
            ]
            for rule, decisions in by_rule(rules)
            for at, finding in enumerate(decisions.findings)
        ]
        tables.append((["Decision", "Finding", f"{unit} with it", *_FINDING.values(), "Average precision"], rows))
    return tables


def subgroup_tables(evaluation: Evaluation) -> list[Table]:
    """One for each column. They name sites and the like, so no card has them."""
    clinical, tables = evaluation.clinical, dict[str, Table]()
    for subgroup in clinical.subgroups if clinical else ():
        finding = ["sensitivity", "specificity"] if clinical and clinical.positive is not None else []
        counts = ["Images", f"{group_noun(evaluation).capitalize()}s", "Classes"]
        titles = [*(TITLES[name] for name in _OVERALL[evaluation.model.task]), *(_FINDING[name] for name in finding)]
        _, rows = tables.setdefault(subgroup.column, ([subgroup.column, "Decision", *counts, *titles], []))
        for rule, each in by_rule(subgroup):
            sizes = [f"{each.samples:,}", f"{subgroup.groups:,}" if subgroup.groups else UNDEFINED, str(each.classes)]
            rates = (estimate(each.findings[0], name) for name in finding)
            rows.append([subgroup.value, rule.capitalize(), *sizes, *_overall(each), *rates])
    return list(tables.values())


def reported_confusion(evaluation: Evaluation) -> Matrix:
    """At the threshold where there is one, and else by the arg max."""
    clinical, names = evaluation.clinical, [row.label for row in evaluation.model.classes]
    if clinical and clinical.images.at_threshold and clinical.positive in names and len(names) == 2:
        return clinical.images.at_threshold.confusion(names.index(clinical.positive))
    return evaluation.model.confusion


def diagnosed(evaluation: Evaluation) -> Rules | None:
    """The patients' figures, unless each has one image, so that they are the images'."""
    clinical = evaluation.clinical
    if clinical is None or clinical.patients is None or evaluation.groups == evaluation.samples:
        return None
    return clinical.patients


def _units(evaluation: Evaluation) -> Iterator[tuple[str, Rules]]:
    if evaluation.clinical:
        yield "Images", evaluation.clinical.images
    if patients := diagnosed(evaluation):
        yield f"{group_noun(evaluation).capitalize()}s", patients


def by_rule(rules: Rules) -> Iterator[tuple[str, Decisions]]:
    """Where a task has limits, the figures without them add nothing."""
    task = rules.arg_max.task
    if TASKS[task].exclusive or not rules.at_threshold:
        yield DECISIONS[task], rules.arg_max
    if rules.at_threshold:
        yield DECISIONS[task] if task == "regression" else "threshold", rules.at_threshold


def decided_figures(decisions: Decisions) -> tuple[str, ...]:
    return _OVERALL[decisions.task]


def _overall(decisions: Decisions) -> list[str]:
    return [estimate(decisions, name) for name in decided_figures(decisions)]
