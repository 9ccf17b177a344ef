"""The sentences about an evaluation, a soup, a cross-validation and a data set."""

from collections.abc import Sequence
from statistics import fmean, stdev

from soup_hub.errors import first_few
from soup_hub.metrics.class_metrics import metric_name
from soup_hub.report import task_statements
from soup_hub.report.class_tables import diagnosed
from soup_hub.report.description import Statement
from soup_hub.report.wording import (
    BY_IMAGE,
    change,
    estimate,
    group_noun,
    in_points,
    percent,
    plural,
    score,
    score_name,
    score_of,
    score_title,
    span,
)
from soup_hub.store.results import (
    OUT_OF_FOLD,
    Decisions,
    Evaluation,
    Scope,
    SiteEffect,
    Threshold,
)
from soup_hub.store.soups import Folds, SoupRecord
from soup_hub.tasks import TASKS

_MOST_NAMED = 10  # classes
EQUAL_PREVALENCE = (
    "The probabilities assume that all classes are equally common, so they overstate a rare one. For your "
    "own population, multiply each class's probability by its share there, and divide by the sum."
)
_WAYS = {"retrain": "one more run on all samples", "average": "the average of the folds' soups"}


def score_sentence(evaluation: Evaluation) -> str:
    """The model's score. It is never quoted without its interval, or without what is wrong with it."""
    model, metric = evaluation.model, evaluation.select_by
    stated = f"{score_title(metric)} is {score_of(model, metric)}"
    if interval := model.intervals.get(metric_name(metric)):
        ends = f"{score(interval.low, metric)} to {score(interval.high, metric)}"
        return f"{stated} (95% interval {ends}){_caveat(evaluation)}."
    reason = f"it would mislead with only {_units(evaluation)} (it takes ten)"
    return f"{stated}{_caveat(evaluation)}, with no interval: {reason}."


def comparison(evaluation: Evaluation, probe_won: bool = False) -> Statement | None:
    """Whether the soup beats its best single ingredient, if it has one."""
    difference, metric = evaluation.versus_best_single, evaluation.select_by
    if difference is None or evaluation.best_single is None:
        return None
    scores = " against ".join(score_of(each, metric) for each in (evaluation.model, evaluation.best_single))
    gap = f"{scores}, or {change(difference.value, metric)}{' points' if in_points(metric) else ''}"
    if difference.interval and difference.verdict:
        verdict = f"{difference.verdict}{_caveat(evaluation)} ({gap}; 95% interval {span(difference)})."
    elif evaluation.model.intervals:
        verdict = f"no verdict ({gap}). That is from its card; an interval needs the ingredients."
    else:
        verdict = f"no verdict ({gap}), as there is no interval."
    other = "the best single fine-tuned model" if probe_won else "its best single ingredient"
    return Statement("the verdict", f"Compared with {other}: {verdict}", ("single",))


def scored_on(scope: Scope) -> Statement:
    """What was scored, and every reason to doubt the figures."""
    where = {"all": "all of the data", OUT_OF_FOLD: "out-of-fold predictions"}.get(
        scope.split, f"the {scope.split} split"
    )
    size = plural(scope.samples, "sample")
    if scope.group_column is None:
        sentences = [f"Scored on {where}: {size}, split by image.", BY_IMAGE]
    else:
        sentences = [f"Scored on {where}: {size} in {_units(scope)}."]
    sentences.append(f"The figures are {scope.status}. {scope.status_reason.rstrip('.')}.")
    if scope.used_for_selection:
        sentences.append("These samples also chose the model, so the figures are optimistic.")
    if scope.left_out:
        left_out = plural(scope.left_out, "sample")
        sentences.append(f"Left out: {left_out} seen in training or selection, or from a patient who was.")
    if scope.unlabelled:
        sentences.append(f"Not scored: {plural(scope.unlabelled, 'unlabelled sample')}.")
    if scope.missing_classes:
        sentences.append(f"Classes missing from this split, and so untested: {', '.join(scope.missing_classes)}.")
    words = scope.split, *([] if scope.group_column else ["by image"]), *scope.missing_classes
    return Statement("the scored samples", " ".join(sentences), words)


def headline(evaluation: Evaluation) -> Statement:
    """How good the model is, and what that is to be set against."""
    model, metric = evaluation.model, evaluation.select_by
    others, chance = [], percent(model.baseline.balanced_accuracy)
    if model.task != "classes":
        others += task_statements.beside_the_score(model, metric)
    elif metric == "balanced-accuracy":
        others.append(f"Guessing gives {chance}.")
    else:
        others.append(f"Balanced accuracy is {estimate(model, 'balanced_accuracy')}, where guessing gives {chance}.")
    if model.task == "classes" and metric != "roc-auc" and model.roc_auc is not None:
        others.append(f"ROC-AUC is {estimate(model, 'roc_auc')}.")
    if evaluation.clinical and evaluation.clinical.threshold:
        others.insert(0, "That is without the threshold.")
    return Statement("the score", " ".join(others), (f"{score_name(metric)} is",), score_sentence(evaluation))


def loss_to_probe(evaluation: Evaluation) -> Statement | None:
    """Then the fine-tuning did harm, which the comparison with its own snapshots does not show."""
    difference, metric = evaluation.versus_probe, evaluation.select_by
    if difference is None or difference.verdict != "loss" or evaluation.probe is None:
        return None
    text = f"The linear probe on the base model does better, with {score_of(evaluation.probe, metric)}."
    return Statement("the probe's score", text, ("probe", "better"))


def weakest_class(evaluation: Evaluation) -> Statement | None:
    """A mean hides it. With a finding, or a class that is never found, another sentence tells it."""
    model, clinical = evaluation.model, evaluation.clinical
    if model.task == "multi-label":
        return task_statements.weakest_finding(model)
    found = [row for row in model.classes if row.recall is not None]
    if model.never_found or (clinical and clinical.positive is not None) or len({row.recall for row in found}) < 2:
        return None
    row = min(found, key=lambda row: row.recall or 0)
    text = f"The class found least often is {row.label}: {percent(row.recall)} of {plural(row.samples, 'sample')}."
    return Statement("the weakest class", text, (row.label,))


def recipe(record: SoupRecord) -> Statement | None:
    if record.probe_won:
        return None
    usable = sum(item.rejection is None for item in record.candidates)
    if len(record.chosen) > 1:
        text = f"The soup averages {len(record.chosen)} of {usable} ingredients ({record.method_title})."
        return Statement("the recipe", text)
    if (only := record.chosen[0].name) != record.best_single:
        why = f"{only}, although the best single ingredient on validation is {record.best_single}"
    elif usable == 1:
        why = "the best single ingredient: no other was usable"
    elif record.settings.top:
        why = "the best single ingredient, because of --top"
    elif any(trial.size > 1 for trial in record.trials):
        why = "the best single ingredient: it won on validation and was shipped"
    else:
        why = "the best single ingredient: no other was chosen"
    return Statement("the recipe", f"This is a soup of one, {why}.", ("one",))


def selection(record: SoupRecord) -> Statement | None:
    """Without a test split, the sentence on what was scored says this."""
    if record.evaluation.used_for_selection:
        return None
    text = (
        f"The soup was chosen by these scores, on {plural(record.validation_samples, 'sample')} of the "
        f"{record.settings.split} split ({record.validation_status}), so they are optimistic."
    )
    return Statement("the ingredients' scores", text, (record.settings.split,))


def old_intervals(record: SoupRecord) -> Statement | None:
    if not record.earlier_intervals:
        text = (
            "An older soup_hub made these figures. Its intervals for differences, PPV and NPV can be too narrow, and "
            "it did not check whether the site predicts the label. Brew again for new ones."
        )
        return Statement("its old intervals", text, ("older", "narrow")) if record.narrow_differences else None
    text = (
        "An older soup_hub made the intervals and verdict the old way, which can be too narrow where a class is rare."
    )
    if record.only_soup_refreshed:
        text += (
            " Only the soup had a refresh of its BatchNorm statistics, so a gain may be due to it, not to averaging."
        )
    return Statement("its old intervals", f"{text} Brew again for new ones.", ("old way",))


def baseline(evaluation: Evaluation) -> Statement | None:
    model, constant = evaluation.model, evaluation.model.baseline
    if not model.exclusive:
        return None
    text = (
        "The majority-class baseline, always answering the commonest class, has an accuracy of "
        f"{percent(constant.accuracy)} and a balanced accuracy of {percent(constant.balanced_accuracy)}"
    )
    if not (missed := model.never_found):
        return Statement("the baseline", f"{text}.")
    names = [row.label for row in missed[:_MOST_NAMED]]
    listed = first_few([f"{row.label} (0 of {plural(row.samples, 'sample')})" for row in missed], _MOST_NAMED)
    text += f"; this model has {percent(model.accuracy)} and {percent(model.balanced_accuracy)}."
    rule = f" by the {task_statements.DECISIONS[model.task]}" * bool(
        evaluation.clinical and evaluation.clinical.threshold
    )
    return Statement("the classes that are never found", text, ("never", *names), f"Never found{rule}: {listed}.")


def probe(record: SoupRecord) -> Statement | None:
    if record.probe is None:
        return None
    metric = record.settings.select_by
    text = (
        f"On validation, the linear probe's {score_name(metric)} is {score(record.probe.score, metric)} and the "
        f"fine-tuned soup's is {score(record.soup_score, metric)}."
    )
    if not record.probe_won:
        return Statement("the probe", text, ("probe",))
    alert = "The linear probe won and was shipped: this is the base model under a new head, not an average."
    return Statement("the probe", text, ("probe", "shipped"), alert)


def prevalence(record: SoupRecord) -> Statement:
    topic, assumed = "what the probabilities assume", record.prevalence
    if not record.evaluation.model.exclusive:
        return Statement(topic, task_statements.OUTPUTS[record.evaluation.model.task])
    if assumed.assumed == "unknown":
        text = (
            "It is unknown how common the probabilities take each class to be: not every ingredient has a record of "
            "that, or they differ in it. If you know the shares that they were trained for, multiply each class's "
            "probability by your own share over that one, and divide by the sum."
        )
        return Statement(topic, text, ("probabilities", "unknown"))
    if assumed.assumed == "equal":
        return Statement(topic, EQUAL_PREVALENCE, ("probabilities", "equally"))
    shares = zip(record.evaluation.model.classes, assumed.shares, strict=False)
    listed = ", ".join(f"{row.label} {percent(share)}" for row, share in shares)
    known = "" if not listed else f" ({listed if len(assumed.shares) <= _MOST_NAMED else 'see soup.json'})"
    text = (
        f"The probabilities assume that classes are as common as in the training data{known}. For another "
        "population, multiply each class's probability by its share there over its share in training, and divide by "
        "the sum."
    )
    return Statement(topic, text, ("probabilities", "training"))


def finding(evaluation: Evaluation) -> Statement | None:
    if (clinical := evaluation.clinical) is None or clinical.positive is None:
        return None

    def rates(decisions: Decisions) -> str:
        found = decisions.findings[0]
        return f"sensitivity is {estimate(found, 'sensitivity')} and specificity {estimate(found, 'specificity')}"

    text = f"For the finding {clinical.positive}, image by image, {rates(clinical.images.arg_max)}."
    if clinical.threshold and clinical.images.at_threshold:
        aim = f"a threshold that aims for {percent(clinical.threshold.sensitivity)}"
        text += f" At {aim}, {rates(clinical.images.at_threshold)}."
    return Statement("sensitivity and specificity", text, (clinical.positive, "sensitivity", "specificity"))


def diagnoses(evaluation: Evaluation) -> Statement | None:
    if evaluation.clinical is None or (patients := diagnosed(evaluation)) is None:
        return None
    noun, plain, at_threshold = group_noun(evaluation), patients.arg_max, patients.at_threshold
    text = f"From their pooled images, {plain.right:,} of {plural(plain.samples, noun)} are diagnosed rightly"
    text += f", and {at_threshold.right:,} at the threshold." if at_threshold else "."
    if mixed := evaluation.clinical.mixed_patients:
        text += f" That leaves out {plural(mixed, noun)} with several labels."
    return Statement("the diagnoses", text)


def threshold(rule: Threshold | None, by_fold: bool) -> Statement | None:
    if rule is None:
        return None
    text = (
        f"The threshold calls an image {rule.positive} where that probability is at least {rule.value!r}. It aims for "
        f"a sensitivity of {percent(rule.sensitivity)} on images, and was picked on {plural(rule.positives, 'image')} "
        "with that finding"
    )
    if by_fold:
        text += ". As those are among the scored ones, each fold was scored at a threshold picked on the other folds."
    else:
        text += ", none of which is scored here."
    return Statement("the threshold", text, (rule.positive, "threshold", *["fold"] * by_fold))


def temperature(record: SoupRecord) -> Statement | None:
    if not TASKS[record.evaluation.model.task].takes_temperature:
        return None
    if record.cross_validation:
        return _pooled_temperature(record)
    fitted = {name: value for name, value in record.rival_temperatures.items() if value != 1}
    if record.temperature != 1:
        text = (
            f"A temperature of {record.temperature:g}, fitted on held-out samples, is folded into the head, so plain "
            "timm gives the calibrated probabilities."
        )
    elif record.settings.calibrate and not record.evaluation.used_for_selection:
        text = "No temperature is folded into the head, as none measurably helped on held-out samples."
    else:
        return None
    if fitted or record.temperature != 1:
        listed = ", ".join(f"{name.replace('_', ' ')} {value:g}" for name, value in fitted.items()) or "none"
        text += f" By the same rule, the models beside it got these temperatures: {listed}."
    return Statement("the temperature", text, ("temperature",))


def _pooled_temperature(record: SoupRecord) -> Statement | None:
    if not record.settings.calibrate:
        return None
    if record.temperature == 1:
        text = "No temperature is folded into the head, as none measurably helped on the out-of-fold predictions."
    else:
        text = f"A temperature of {record.temperature:g}, from the out-of-fold predictions, is folded into the head."
    text += " In the pooled figures, each fold has the temperature that the other folds give by the same rule."
    return Statement("the temperature", text, ("temperature",))


def procedure(made: Folds) -> Statement:
    how = f"each of {len(made.folds)} {'sites' if made.by_site else 'folds'}"
    text = f"They come from {how} being scored by a soup that was trained and chosen without it."
    alert = "The pooled figures estimate the procedure, and are not a test of these weights."
    return Statement("what the pooled figures are", text, ("procedure", "not a test"), alert)


def fold_spread(record: SoupRecord, made: Folds) -> Statement | None:
    metric = record.evaluation.select_by
    scores = [fold.score for fold in made.folds if fold.score is not None]
    if len(scores) < 2:
        return None
    low, high, mean, deviation = (score(each(scores), metric) for each in (min, max, fmean, stdev))
    text = (
        f"Between {len(scores)} {'sites' if made.by_site else 'folds'}, {score_name(metric)} runs from {low} to "
        f"{high}, with a mean of {mean} and a standard deviation of {deviation}."
    )
    if metric != "accuracy" and len({fold.classes for fold in made.folds} | {len(record.evaluation.model.classes)}) > 1:
        text += " Some lack a class, and their scores are over the classes that they hold."
    return Statement("the spread", text)


def final_model(record: SoupRecord, made: Folds) -> Statement:
    size = len(record.chosen)
    if made.final == "fold":
        text = f"These weights are the soup of one fold, {record.chosen[0].name}."
    elif made.final == "average":
        text = f"These weights are the average of the {size} folds' soups."
    elif record.is_probe:
        text = "These weights are the base model under a linear probe on all samples"
        text += "." if made.cut_short else ", as the probe won in most folds."
    else:
        text = f"These weights come from one more run on all samples: {plural(size, 'snapshot')} that the folds chose"
        text += ", averaged." if size > 1 else "."
    if made.untrained:
        text += f" Their ingredients were not trained on {plural(made.untrained, 'sample')} of the folds."
    alerts = {}  # by the word that a card must keep
    if made.collapsed:
        alerts["collapsed"] = (
            f"Not shipped, as it collapsed: {'; '.join(_WAYS.get(way, way) for way in made.collapsed)}."
        )
    if made.cut_short:
        alerts["limit"] = (
            "The time limit ended the final run early, so these weights may do worse than the figures say."
        )
    return Statement("the final model", text, ("weights", *alerts), " ".join(alerts.values()))


def final_test(made: Folds) -> Statement | None:
    if (tested := made.test) is None:
        return None
    text = (
        f"These weights were tested on {plural(tested.samples, 'sample')} in no fold ({tested.status}). "
        f"{score_sentence(tested)}"
    )
    return Statement("the test", text, ("tested", tested.status))


def copy_sets(title: str, sets: Sequence[Sequence[str]]) -> str:
    if not sets:
        return f"{title}: none."
    examples = first_few((" = ".join(names[:3]) + " = ..." * (len(names) > 3) for names in sets), 3)
    return f"{title}: {sum(map(len, sets)):,} files in {plural(len(sets), 'set')}: {examples}."


def site_effect_found(site: SiteEffect | None) -> str:
    if site is None:
        return "Sites: no column with several was found. --site-column names one."
    text = (
        f"Sites: {site.column!r} {'predicts' if site.predicts_label else 'is not shown to predict'} the label. Alone "
        f"it gives a balanced accuracy of {percent(site.balanced_accuracy)}, where chance is {percent(site.chance)} "
        f"(p = {site.p:.2g})."
    )
    return text + " A model may learn the site instead of the class. --test-sites holds one out." * site.predicts_label


def _caveat(evaluation: Evaluation) -> str:
    flaws = [] if evaluation.status == "clean" else [f"{evaluation.status} figures"]
    flaws += ["the samples that chose the soup"] if evaluation.used_for_selection else []
    return f", on {' from '.join(flaws)}" if flaws else ""


def _units(scope: Scope) -> str:
    """What an interval counts as independent."""
    if scope.group_column is None or scope.groups is None:
        return plural(scope.samples, "sample")
    return f"{plural(scope.groups, 'group')} by {scope.group_column}"
