"""Today's card and those of earlier releases may be reworded and added to, but not made to say something else."""

import re
import tarfile
from pathlib import Path

import pytest

from soup_hub.report.auditing import card_mismatches
from soup_hub.report.cards import soup_card
from soup_hub.store.files import parse_record
from soup_hub.store.results import Difference, Interval
from soup_hub.store.soups import SoupRecord
from tests.report.samples import HOSTILE, cross_validated_record, evaluation, model_config, soup_record, stored_soup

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
        [(r" \| ", "   |   "), (" --- ", " ----- ")],
        [("## Use it", "## Loading")],
        [("Scored on the test split", "We measured the test images"), ("The figures are clean", "Status: clean")],
        [(r"\| Accuracy \| (\d)", r"| Top accuracy | \1"), (r"\| Balanced accuracy", "| Mean recall")],
        [(r"\| Metric \| Soup \| Best single \| Ensemble", "| Score | Ours | Top ingredient | Soup's members, voting")],
        [("name: Accuracy", "name: Top-1"), ("library_name: timm", "library_name: timm\nlanguage: en")],
        [(r"(\| Loss .*\n)", r"\1| Kappa | 0.81 | 0.80 | 0.83 |\n")],
        [(r"\n\n(?=[*#|A-Z])(?!\| ---)", NOTE + "\n")],
        [(r"\Z", "\n| Metric | Soup | Best single | Ensemble |\n|-|-|-|-|\n| Accuracy | 70.0% | 71.0% | 72.0% |\n")],
        [(r"\Z", "Caf\udce9\n")],
    ],
)
def test_other_wording_passes(soup, changes):
    assert mismatches(*soup, *changes) == []


@pytest.mark.parametrize(
    "change",
    [
        (r"ccuracy is 9", "ccuracy is 8"),
        (r"(ingredient's is|against) \S+,", r"\1 70.0%,"),
        (r"interval -", "interval +"),
        (r"95% interval [-\d].*?\)", ")"),
        (r"(\*\*Verdict|Compared with).*", ""),
        (r"((\*\*Verdict|Compared with).*)", r"<!-- \1 -->"),
        (r"(ccuracy is )(\S+)", r"\1~~\2~~ 99.0%"),
        (": no demonstrated gain", ": gain"),
        (r"\| no demonstrated gain", "| gain"),
        ("The figures are clean", "The figures are leaked"),
        ("The figures are clean", "The figures are not clean"),
        ("The figures are clean. ", ""),
        ("the test split", "the train split"),
        ("the test split", "an external cohort"),
        (r"samples in 1", "samples in 11"),
        (r"(\*\*|split \()clean", r"\1leaked"),
        (r"\| Best single \| Ensemble \|", "| Ensemble | Best single |"),
        (r"\| Best single \|", "| Ensemble |"),
        (r"(\| Accuracy \| 9.*?\|)(.*?\|)(.*?\|)", r"\1\3\2"),
        (r"\| Accuracy (.*)\n\| Balanced accuracy ", r"| Balanced accuracy \1\n| Accuracy "),
        (r"\| Precision \| Recall \|", "| Recall | Precision |"),
        (r"\| F1 \| \d.*\n", ""),
        (r"\| F1 (\| \d.*\n)", r"| Other \1| F1 | 99.0% | 99.0% | 99.0% |\n"),
        (r"\| 0 \| \w+", "| 0 | melanoma"),
        (r"(cycle-002\S* \|) \S+", r"\1 99.9%"),
        (r"\| 0.(500|333) \|", "| 0.900 |"),
        ("status: clean", "status: leaked"),
        ("  samples: ", "  samples: 1"),
        ("      split: test", "      split: train"),
        (r"F1 \(clean\)", "F1"),
        (r"    - type: f1\n.*\n.*\n", ""),
        (r"model-index:", "model-index: 3\nother:"),
        (r"(?s).+", ""),
    ],
)
def test_other_facts_fail_even_among_notes(soup, change):
    assert mismatches(*soup, change, (r"\n\n(?=[*#S])|\Z", NOTE + "\n"))


@pytest.mark.parametrize("folder", ["soup", "folds/soup"])
def test_a_card_of_0_2_0(folder):
    with tarfile.open(Path(__file__).parents[1] / "stored" / "format-2.tar.xz") as archive:
        files = {each.name.removeprefix("./"): archive.extractfile(each).read() for each in archive if each.isfile()}
    card, record = files[f"{folder}/README.md"].decode(), parse_record(SoupRecord, files[f"{folder}/soup.json"])
    assert mismatches(card + NOTE, record) == []
    for before in (
        "sensitivity is ",
        r"\| Recall \| ",
        r"\| Soup \| 1 \| ",
        r"threshold = 0\.",
        r"at least 0\.",
        "other = ",
    ):
        assert mismatches(card, record, (f"({before})", r"\g<1>7"))


@pytest.mark.parametrize("dropped", ["not a test of these", "it collapsed", "The test of these", "Between 2 sites"])
def test_a_cross_validation_keeps_what_it_says_of_itself(dropped):
    record = cross_validated_record()
    card = soup_card(record, model_config())
    assert mismatches(card, record) == []
    assert mismatches(card, record, (f"(?m)^.*{dropped}.*", ""))


@pytest.mark.parametrize(
    "change",
    [
        ("The figures are unverified", "The figures are clean"),
        ("on unverified figures", "on clean figures"),
        ("ingredient: gain", "ingredient: no demonstrated gain"),
        ("split by image", "split by patient"),
        (" These samples also chose the model, so the figures are optimistic.", ""),
        ("Left out: 7", "Left out: 1"),
        ("untested: in situ", "untested: none"),
        (r"\(unverified, optimistic\)", "(unverified)"),
        ("90.0% against 88.5%", "88.5% against 90.0%"),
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
    assert mismatches(card, record, (": no verdict", ": gain")) == ["what it says of the verdict"]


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
    assert "what it says of the verdict" in mismatches(card, soup_record())
