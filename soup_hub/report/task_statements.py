"""The sentences that differ with the task: several findings, a measurement, or grades."""

from soup_hub.errors import first_few
from soup_hub.metrics.findings import FEW
from soup_hub.options.shared import TaskName
from soup_hub.report.description import Statement
from soup_hub.report.wording import amount, decimal, estimate, percent, plural
from soup_hub.store.results import Clinical, Cutoff, Evaluation, Limits, Metrics

_MOST_NAMED = 15

DECISIONS: dict[TaskName, str] = {
    "classes": "arg max",
    "ordinal": "median grade",
    "multi-label": "0.5",
    "regression": "prediction",
}
FIGURES: dict[TaskName, str] = {
    "classes": "The decision here is the arg max, the class with the highest probability. Precision, F1 and ROC-AUC "
    "are means over the classes present, and balanced accuracy is their mean recall.",
    "ordinal": "The decision here is the median grade under the probabilities. Kappa weighs a mistake "
    "by the square of its size, and is 0 for guessing. Precision, F1 and ROC-AUC are means over the grades present.",
    "multi-label": "ROC-AUC and average precision are means over the findings that some samples have, but not all.",
    "regression": "Errors are in the label's own units. The mean difference is the prediction less the label.",
}
OUTPUTS: dict[TaskName, str] = {
    "multi-label": "Each finding has a probability of its own. Check them on your own population.",
    "regression": "The output is in the label's own units. Check it on your own population.",
}


def beside_the_score(model: Metrics, metric: str) -> list[str]:
    """What the headline's score is to be set against."""
    if model.task == "regression":
        return [
            f"Guessing the median gives {amount(model.median_mae)}.",
            f"RMSE is {estimate(model, 'rmse')}, and R² {estimate(model, 'r2')}.",
        ]
    if model.task == "multi-label":
        scored = [row for row in model.classes if row.roc_auc is not None]
        return [
            f"That is the mean of {plural(len(scored), 'finding')}, and guessing gives 0.5.",
            f"Average precision is {estimate(model, 'average_precision')}.",
        ]
    kappa = [f"Weighted kappa is {estimate(model, 'kappa')}."] if metric != "kappa" else ["Guessing gives 0."]
    return [*kappa, f"The share within one grade is {estimate(model, 'within_one')}."]


def weakest_finding(model: Metrics) -> Statement | None:
    rows = [row for row in model.classes if row.roc_auc is not None and (row.groups or 0) >= FEW]
    if len(rows) < 2:
        return None
    row = min(rows, key=lambda row: row.roc_auc or 0)
    return Statement(
        "the weakest finding", f"The weakest finding is {row.label}, at {decimal(row.roc_auc)}.", (row.label,)
    )


def few_positives(evaluation: Evaluation) -> Statement | None:
    rows = [row for row in evaluation.model.classes if (row.groups or 0) < FEW]
    if evaluation.model.task != "multi-label" or not rows:
        return None
    listed = first_few([f"{row.label} ({row.groups or 0})" for row in rows], _MOST_NAMED)
    noun = "patients" if evaluation.group_column else "images"
    text = f"Each is in fewer than {FEW} of the scored {noun}, so its own figures say little."
    return Statement("the rare findings", text, ("few",), f"Too few positives: {listed}.")


def no_better_than_guessing(evaluation: Evaluation) -> Statement | None:
    model = evaluation.model
    if model.task == "regression" and (model.mae or 0) >= (model.median_mae or 0) > 0:
        text = "Check that the labels are in the model's units, and that a checkpoint's output is not standardised."
        return Statement("chance", text, ("guessing",), "The model is no better than guessing the median.")
    if model.task == "multi-label" and model.roc_auc is not None and model.roc_auc <= 0.5:
        text = "Check that a checkpoint's --labels are in the order of its outputs."
        return Statement("chance", text, ("guessing",), "The model is no better than guessing.")
    return None


def coverage(evaluation: Evaluation) -> Statement | None:
    """Of a measurement's prediction intervals. It is an alert if they clearly miss their aim."""
    if evaluation.model.task != "regression" or (clinical := evaluation.clinical) is None:
        return None
    if not (clinical.limits and (tested := clinical.images.at_threshold)):
        text = "There is no prediction interval. A soup gets one from a validation split of at least 19 patients."
        return Statement("the prediction interval", text, ("interval",))
    aim, span = clinical.limits.aim or 0, tested.intervals.get("coverage")
    text = (
        f"The prediction interval is ±{amount(clinical.limits.values[0])}. It aims to hold {percent(aim)} of the "
        f"labels, and here it holds {estimate(tested, 'coverage')}."
    )
    alert = "The prediction intervals are too narrow for these samples." * bool(span and span.high < aim)
    return Statement("the prediction interval", text, ("interval",), alert)


def how_limits_were_set(clinical: Clinical, model: Metrics) -> Statement | None:
    if (limits := clinical.limits) is None:
        return None
    if model.task == "regression":
        text = "The prediction interval comes from the errors on held-out samples"
    else:
        aim = f"a sensitivity of {percent(limits.aim)}" if limits.aim else "the highest sensitivity plus specificity"
        text = f"Each finding's threshold was picked for {aim}, on held-out samples"
    if clinical.by_fold:
        text += ". As those are the scored ones, each fold was scored at what the other folds give."
    else:
        text += ", none of which is scored here."
    few = [row.label for row, count in zip(model.classes, limits.groups, strict=False) if count < FEW]
    if few and model.task != "regression":
        text += f" Fewer than {FEW} of their patients had {first_few(few, _MOST_NAMED)}, so those thresholds are rough."
    return Statement("the limits", text, ("held-out", *["fold"] * clinical.by_fold))


def decision_sentence(task: TaskName, rule: Cutoff | None) -> str:
    """How `predict` came to its labels."""
    if task == "regression":
        bounds = (
            f" low and high are its {rule.aim:.0%} prediction interval."
            if isinstance(rule, Limits) and rule.aim
            else ""
        )
        return f"The label is the predicted measurement.{bounds}"
    if isinstance(rule, Limits) or task == "multi-label":
        return f"The label lists the findings whose probabilities reach {'their own thresholds' if rule else '0.5'}."
    if rule:
        return f"The label is {rule.positive} where its probability is at least {rule.value!r}."
    return "The label is the arg max." if task == "classes" else "The label is the median grade."
