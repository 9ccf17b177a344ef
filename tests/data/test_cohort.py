import numpy as np
import pytest

from soup_hub.data.cohort import group_hashes
from soup_hub.data.splits.cutting import Assignment
from soup_hub.errors import SoupError
from tests.data.samples import by_name, cohort_of, labels_by_name


def test_rows_stay_aligned_when_taken():
    cohort = cohort_of("abcd", "xyxy", ["train", "test"] * 2, patient="pqrs").split("test")
    assert {cohort.read(row): cohort.groups[row] for row in range(2)} == {b"b": "q", b"d": "s"}
    assert by_name(cohort, cohort.column("PATIENT")) == {"s1": "q", "s3": "s"}
    assert len(cohort.take([])) == len(cohort.split("validation")) == 0
    with pytest.raises(SoupError, match="Its columns are: label, patient"):
        cohort.column("site")


def test_labels_match_a_model_by_name():
    cohort = cohort_of("abc", ["x", "y", ""])
    matched = cohort.with_labels(["y", "absent", "x"])
    assert by_name(matched, matched.labels) == {"s0": 2, "s1": 0, "s2": -1}
    assert matched.digest == cohort.digest
    assert labels_by_name(cohort.take(cohort.labels == 1).with_labels(["y"])) == {"s1": "y"}
    with pytest.raises(SoupError, match=r"are \[x, y\]; the model's are \[y, z\]"):
        cohort.with_labels(["y", "z"])


def test_the_widest_group_wins():
    assert cohort_of("ab", slide="12", case_id="12", PatientID="11", patient_age="56").group_column == "patientid"
    assert cohort_of("ab", slide="12", case_id="12", patient_age="56").group_column == "case_id"


def test_ids_that_differ_in_case_are_one_patient():
    assert len(set(cohort_of("abc", patient=["p1", "P1", "p01"]).groups)) == 2


def test_assignments_match_by_sample_and_hash_groups_by_kind():
    cohort = cohort_of("ab", splits=["train", "test"], patient="12")
    assignment = Assignment.of(cohort)
    assert assignment.samples["test"].tolist() == cohort.split("test").ids.tolist()
    assert assignment.overlaps(cohort_of("bz"))
    assert not assignment.overlaps(cohort_of("yz", patient="12"))
    assert np.array_equal(assignment.groups["test"], group_hashes(cohort_of("z", patient_id="2")))
    assert not np.array_equal(assignment.groups["test"], group_hashes(cohort_of("z", slide="2")))
