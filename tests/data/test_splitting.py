from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from soup_hub.data.splits.cutting import Assignment, assign_splits
from soup_hub.errors import SoupError
from soup_hub.options.data import SplitSpec
from tests.data.samples import by_name, cohort_of

SPLITS = ("train", "validation", "test")


def cut(cohort, *adopted, **spec):
    return assign_splits(cohort, SplitSpec(**spec), adopted)


def placed(cohort):
    return {cohort.read(row).decode(): str(split) for row, split in enumerate(cohort.splits)}


def class_counts(cohort):
    return [np.bincount(cohort.split(split).labels, minlength=2).tolist() for split in SPLITS]


def patients(sizes, start=0, **columns):
    """Patient n has `sizes[n]` samples, of class n mod 2."""
    owners = [(start + n, tile) for n, size in enumerate(sizes) for tile in range(size)]
    return cohort_of(
        [f"{n}/{tile}" for n, tile in owners], [n % 2 for n, _ in owners], patient=[n for n, _ in owners], **columns
    )


def is_together(cohort, keys):
    return len(set(zip(keys.tolist(), cohort.splits.tolist(), strict=True))) == len(set(keys.tolist()))


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    extra=st.lists(st.tuples(st.integers(100, 140), st.sampled_from(["a", "b", ""]), st.integers(6, 25)), max_size=50),
    seed=st.integers(0, 2**40),
    shuffler=st.randoms(use_true_random=False),
)
def test_cuts_are_disjoint_complete_and_independent_of_order(extra, seed, shuffler):
    rows = [(n, "ab"[n % 2], n) for n in range(6)] + extra

    def split(rows):
        contents, labels, owners = zip(*rows, strict=True)
        return cut(cohort_of(contents, labels, patient=owners), seed=seed)

    cohort = split(rows)
    assert sum(len(cohort.split(name)) for name in SPLITS) == len(rows)
    assert is_together(cohort, cohort.groups) and is_together(cohort, cohort.ids)
    assert all({0, 1} <= set(cohort.split(name).labels) for name in SPLITS)
    assert placed(split(shuffler.sample(rows, len(rows)))) == placed(cohort)


@pytest.mark.parametrize("scale", [1, 20])
@pytest.mark.parametrize("given_split", ["", "train"])
def test_unsplit_data_is_cut_8_1_1_in_every_class(scale, given_split):
    cohort = cohort_of(range(100 * scale), "a" * 70 * scale + "b" * 30 * scale, [given_split] * 100 * scale)
    assert class_counts(cut(cohort)) == (np.array([[56, 24], [7, 3], [7, 3]]) * scale).tolist()
    assert placed(cut(cohort, seed=1)) != placed(cut(cohort))


def test_uneven_patients_give_balanced_and_varied_cuts():
    cohort = patients([75, 30, 73, 25, 24, 20, 17, 18, 15, 14, *range(12, 0, -1), *range(1, 13)])
    cuts = [cut(cohort, seed=seed) for seed in range(5)]
    for split in (result.split(name) for result in cuts for name in SPLITS[1:]):
        assert 0.06 < len(split) / len(cohort) < 0.14
        assert len(set(split.groups)) >= 3
    assert len({frozenset(result.split("test").groups) for result in cuts}) >= 4


@pytest.mark.parametrize("seed", range(4))
def test_a_class_on_two_slides_has_its_larger_share_in_train(seed):
    slides = [*np.repeat(range(10), 30), *[6] * 59, *[9] * 4]
    labels = ["common"] * 300 + ["rare"] * 63
    counts = class_counts(cut(cohort_of(range(363), labels, slide=slides), seed=seed))
    assert [rare for _, rare in counts] == [59, 4, 0]
    assert counts[2][0] > 0


def test_a_class_that_cannot_be_in_both_is_named():
    with pytest.raises(SoupError, match=r"'rare' has 1\. Add data.*--group-column"):
        cut(cohort_of(range(12), ["a"] * 10 + ["rare"] * 2, patient=[*range(11), 10]))
    with pytest.raises(SoupError, match="validation split has no sample of 'b'"):
        cut(cohort_of("123", "aba", ["train", "train", "validation"]))


def test_given_splits_are_kept():
    with_test = cohort_of(range(100), "ab" * 50, ["train"] * 90 + ["test"] * 10)
    result = cut(with_test)
    assert class_counts(result) == [[40, 40], [5, 5], [5, 5]]
    assert np.array_equal(result.split("test").ids, with_test.split("test").ids)
    shared_patient = cohort_of(range(20), "ab" * 10, ["train"] * 16 + ["validation"] * 4, patient=[1] * 20)
    assert placed(cut(shared_patient)) == placed(shared_patient)
    with pytest.raises(SoupError, match="has its own splits"):
        cut(with_test, folds=3)


def test_unlabelled_rows_do_not_disturb_the_cut():
    labelled = placed(cut(cohort_of(range(40), "ab" * 20)))
    assert labelled.items() <= placed(cut(cohort_of(range(90), [*"ab" * 20, *[""] * 50]))).items()
    assert Counter(cut(cohort_of(range(50))).splits.tolist()) == {"train": 40, "validation": 5, "test": 5}


def test_further_columns_are_balanced():
    rng = np.random.default_rng(0)
    ages, sexes = rng.permutation(160) / 2 + 10, rng.permutation(["f", "m"] * 80).tolist()
    result = cut(cohort_of(range(160), "ab" * 80, age=ages, sex=sexes), stratify=("Age", "sex"))
    for name in SPLITS[1:]:
        split = result.split(name)
        assert np.abs(np.histogram(split.column("age").astype(float), [10, 30, 50, 70, 90])[0] - 4).max() <= 1
        assert abs((split.column("sex") == "f").sum() - 8) <= 1


def test_whole_sites_are_held_out_without_their_patients_leaking():
    sites = ["Paris"] * 5 + ["Lyon"] * 35  # patient 2 was seen at both
    result = cut(patients([2] * 20, site=sites), test_sites=("paris",))
    assert sorted(result.split("test").names) == ["s0", "s1", "s2", "s3", "s4"]
    assert by_name(result, result.splits)["s5"] == "excluded"
    assert Counter(result.splits.tolist()) == {"test": 5, "excluded": 1, "validation": 4, "train": 30}
    with pytest.raises(SoupError, match=r"no site 'Nice'\. It has Lyon, Paris"):
        cut(patients([2] * 20, site=sites), test_sites=("Nice",))


def test_each_sample_is_tested_in_exactly_one_fold():
    cohort = patients([9, 1, 4, 7, 2, 2, 5, 3, 1, 8, 6, 2, 3, 3])
    folds = [cut(cohort, folds=4, fold=fold) for fold in range(4)]
    assert (sum(fold.splits == "test" for fold in folds) == 1).all()
    for fold in folds:
        assert is_together(fold, fold.groups) and np.min(class_counts(fold)) > 0
    with pytest.raises(SoupError, match="no fold 4"):
        cut(cohort, folds=4, fold=4)
    with pytest.raises(SoupError, match="20 folds need as many groups"):
        cut(cohort, folds=20)


def test_an_adopted_cut_survives_added_and_deleted_samples():
    original = cut(patients([2] * 30))
    home = dict(zip(original.groups, original.splits, strict=True))
    grown = patients([3] * 30 + [2] * 200)
    emptied = original.split("test").groups[0]
    changed = grown.take(~((grown.groups == emptied) & np.isin(grown.ids, original.ids)))
    result = cut(changed, Assignment.of(original), seed=5)
    assert all(home.get(group, split) == split for group, split in zip(result.groups, result.splits, strict=True))
    assert is_together(result, result.groups)
    assert 0.7 < len(result.split("train")) / len(result) < 0.9
    fewer = cut(changed.take(np.arange(0, len(changed), 2)), Assignment.of(original), seed=5)
    assert placed(fewer).items() <= placed(result).items()


def test_the_earlier_assignment_wins_and_an_unrelated_one_is_ignored():
    cohort = patients([2] * 30)
    first, second = cut(cohort, seed=1), cut(cohort, seed=2)
    unrelated = Assignment.of(cut(patients([2] * 30, start=100)))
    assert placed(cut(cohort, unrelated, Assignment.of(first), Assignment.of(second))) == placed(first)
    assert placed(cut(cohort, unrelated, seed=2)) == placed(second) != placed(first)
    one_sample = first.take(np.flatnonzero(first.splits == "train")[:1])
    assert cut(one_sample, Assignment.of(first)).splits.tolist() == ["train"]


def test_adoption_never_changes_a_given_test_split():
    earlier = cut(cohort_of(range(100), "ab" * 50))
    given_test = cohort_of(range(100), "ab" * 50, ["train"] * 80 + ["test"] * 20)
    result = cut(given_test, Assignment.of(earlier))
    assert np.array_equal(result.split("test").ids, given_test.split("test").ids)
    assert set(result.split("validation").ids) == set(earlier.split("validation").ids) - set(result.split("test").ids)


def test_stratifying_given_splits_is_refused():
    cohort = cohort_of(range(40), ["a", "b"] * 20)
    with pytest.raises(SoupError, match="no cut to balance"):
        cut(cut(cohort), stratify=("sex",))
