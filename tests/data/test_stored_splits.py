"""`--split-from`, and data that is not cut for models of which nothing is known."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import soup_hub
from soup_hub import SoupError
from tests.data.samples import by_name, pixels, write
from tests.digits import quick_train

BRIEF = {"warmup_epochs": 0, "cycles": 1, "probe": False}


def lay_out(root, rows, folder=lambda n: ""):
    """Three images a patient, and rows 120 to 159 are one more of each of the first forty."""
    for n in rows:
        patient = n - 120 if 120 <= n < 160 else n // 3
        file = root / folder(n) / "ab"[patient % 2] / f"patient{patient}_{n}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels(n, (32, 32, 3))).save(file)
    return root


def splits(data, **flags):
    cohort = soup_hub.inspect(data, **flags).cohort
    return by_name(cohort, cohort.splits)


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    return lay_out(tmp_path_factory.mktemp("kept") / "before", range(120))


@pytest.fixture(scope="module")
def after(before):
    """One more image of each patient, and ten new patients."""
    return lay_out(before.parent / "after", range(192))


@pytest.fixture(scope="module")
def old(before):
    return quick_train(before, before.parent / "old-run", split_seed=3, **BRIEF).folder


@pytest.fixture(scope="module")
def plain(old):
    """Its weights, without the record."""
    return shutil.copytree(old / "cycle-001", old.parent / "plain")


def test_known_samples_stay_and_new_ones_follow_their_patient(before, after, old):
    was, now = splits(before, split_seed=3), splits(after, split_from=old)
    assert was.items() < now.items()
    assert not was.items() < splits(after, split_seed=3).items()
    assert len({(name.partition("_")[0], split) for name, split in now.items()}) == len(
        {n.partition("_")[0] for n in now}
    )


def test_a_new_copy_follows_its_original_under_another_patient(before, old, tmp_path):
    data = shutil.copytree(before, tmp_path / "data")
    tested = [name for name, split in splits(before, split_seed=3).items() if split == "test"][:4]
    copies = [f"{name[0]}/patient{900 + n}_0.png" for n, name in enumerate(tested)]
    for name, copy in zip(tested, copies, strict=True):
        Image.open(data / name).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(data / copy)
    assert set(map(splits(data, split_from=old).get, copies)) == {"test"}


def test_the_new_run_stands_alone(after, old, tmp_path):
    source = shutil.copytree(old, tmp_path / "source-run")
    kept = soup_hub.inspect(after, split_from=source).cohort
    run = quick_train(after, tmp_path / "run", split_from=source, **BRIEF)
    assert run.record.data.digests == {name: kept.split(name).digest for name in ("train", "validation", "test")}
    assert run.record.base_digest is None
    assert "source-run" not in (run.folder / "run.json").read_text() + (run.folder / "README.md").read_text()
    shutil.rmtree(source)
    longer = quick_train(after, run.folder, **BRIEF | {"cycles": 2})
    assert longer.record.data == run.record.data
    soup = soup_hub.brew(run, after, tmp_path / "soup")
    assert (soup.record.evaluation.status, soup.record.evaluation.data_digest) == ("clean", kept.split("test").digest)
    assert soup_hub.verify(soup, run, dataset=after)
    assert splits(after, split_from=soup) == by_name(kept, kept.splits)


def test_what_cannot_be_kept_is_refused(before, after, old, plain, tmp_path):
    withheld = shutil.copytree(old, tmp_path / "withheld", ignore=shutil.ignore_patterns("samples.*", "groups.*"))
    own = lay_out(tmp_path / "own", range(120), lambda n: "test" if n < 30 else "train")
    other = write(tmp_path / "other", *(f"{'ab'[n % 2]}/{n}.png" for n in range(30)))
    for data, flags, cause in (
        (after, {"split_seed": 4}, "--split-seed"),
        (after, {"folds": 3}, "--folds"),
        (after, {"split_from": plain}, "no training record"),
        (after, {"split_from": withheld}, "--share-hashes"),
        (other, {}, "not of this data"),
        (own, {}, "--split-column none"),
    ):
        with pytest.raises(SoupError, match=cause):
            soup_hub.inspect(data, **{"split_from": old} | flags)
    assert sorted(splits(own, split_from=old, split_column="none").values()) == sorted(
        splits(before, split_seed=3).values()
    )
    with pytest.raises(SoupError, match="--unseen"):  # its cut cannot be made again on the grown data
        soup_hub.brew(withheld, after, dry_run=True)


def test_a_run_that_cut_short_named_folders_keeps_its_split(tmp_path):
    data = lay_out(tmp_path / "data", range(120), lambda n: "imagesTs" if n < 30 else "imagesTr")
    run = quick_train(data, tmp_path / "run", split_column="none", label_column="folder1", **BRIEF)
    index = json.loads((run.folder / "run.json").read_text())
    index["format_version"], index["data"]["roles"]["split_column"] = 2, None
    (run.folder / "run.json").write_text(json.dumps(index))
    assert soup_hub.evaluate(run, data).data_digest == run.record.data.digests["test"]


def test_brew_does_not_cut_for_models_without_a_record(before, old, plain, tmp_path):
    only_train = lay_out(tmp_path / "a", range(120), lambda n: "train")
    with_test = lay_out(tmp_path / "b", range(120), lambda n: "test" if n < 30 else "train")
    for data, flags in ((before, {}), (before, {"split_seed": 1}), (before, {"split": "train"}), (only_train, {})):
        with pytest.raises(SoupError, match=r"(?s)--unseen.*--split all"):
            soup_hub.brew(plain, data, tmp_path / "soup", dry_run=True, **flags)
    with pytest.raises(SoupError, match="--unseen"):
        soup_hub.brew([old / "start", plain], before, tmp_path / "soup")
    for data, flags in ((before, {"split": "all"}), (with_test, {}), (before, {"split_from": old})):
        assert soup_hub.brew(plain, data, dry_run=True, **flags).candidates


def test_unseen_data_is_cut_and_stays_unverified(after, plain, tmp_path):
    soup = soup_hub.brew(plain, after, tmp_path / "soup", unseen=True)
    evaluation = soup.record.evaluation
    assert (evaluation.split, evaluation.status) == ("test", "unverified")
    assert evaluation.samples == np.sum([split == "test" for split in splits(after).values()])
    assert soup_hub.verify(soup, plain, dataset=after)


def test_other_commands_score_all_of_it_instead(before, plain, tmp_path):
    assert soup_hub.evaluate(plain, before, split="validation").split == "all"
    with_test = lay_out(tmp_path, range(120), lambda n: "test" if n < 30 else "train")
    with pytest.raises(SoupError, match="--split test"):
        soup_hub.evaluate(plain, with_test, split="validation")


def test_a_repo_with_hashes_gives_its_split(hub, after, old, tmp_path):
    soup_hub.push(shutil.copytree(old, tmp_path / "run"), "me/old", share_hashes=True)
    assert splits(after, split_from="me/old") == splits(after, split_from=old)
