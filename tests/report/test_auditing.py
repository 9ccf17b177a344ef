"""Today's card and 0.1.0's may be reworded and added to, but not made to say something else."""

import re

import pytest

from soup_hub.report.auditing import card_mismatches
from soup_hub.report.cards import soup_card
from soup_hub.store.results import Difference, Interval
from tests.report.samples import HOSTILE, evaluation, model_config, soup_record, stored_soup

GAIN = Difference(value=0.015, interval=Interval(low=0.005, high=0.03), verdict="gain")
DOUBTFUL = evaluation(
    split="validation",
    status="unverified",
    used_for_selection=True,
    group_column=None,
    groups=None,
    left_out=7,
    missing_classes=("in situ",),
    versus_best_single=GAIN,
)
NOTE = "\n\nOn 512 clean images of our own test set it had a gain of 3.5 points, a loss of 0.41 and nothing leaked.\n"


@pytest.fixture(scope="module", params=["today", "0.1.0"])
def soup(request):
    record = soup_record()
    return (soup_card(record, model_config()), record) if request.param == "today" else stored_soup()[:2]


def mismatches(card, record, *changes):
    for old, new in changes:
        card, count = re.subn(old, new, card)
        assert count, old
    return list(card_mismatches(card, record, recipe_holds=True))


@pytest.mark.parametrize(
    "changes",
    [
        [],
        [("\n", "\r\n")],
        [(r"\A", "\ufeff")],
        [(r" \| ", "   |   "), ("---:", "-----")],
        [("## Results", "## How it did"), ("### By class", "### Classes")],
        [("Verdict: ", "Our finding is "), ("The soup's accuracy is", "It gets"), ("a difference of", "so")],
        [(r"The soup's accuracy is (\S+) and .*? is (\S+),", r"The best single one has \2 and the soup \1,")],
        [(r"(\d%?) to ([-+\d])", "\\1\u2013\\2"), (r"95% interval ", "CI ")],
        [("no demonstrated gain", "no clear gain")],
        [("Scored on the test split", "We measured the test images"), ("The figures are clean", "Status: clean")],
        [(" The figures are clean", "\n\nThe figures are clean")],
        [(r"\| Accuracy \| (\d)", r"| Top-1 accuracy | \1"), (r"\| Balanced accuracy", "| Mean recall")],
        [(r"\| Metric \| Soup \| Best single \| Ensemble", "| Score | Ours | Top ingredient | Soup's members, voting")],
        [("Soup minus best single", "Soup vs top model"), ("Soup minus ensemble", "Soup vs voting")],
        [(r"\| (cyst|benign) \|", r"| A \1 finding |")],
        [("name: Accuracy", "name: Top-1"), ("library_name: timm", "library_name: timm\nlanguage: en")],
        [(r"(\| Loss .*\n)", r"\1| Kappa | 0.81 | 0.80 | 0.83 |\n")],
        [(r"\n\n(?=[*#|A-Z])(?!\| ---)", NOTE + "\n")],
        [(r"(to \+\S+\)\.\**|same patient\.|their patients\.)\n", r"\1" + NOTE[1:])],
        [(r"\Z", "\n| Metric | Soup | Best single | Ensemble |\n|-|-|-|-|\n| Accuracy | 70.0% | 71.0% | 72.0% |\n")],
        [(r"\Z", "Caf\udce9\n")],
    ],
)
def test_other_wording_passes(soup, changes):
    assert mismatches(*soup, *changes) == []


@pytest.mark.parametrize(
    "change",
    [
        (r"accuracy is 9", "accuracy is 8"),
        (r"ingredient's is \S+,", "ingredient's is 70.0%,"),
        (r"interval -", "interval +"),
        (r" \(95% interval .*?\)", ""),
        (r"\*\*Verdict.*", ""),
        (r"(\*\*Verdict.*)", r"<!-- \1 -->"),
        (r"(accuracy is )(\S+)", r"\1~~\2~~ 99.0%"),
        ("Verdict: no demonstrated gain", "Verdict: gain"),
        (r"\| no demonstrated gain", "| gain"),
        ("The figures are clean", "The figures are leaked"),
        ("The figures are clean", "The figures are not clean"),
        ("The figures are clean. ", ""),
        ("the test split", "the train split"),
        ("the test split", "an external cohort"),
        (r"samples in 1", "samples in 11"),
        (r"(\*\*|split \()clean", r"\1leaked"),
        (r"\| Best single \| Ensemble \|", "| Ensemble | Best single |"),
        (r"\| Best single \| Ensemble \|", "| The ensemble | Best ingredient |"),
        (r"\| Best single \|", "| Ensemble |"),
        (r"(\| Accuracy \| 9.*?\|)(.*?\|)(.*?\|)", r"\1\3\2"),
        (r"\| Precision (.*)\n\| Recall ", r"| Recall \1\n| Precision "),
        (r"\| Precision \| Recall \|", "| Recall | Precision |"),
        (r"\| F1 \| \d.*\n", ""),
        (r"\| F1 (\| \d.*\n)", r"| Other \1| F1 | 99.0% | 99.0% | 99.0% |\n"),
        (r"\| 0 \| \w+", "| 0 | melanoma"),
        (r"(cycle-002`\*\* \|) \S+", r"\1 99.9%"),
        (r"\| 0.(500|333) \|", "| 0.900 |"),
        (r"\| Soup \| 1 \| ", "| Soup | 1 | 1"),
        ("status: clean", "status: leaked"),
        ("  samples: ", "  samples: 1"),
        ("      split: test", "      split: train"),
        (r"F1 \(clean\)", "F1"),
        (r"(?s)name: Precision(.*)name: Recall", r"name: Recall\1name: Precision"),
        (r"    - type: f1\n.*\n.*\n", ""),
        (r"model-index:", "model-index: 3\nother:"),
        (r"(?s).+", ""),
    ],
)
@pytest.mark.parametrize("note", ["", NOTE], ids=["alone", "among notes"])
def test_other_facts_fail(soup, change, note):
    assert mismatches(*soup, change, *([(r"\n\n(?=[*#S])|\Z", note + "\n")] if note else []))


@pytest.mark.parametrize(
    "change",
    [
        ("The figures are unverified", "The figures are clean"),
        ("on unverified figures", "on clean figures"),
        ("Verdict: gain", "Verdict: no demonstrated gain"),
        ("split by image", "split by patient"),
        (" These samples also chose the model, so the figures are optimistic.", ""),
        ("Left out: 7", "Left out: 1"),
        ("untested: in situ", "untested: none"),
        (r"\(unverified, optimistic\)", "(unverified)"),
        ("is 90.0% and its best single ingredient's is 88.5%", "is 88.5% and its best single ingredient's is 90.0%"),
        ("The soup's accuracy (.*) best single ingredient's", r"The best single's accuracy \1 soup's"),
    ],
)
def test_a_doubt_cannot_be_taken_back(change):
    record = soup_record(evaluation=DOUBTFUL)
    card = soup_card(record, model_config())
    assert mismatches(card, record) == []
    assert mismatches(card, record, change)


def test_no_verdict_cannot_become_one():
    few = evaluation(groups=4, versus_best_single=Difference(value=0.015, interval=None, verdict=None))
    record = soup_record(evaluation=few)
    card = soup_card(record, model_config())
    assert mismatches(card, record) == []
    assert mismatches(card, record, ("No verdict", "Verdict: gain")) == ["its verdict"]


def test_hostile_labels_pass():
    record = soup_record(evaluation=evaluation(HOSTILE, group_column="<b>|*", missing_classes=HOSTILE))
    assert mismatches(soup_card(record, model_config(HOSTILE)), record) == []


@pytest.mark.parametrize(
    "card",
    [
        "---\na: &a [1, 1]\nmodel-index: [*a, *a]\n---\n",
        f"---\na: {'[' * 600}\n---\n",
        "*" * 3000 + "a" + "*" * 3000,
    ],
    ids=["aliases", "nested YAML", "nested emphasis"],
)
def test_a_strangers_card_fails_without_an_error(card):
    assert "its verdict" in mismatches(card, soup_record())
