"""The tables that need classes: by class, by finding and by subgroup."""

from collections.abc import Iterator

from soup_hub.report.description import Table
from soup_hub.report.wording import UNDEFINED, decimal, estimate, group_noun, percent
from soup_hub.store.results import (
    Decisions,
    Evaluation,
    Matrix,
    Metrics,
    Rules,
)

_FINDING = {"sensitivity": "Sensitivity", "specificity": "Specificity", "ppv": "PPV", "npv": "NPV"}
_OVERALL = {"accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy"}
PREVALENCE_NOTE = (
    "PPV and NPV, the predictive values, and average precision depend on prevalence: they hold only where the finding "
    "is as common as it is here."
)


def class_rows(metrics: Metrics) -> Table:
    """One row a class, numbered as the model's outputs are."""
    rows = []
    for index, row in enumerate(metrics.classes):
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
    return ["Decided", "Right", *_OVERALL.values(), "ROC-AUC"], rows if rows[1:] else []


def finding_tables(evaluation: Evaluation) -> list[Table]:
    """One for images and one for patients. Each class is set against the rest."""
    tables = []
    for unit, rules in _units(evaluation):
        rows = [
            [
                rule.capitalize(),
                finding.label,
                f"{finding.samples:,} of {decisions.samples:,}",
                *(estimate(finding, name) for name in _FINDING),
                estimate(finding, "average_precision", as_percent=False),
            ]
            for rule, decisions in by_rule(rules)
            for finding in decisions.findings
        ]
        tables.append((["Decision", "Finding", f"{unit} with it", *_FINDING.values(), "Average precision"], rows))
    return tables


def subgroup_tables(evaluation: Evaluation) -> list[Table]:
    """One for each column. They name sites and the like, so no card has them."""
    clinical, tables = evaluation.clinical, dict[str, Table]()
    for subgroup in clinical.subgroups if clinical else ():
        finding = ["sensitivity", "specificity"] if clinical and clinical.positive is not None else []
        counts = ["Images", f"{group_noun(evaluation).capitalize()}s", "Classes"]
        titles = [*_OVERALL.values(), "ROC-AUC", *(_FINDING[name] for name in finding)]
        _, rows = tables.setdefault(subgroup.column, ([subgroup.column, "Decision", *counts, *titles], []))
        for rule, each in by_rule(subgroup):
            sizes = [f"{each.samples:,}", f"{subgroup.groups:,}" if subgroup.groups else UNDEFINED, str(each.classes)]
            rates = (estimate(each.findings[0], name) for name in finding)
            rows.append([subgroup.value, rule.capitalize(), *sizes, *_overall(each), *rates])
    return list(tables.values())


def reported_confusion(evaluation: Evaluation) -> Matrix:
    """At the threshold where there is one, and else by the arg max."""
    clinical, names = evaluation.clinical, [row.label for row in evaluation.model.classes]
    if clinical and clinical.images.at_threshold and clinical.positive in names:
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
    yield "arg max", rules.arg_max
    if rules.at_threshold:
        yield "threshold", rules.at_threshold


def _overall(decisions: Decisions) -> list[str]:
    return [*(estimate(decisions, name) for name in _OVERALL), estimate(decisions, "roc_auc", as_percent=False)]
