import numpy as np
import pytest

from soup_hub.report import caveats
from soup_hub.report.auditing import card_mismatches
from soup_hub.report.cards import soup_card
from soup_hub.report.class_tables import reported_confusion
from soup_hub.scoring.clinical import clinical_figures
from soup_hub.store.results import Threshold
from soup_hub.tasks.classification import CLASSIFICATION
from tests.report.samples import evaluation, model_config, soup_record

NAMES = ("ill", "well", "other", "rest")


def scored(confusion):
    counts = np.array(confusion)
    labels, called = (np.repeat(each.ravel(), counts.ravel()) for each in np.indices(counts.shape))
    return evaluation(model=CLASSIFICATION.measure(np.eye(len(counts))[called], labels, NAMES[: len(counts)]))


def at_threshold(found, positive="ill", **rule):
    """50 of each class. `found` of the positives and 10 of the others lie between the threshold and a half."""
    index = NAMES.index(positive)
    own = np.repeat([0.6, 0.3, 0.1, 0.3, 0.1], [1, found - 1, 50 - found, 10, 40])
    scores, labels = np.column_stack([1 - own, own])[:, :: 2 * index - 1], np.repeat([index, 1 - index], 50)
    threshold = Threshold(**{"positive": positive, "value": 0.2, "sensitivity": 0.9, "positives": 200} | rule)
    clinical = clinical_figures(CLASSIFICATION, scores, labels, NAMES[:2], threshold=threshold)
    return evaluation(NAMES[:2], model=CLASSIFICATION.measure(scores, labels, NAMES[:2]), clinical=clinical)


def said(result):
    return {each.topic: str(each) for each in caveats.of_evaluation(result)}


@pytest.mark.parametrize(
    ("confusion", "topic"),
    [
        ([[14, 36], [36, 14]], "chance"),
        ([[1, 19, 0], [0, 1, 19], [19, 0, 1]], "chance"),
        ([[1, 9, 0, 0], [8, 2, 0, 0], [0, 0, 10, 0], [0, 0, 0, 10]], "swapped classes"),
    ],
)
def test_swapped_labels_are_named_with_their_flag(confusion, topic):
    assert "--labels" in said(scored(confusion))[topic]


@pytest.mark.parametrize("confusion", [[[22, 28], [27, 23]], [[45, 5], [5, 45]], [[2, 18], [0, 0]]])
def test_a_score_near_chance_or_on_one_class_is_not_blamed_on_labels(confusion):
    assert said(scored(confusion)) == {}


def test_a_missed_sensitivity_is_given_with_its_aim():
    assert all(figure in said(at_threshold(32))["the missed sensitivity"] for figure in ("64.0%", "90.0%"))
    assert said(at_threshold(45)) == {}


@pytest.mark.parametrize(
    ("rule", "count"),
    [({"groups": 4}, "4 patients"), ({"positives": 12}, "12 images"), ({"groups": 60, "sensitivity": 0.99}, "60 pat")],
)
def test_a_threshold_from_few_patients_says_so(rule, count):
    (text,) = said(at_threshold(50, **rule)).values()
    assert count in text


def test_the_confusion_matrix_is_that_of_the_threshold():
    assert reported_confusion(at_threshold(32)) == ((32, 18), (10, 40))
    assert reported_confusion(at_threshold(32, "well")) == ((40, 10), (18, 32))


def test_a_card_gives_them_once_before_its_verdict_and_may_not_lose_them():
    record = soup_record(NAMES[:2], evaluation=at_threshold(32))
    card = soup_card(record, model_config(NAMES[:2]))
    (line,) = [line for line in card.splitlines() if "misses its aim" in line]
    assert card.index(line) < card.index("Compared with")
    assert list(card_mismatches(card, record)) == []
    assert list(card_mismatches(card.replace(line, ""), record)) == ["what it says of the missed sensitivity"]
    assert repr(record).count("misses its aim") == 1
