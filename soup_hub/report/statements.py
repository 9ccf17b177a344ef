"""Sentences that a card and the terminal share, and that `verify` looks for on a card."""

from dataclasses import dataclass

from soup_hub.errors import first_few
from soup_hub.report.clinical_tables import diagnosed
from soup_hub.report.numbers import percent, plural
from soup_hub.report.wording import estimate, group_noun, score, score_name
from soup_hub.store.results import Decisions, Evaluation, Threshold
from soup_hub.store.soups import SoupRecord

_MOST_NAMED = 10  # classes


@dataclass(frozen=True)
class Statement:
    """It may be reworded, as long as one paragraph keeps its figures, in order, and its `words`."""

    topic: str
    text: str
    words: tuple[str, ...] = ()
    alert: str = ""  # goes before the text, and moves it into the headline

    def __str__(self) -> str:
        return f"{self.alert} {self.text}".strip()


def baseline(evaluation: Evaluation) -> Statement:
    model, constant = evaluation.model, evaluation.model.baseline
    text = (
        "The majority-class baseline, always answering the commonest class, has an accuracy of "
        f"{percent(constant.accuracy)} and a balanced accuracy of {percent(constant.balanced_accuracy)}"
    )
    if not (missed := model.never_found):
        return Statement("the baseline", f"{text}.")
    names = [row.label for row in missed[:_MOST_NAMED]]
    listed = first_few([f"{row.label} (0 of {plural(row.samples, 'sample')})" for row in missed], _MOST_NAMED)
    text += f"; this model has {percent(model.accuracy)} and {percent(model.balanced_accuracy)}."
    rule = " by the arg max" * bool(evaluation.clinical and evaluation.clinical.threshold)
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
    if assumed.assumed == "unknown":
        text = (
            "It is unknown how common the probabilities take each class to be: not every ingredient has a record of "
            "that, or they differ in it. If you know the shares that they were trained for, multiply each class's "
            "probability by your own share over that one, and divide by the sum."
        )
        return Statement(topic, text, ("probabilities", "unknown"))
    if assumed.assumed == "equal":
        text = (
            "The probabilities assume that all classes are equally common, so they overstate a rare one. For your "
            "own population, multiply each class's probability by its share there, and divide by the sum."
        )
        return Statement(topic, text, ("probabilities", "equally"))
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


def of_card(record: SoupRecord) -> dict[str, Statement | None]:
    """By the names that the card's template knows them by. Format 1 has no record of the prevalence."""
    evaluation, constant = record.evaluation, baseline(record.evaluation)
    return {
        "probe": probe(record),
        "baseline": None if constant.alert else constant,  # then it is a caveat
        "prevalence": None if record.old_verdict else prevalence(record),
        "finding": finding(evaluation),
        "diagnoses": diagnoses(evaluation),
        "threshold": threshold(record.threshold, bool(evaluation.clinical and evaluation.clinical.by_fold)),
        "temperature": temperature(record),
    }
