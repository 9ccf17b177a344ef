import pytest

from soup_hub.report.statements import comparison, score_sentence, scored_on
from soup_hub.report.tables import difference_rows, metric_rows
from soup_hub.store.results import Difference, Interval
from tests.report.samples import evaluation, metrics

ALONE = {"best_single": None, "ensemble": None, "versus_best_single": None, "versus_ensemble": None}
GAIN = Difference(value=0.015, interval=Interval(low=0.005, high=0.03), verdict="gain")


def test_the_verdict_gives_its_figures():
    facts = ("no demonstrated gain", "90.0%", "88.5%", "+1.5", "-1.0 to +4.0")
    places = [str(comparison(evaluation())).index(fact) for fact in facts]
    assert places == sorted(places)


@pytest.mark.parametrize("sentence", [score_sentence, comparison])
@pytest.mark.parametrize(
    ("fields", "doubt"),
    [
        ({"status": "leaked"}, "leaked"),
        ({"status": "unverified"}, "unverified"),
        ({"used_for_selection": True}, "chose"),
    ],
)
def test_neither_a_score_nor_a_gain_is_quoted_without_its_caveat(sentence, fields, doubt):
    assert doubt in str(sentence(evaluation(versus_best_single=GAIN, **fields)))
    assert doubt not in str(sentence(evaluation(versus_best_single=GAIN)))


def test_few_groups_give_no_verdict_and_say_why():
    few = evaluation(
        groups=4,
        model=metrics(0.9, intervals={}),
        versus_best_single=Difference(value=0.015, interval=None, verdict=None),
    )
    assert "no verdict" in str(comparison(few))
    assert "4 groups by patient" in score_sentence(few)
    assert difference_rows(few)[1][0] == ["Soup minus best single", "+1.5", "n/a", "no verdict"]


def test_a_difference_from_an_old_card_does_not_blame_the_sample():
    old = str(comparison(evaluation(versus_best_single=Difference(value=0.015, interval=None, verdict=None))))
    assert "no verdict" in old
    assert "needs the ingredients" in old


def test_a_lone_model_has_one_column_and_no_verdict():
    alone = evaluation(model=metrics(0.9, group_accuracy=None, roc_auc=None, extra={"mcc": 0.7}), **ALONE)
    header, rows = metric_rows(alone)
    assert header == ["Metric", "Model"]
    assert (dict(rows)["ROC-AUC"], dict(rows)["mcc"]) == ("n/a", "0.700")
    assert not any("averaged by" in title for title in dict(rows))
    assert "Recall" not in dict(rows)
    assert comparison(alone) is None
    assert all(figure in score_sentence(alone) for figure in ("90.0%", "85.0% to 94.0%"))


def test_slides_are_not_called_patients():
    assert metric_rows(evaluation(group_column="slide"))[1][-1][0] == "Image accuracy, averaged by slide"


@pytest.mark.parametrize(
    ("fields", "doubt"),
    [
        ({"group_column": None, "groups": None}, "split by image"),
        ({"status": "unverified"}, "figures are unverified"),
        ({"used_for_selection": True}, "optimistic"),
        ({"left_out": 7}, "Left out: 7 samples"),
        ({"unlabelled": 1}, "1 unlabelled sample."),
        ({"missing_classes": ("in situ",)}, "untested: in situ"),
    ],
)
def test_each_doubt_is_stated_only_when_it_holds(fields, doubt):
    assert doubt in str(scored_on(evaluation(**fields)))
    assert doubt not in str(scored_on(evaluation()))
