from dataclasses import replace

import numpy as np
import pytest

from soup_hub.data.cohort import Cohort
from soup_hub.data.leaks import scorable
from soup_hub.data.splits.cutting import Assignment
from soup_hub.data.splits.histories import History, Seen
from soup_hub.errors import SoupError


def cohort(first=0):
    """Sample n is patient n // 2's. Of 60, the first 20 are train, the next 10 validation and the rest test."""
    rows = np.arange(60)
    return Cohort(
        ids=(first + rows).astype(np.uint64),
        labels=rows % 2,
        label_names=("a", "b"),
        names=rows.astype(str),
        splits=np.repeat(["train", "validation", "test"], [20, 10, 30]),
        reader=bytes,
        positions=rows,
        groups=(rows // 2).astype(str),
        group_column="patient",
    )


DATA = cohort()


def history(*extra, name="run", **fields):
    """Trained on the train split and on these samples, with no patient ids."""
    trained = Seen(np.array([*range(20), *extra], np.uint64))
    return replace(History(name, Assignment.of(DATA), trained, complete=True), **fields)


def left_out(part):
    return sorted(set(range(30, 60)) - set(part.cohort.positions.tolist()))


def test_a_seen_sample_takes_its_patient_along():
    part = scorable(DATA, "test", [history(30), history(41, name="another")])
    assert (left_out(part), part.left_out, part.status) == ([30, 31, 40, 41], 4, "clean")


def test_histories_of_one_name_all_count():
    assert left_out(scorable(DATA, "test", [history(30), history()])) == [30, 31]


def test_a_patient_is_known_after_their_seen_samples_are_gone():
    known = history(trained=Seen.of(DATA.take([30])))
    assert left_out(scorable(DATA.take(DATA.ids != 30), "test", [known])) == [30, 31]


def test_the_same_ids_in_an_unrelated_cohort_are_other_patients():
    part = scorable(cohort(first=1000), "test", [history(trained=Seen.of(DATA))])
    assert (part.left_out, part.status) == (0, "unverified")


def test_given_splits_that_share_a_patient_or_an_image_need_no_record():
    shared = replace(DATA, groups=np.where(DATA.ids == 30, "0", DATA.groups), ids=np.where(DATA.ids == 40, 5, DATA.ids))
    assert left_out(scorable(shared, "test", [History("foreign")])) == [30, 40, 41]


def test_samples_that_chose_a_soup_may_choose_again_but_are_not_reported():
    soup = history(selected=Seen.of(DATA.take([30])))
    assert left_out(scorable(DATA, "test", [soup])) == [30, 31]
    assert left_out(scorable(DATA, "test", [soup], selecting=True)) == []


def test_patients_who_chose_a_soup_count_in_a_cohort_that_was_never_cut():
    soup = History("soup", Assignment({}), selected=Seen.of(DATA.take([30, 40])))
    assert left_out(scorable(DATA.take(DATA.ids != 40), "test", [soup])) == [30, 31, 40, 41]


@pytest.mark.parametrize("doubtful", [History("foreign"), history(complete=False)], ids=["no record", "ancestor"])
def test_one_doubtful_model_makes_the_figures_unverified(doubtful):
    assert scorable(DATA, "test", [history(), doubtful]).status == "unverified"


def test_too_few_left_is_a_refusal_unless_leaks_are_kept():
    assert len(scorable(DATA, "test", [history(*range(30, 50))]).cohort) == 10
    greedy = [history(*range(30, 51))]
    with pytest.raises(SoupError, match=r"leaked.*22.*30.*run"):
        scorable(DATA, "test", greedy)
    kept = scorable(DATA, "test", greedy, keep_leaked=True)
    assert (len(kept.cohort), kept.left_out, kept.status) == (30, 0, "leaked")
    assert scorable(DATA, "test", [history()], keep_leaked=True).status == "clean"


def test_one_class_left_is_a_refusal():
    with pytest.raises(SoupError, match="leaves too few"):
        scorable(DATA.regrouped("none"), "test", [history(*range(30, 60, 2))])


def test_unlabelled_rows_are_counted_and_not_scored():
    part = scorable(replace(DATA, labels=np.where(DATA.ids >= 57, -1, DATA.labels)), "test", [history()])
    assert (left_out(part), part.unlabelled, part.left_out) == ([57, 58, 59], 3, 0)


def test_one_shared_sample_does_not_vouch_for_the_rest():
    saved_again = replace(DATA, ids=np.array([0, *range(1001, 1060)], np.uint64))
    part = scorable(saved_again, "test", [history()])
    assert part.status == "unverified"
    assert "training images" in part.reason


def test_a_missing_training_image_leaves_only_cleared_samples_clean():
    gone, known = DATA.take(DATA.ids != 0), history(grouping="patient", cleared=DATA.ids[20:59])
    assert scorable(DATA, "test", [known]).status == "clean"
    assert scorable(gone, "test", [known]).status == "unverified"
    assert scorable(gone.take(gone.ids != 59), "test", [known]).status == "clean"


def test_unknown_samples_are_not_clean_once_the_patients_are_unknown():
    by_image, known = DATA.regrouped("none"), history(grouping="patient", cleared=DATA.ids[20:59])
    assert scorable(by_image, "test", [known]).status == "unverified"
    assert scorable(by_image.take(by_image.ids != 59), "test", [known]).status == "clean"


def test_a_copy_takes_its_patient_along_unless_many_patients_have_it():
    assert left_out(scorable(replace(DATA, copies=np.where(DATA.ids == 30, 0, DATA.ids)), "test", [])) == [30, 31]
    blank = replace(DATA, copies=np.where(np.isin(DATA.ids, [30, 40, 50]), 0, DATA.ids))
    assert left_out(scorable(blank, "test", [])) == [30, 40, 50]
