"""What is known against a result's figures. Cards, the terminal, notebooks and JSON all give this one list."""

from dataclasses import replace

from soup_hub.errors import first_few
from soup_hub.report.description import Statement
from soup_hub.report.statements import baseline, scored_on
from soup_hub.report.task_statements import coverage, few_positives, no_better_than_guessing
from soup_hub.report.wording import BY_IMAGE, estimate, group_noun, percent, plural, score, score_name, score_of
from soup_hub.store.results import Evaluation, Scope
from soup_hub.store.runs import RunRecord
from soup_hub.store.soups import SoupRecord

_FAR = 0.15  # below chance, in balanced accuracy
_SWAPPED_SHARE, _SWAPPED_SAMPLES = 2 / 3, 5  # of each of two classes, that are called the other
_FEW = 20  # patients with the finding; a threshold that was picked on fewer often misses its aim by ten points


def of_evaluation(evaluation: Evaluation) -> list[Statement]:
    found = (
        each(evaluation)
        for each in (
            _swapped,
            no_better_than_guessing,
            _site,
            baseline,
            few_positives,
            coverage,
            _missed_sensitivity,
            _few_patients,
        )
    )
    return [each for each in found if each and each.alert]


def of_soup(record: SoupRecord) -> list[Statement]:
    """For a cross-validation: the pooled figures', then those of the final model itself."""
    return [*of_evaluation(record.evaluation), *filter(None, [_carried_threshold(record)]), *_of_final_test(record)]


def _of_final_test(record: SoupRecord) -> list[Statement]:
    pooled, made = of_evaluation(record.evaluation), record.cross_validation
    return [
        replace(each, alert=f"In the test of these weights: {each.alert}")
        for each in (of_evaluation(made.test) if made and made.test else ())
        if each not in pooled
    ]


def of_run(record: RunRecord) -> list[Statement]:
    if (site := record.site) is None:
        return []
    text = (
        f"Alone it gives a balanced accuracy of {percent(site.balanced_accuracy)} on this data, where chance is "
        f"{percent(site.chance)}. So the validation scores may come from recognising the site. brew and evaluate "
        "also give the score within sites."
    )
    return [Statement("the site", text, ("site",), "The site predicts the label.")]


def of_scope(scored: Scope) -> list[Statement]:
    """The sentence on what was scored, if it holds a reason to doubt the figures."""
    flaws = scored.status != "clean", scored.group_column is None, scored.used_for_selection, scored.missing_classes
    return [scored_on(scored)] if any(flaws) else []


def by_image(group_column: str | None) -> list[str]:
    return [] if group_column else [f"The data is split by image. {BY_IMAGE}"]


def as_json(caveats: list[Statement]) -> list[dict[str, str]]:
    return [{"topic": each.topic, "text": str(each)} for each in caveats]


def _site(evaluation: Evaluation) -> Statement | None:
    if (site := evaluation.site) is None:
        return None
    metric = evaluation.select_by
    text = (
        f"On these samples, the {score_name(metric)} of the site alone is {score(site.alone, metric)}, and the "
        f"model's is {score_of(evaluation.model, metric)}. "
    )
    if site.roc_auc is None:
        text += "No site has two classes, so telling the classes apart cannot be told from telling the sites apart."
    else:
        text += f"Within sites, the model's ROC-AUC is {estimate(site, 'roc_auc')}"
        if site.balanced_accuracy is not None:
            text += f" and its balanced accuracy {estimate(site, 'balanced_accuracy')}"
        text += "; a model that knows only the site gets 0.5" + " and 50%" * (site.balanced_accuracy is not None) + "."
        text += "" if site.intervals else f" There are too few {_units(evaluation)}s for an interval."
    if evaluation.model.task in ("regression", "ordinal") and site.roc_auc is not None and metric in ("mae", "kappa"):
        text += " That ROC-AUC is for telling high labels from low ones."
    if site.shown_beyond:
        alert = "The site predicts the label, but the model also tells the classes apart within sites."
        if (decided := site.intervals.get("balanced_accuracy")) and decided.low <= 0.5:
            alert += " That is shown for its probabilities, and not for its decisions."
        return Statement("the site", text, ("site", "within"), alert)
    alert = "The site predicts the label, and nothing is shown beyond the site."
    return Statement("the site", text, ("site", "nothing"), alert)


def _swapped(evaluation: Evaluation) -> Statement | None:
    model = evaluation.model
    if (value := model.balanced_accuracy) is None:
        return None
    chance, span = 1 / len(model.classes), model.intervals.get("balanced_accuracy")
    cause = (
        "The likely cause is swapped labels. Check that a checkpoint's --labels are in the order of its outputs, and "
        "that the data's classes are named rightly."
    )
    if sum(row.samples > 0 for row in model.classes) > 1 and (value <= chance - _FAR or (span and span.high < chance)):
        text = f"Balanced accuracy is {percent(value)}, where guessing gives {percent(chance)}. {cause}"
        return Statement("chance", text, ("chance",), f"The score is {'far ' * (value <= 0.7 * chance)}below chance.")
    called = {
        true: other
        for true, (row, counts) in enumerate(zip(model.classes, model.sparse_confusion, strict=False))
        for other, count in counts.items()
        if count >= max(_SWAPPED_SAMPLES, _SWAPPED_SHARE * row.samples)
    }
    pairs = [
        f"{model.classes[true].label} and {model.classes[other].label}"
        for true, other in called.items()
        if true < other and called.get(other) == true
    ]
    alert = f"Mostly taken for each other: {first_few(pairs)}."
    return Statement("swapped classes", cause, ("swapped",), alert) if pairs else None


def _missed_sensitivity(evaluation: Evaluation) -> Statement | None:
    if not ((clinical := evaluation.clinical) and clinical.threshold and clinical.images.at_threshold):
        return None
    aim, found = clinical.threshold.sensitivity, clinical.images.at_threshold.findings[0]
    if found.sensitivity is None or round(found.sensitivity, 9) >= aim:
        return None
    text = f"Its sensitivity for {found.label} is {estimate(found, 'sensitivity')}, for an aim of {percent(aim)}."
    if (span := found.intervals.get("sensitivity")) and span.high >= aim:
        text += " The interval holds the aim, so more data may yet bear it out."
    return Statement("the missed sensitivity", text, ("sensitivity", "miss"), "The threshold misses its aim.")


def _few_patients(evaluation: Evaluation) -> Statement | None:
    if evaluation.clinical is None or (rule := evaluation.clinical.threshold) is None:
        return None
    count, noun = (rule.groups, _units(evaluation, "patient")) if rule.groups else (rule.positives, "image")
    if count >= _FEW and count / (count + 1) >= rule.sensitivity:
        return None
    text = f"That is too few to rely on a sensitivity of {percent(rule.sensitivity)} for new ones."
    alert = f"The threshold was picked on only {plural(count, noun)} with {rule.positive}."
    return Statement("the threshold's few patients", text, ("threshold", "few"), alert)


def _carried_threshold(record: SoupRecord) -> Statement | None:
    """The folds' soups gave it, and their probabilities are not those of the final model."""
    if not (rule := record.threshold) or not (made := record.cross_validation):
        return None
    check, topic = made.threshold_check, "the final model's threshold"
    alert = "The threshold was picked for the folds' soups, and not for these weights."
    advice = "" if made.test else " Test it on new patients: the pooled figures do not hold for it."
    if check and check.value != rule.value:
        text = (
            f"At the folds' {check.value!r}, their sensitivity was {percent(check.sensitivity)} even on the samples "
            f"that they learned from. At {rule.value!r} they reach the aim on those, which flatter them."
        )
        return Statement(topic, text + advice, ("lowered",), "The threshold had to be lowered for these weights.")
    if made.test:
        return None
    known = check and (
        f"On the samples that they learned from, which flatter them, their sensitivity is {percent(check.sensitivity)}."
    )
    return Statement(topic, f"{known or ''}{advice}".strip(), ("threshold", "weights"), alert)


def _units(evaluation: Evaluation, otherwise: str = "sample") -> str:
    return group_noun(evaluation) if evaluation.group_column else otherwise
