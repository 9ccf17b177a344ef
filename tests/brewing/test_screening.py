"""What may go into a soup."""

import argparse

import pytest
import timm
import torch

import soup_hub
from soup_hub import SoupError
from tests.brewing.compared import spoilt
from tests.store.plots import without_plots  # noqa: F401
from tests.support import files


def rejections(soup):
    return {item.name: item.rejection for item in soup.candidates if item.rejection}


def test_permuted_labels_give_the_same_soup(clinic, run_a, run_b, tmp_path):
    def brew(name, *reversals):
        sources = [
            files.foreign(snapshot, tmp_path / name / snapshot.name, reverse=reverse)
            for snapshot, reverse in zip((run_a / "cycle-003", run_b / "cycle-002"), reversals, strict=True)
        ]
        return soup_hub.brew(
            sources, clinic, tmp_path / name / "soup", method="uniform", batchnorm="average", unseen=True
        )

    plain, second, first = brew("plain", False, False), brew("second", False, True), brew("first", True, False)
    assert len(plain.record.chosen) == 2
    assert second.record.digest == plain.record.digest
    # The first SOURCE sets the order of the soup's classes, and that has no say in the split.
    assert files.weights(first.folder)["fc.weight"].flip(0).equal(files.weights(plain.folder)["fc.weight"])
    assert first.record.data.digests == plain.record.data.digests
    assert first.record.evaluation.model.loss == pytest.approx(plain.record.evaluation.model.loss, abs=1e-5)


def test_a_run_from_another_basin_is_left_out(clinic, run_a, run_b, stray_run, tmp_path):
    soup = soup_hub.brew([run_a, stray_run, run_b], clinic, tmp_path / "soup", top="100%")
    assert set(rejections(soup)) == {f"{stray_run}/cycle-001", f"{stray_run}/cycle-002"}
    for reason in rejections(soup).values():
        assert "basin" in reason
        assert f"--model {run_a}/start" in reason
    assert len(soup.record.chosen) == 5
    assert soup.record.evaluation.model.accuracy > 0.8
    assert str(run_a.parent) not in soup.record.model_dump_json()


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"label_names": ["a|b", "<script>", "=1+1", "cyst", "naevus", "wart"]}, "it lacks polyp and adds wart"),
        ({"mean": [0.1, 0.2, 0.3]}, "other preprocessing: mean is (0.1, 0.2, 0.3), not (0.5, 0.5, 0.5)"),
        ({"model_args": {"global_pool": "max"}}, "other model arguments: global_pool is max, not avg"),
        ({"architecture": "resnet18"}, "another architecture: resnet18, not test_resnet"),
    ],
)
def test_a_difference_is_shown(config, reason, run_a, run_b, tmp_path):
    odd = files.foreign(run_b / "cycle-001", tmp_path / "odd", **config)
    ((name, shown),) = rejections(soup_hub.brew([run_a, odd], dry_run=True)).items()
    assert name == str(odd)
    assert reason in shown


def test_duplicates_count_once(clinic, run_a, tmp_path):
    copy, checkpoint = files.foreign(run_a / "cycle-001", tmp_path / "copy"), tmp_path / "saved.pth"
    torch.save(files.weights(run_a / "cycle-002"), checkpoint)
    sources = [run_a, copy, checkpoint]
    soup = soup_hub.brew(sources, clinic, tmp_path / "soup", method="uniform", model=run_a / "start", unseen=True)
    assert rejections(soup) == {
        str(copy): f"duplicate of {run_a}/cycle-001",
        str(checkpoint): f"duplicate of {run_a}/cycle-002",
    }
    assert [item.coefficient for item in soup.record.chosen] == [1 / 3] * 3


def test_nan_and_an_lfs_pointer_are_named(clinic, run_a, run_b, tmp_path):
    bad = files.foreign(run_b / "cycle-001", tmp_path / "bad")
    with files.editing(bad / files.WEIGHTS) as state:
        state["fc.bias"][0] = torch.nan
    with pytest.raises(SoupError, match=rf"{bad}: tensor fc\.bias holds NaN"):
        soup_hub.brew([run_a, bad], clinic, tmp_path / "soup", unseen=True)
    (bad / files.WEIGHTS).write_bytes(files.LFS_POINTER)
    with pytest.raises(SoupError, match=f"{bad}: .*LFS"):
        soup_hub.brew([run_a, bad], clinic, tmp_path / "soup", unseen=True)
    assert not (tmp_path / "soup").exists()


def test_foreign_folders_and_checkpoints_brew_unverified_and_verify(clinic, run_a, run_b, tmp_path):
    # The first has names of its own, so --labels describes an order that is not the soup's.
    named = files.foreign(run_a / "cycle-003", tmp_path / "named", reverse=True)
    nameless = files.foreign(run_a / "cycle-002", tmp_path / "nameless", label_names=None)
    lightning, labels = tmp_path / "last.ckpt", tmp_path / "labels.txt"
    state = files.weights(run_b / "cycle-002")
    halved = {f"model._orig_mod.{key}": t.half() if t.is_floating_point() else t for key, t in state.items()}
    torch.save({"state_dict": halved}, lightning)
    labels.write_text("\n".join(files.label_names(run_a / "start")))
    sources = [named, nameless, lightning]

    with pytest.raises(SoupError, match=r"nameless .*label names"):
        soup_hub.brew(sources, clinic, tmp_path / "soup", model=named, unseen=True)
    soup = soup_hub.brew(
        sources, clinic, tmp_path / "soup", method="uniform", model=named, labels=labels, unseen=True, ensemble=True
    )
    evaluation = soup.record.evaluation
    assert (len(soup.record.chosen), evaluation.status, soup.record.validation_status) == (3, *["unverified"] * 2)
    assert evaluation.model.accuracy > 0.8
    assert "Accuracy (unverified)" in (soup.folder / "README.md").read_text()
    assert soup_hub.verify(soup, sources, dataset=clinic)
    again = soup_hub.evaluate(soup, clinic, ingredient=iter(sources))
    assert again.status == "unverified"
    assert again.ensemble.loss == pytest.approx(evaluation.ensemble.loss, abs=1e-5)


def test_timm_checkpoints_verify_without_their_flags(clinic, run_a, tmp_path):
    arguments = argparse.Namespace(model="test_resnet", crop_pct=1.0, mean=None, std=None)
    sources = [tmp_path / "cycle-002.pth.tar", tmp_path / "cycle-003.pth.tar"]
    for file in sources:
        raw, ema = (files.weights(run_a / name) for name in ("start", file.name.partition(".")[0]))
        torch.save({"args": arguments, "state_dict": raw, "state_dict_ema": ema}, file)
    labels = tmp_path / "labels.txt"
    labels.write_text("\n".join(files.label_names(run_a / "start")))
    soup = soup_hub.brew(
        sources, clinic, tmp_path / "soup", method="uniform", labels=labels, image_size=32, ema=True, unseen=True
    )
    expected = (files.weights(run_a / "cycle-002")["fc.weight"] + files.weights(run_a / "cycle-003")["fc.weight"]) / 2
    torch.testing.assert_close(files.weights(soup.folder)["fc.weight"], expected)
    assert soup_hub.verify(soup, sources)


def test_useless_statistics_hide_no_barrier_and_make_none(clinic, run_a, run_b, stray_run, tmp_path):
    ends = {"first": run_a / "cycle-003", "near": run_b / "cycle-002", "far": stray_run / "cycle-002"}
    first, near, far = (spoilt(snapshot, tmp_path / name) for name, snapshot in ends.items())
    soup = soup_hub.brew([first, near, far], clinic, tmp_path / "soup", method="uniform", unseen=True)
    assert list(rejections(soup)) == [str(far)]

    whole = soup_hub.basin(first, far, clinic, tmp_path / "basin", points=3, draws=1)
    assert (whole.scope.split, whole.path.outcome) == ("all", "different basins")
    path = soup_hub.basin(first, far, clinic, tmp_path / "basin", points=3, draws=1, split_seed=0).path
    assert (path.outcome, path.batchnorm) == ("different basins", "refresh")
    assert min(path.accuracy[0], path.accuracy[-1]) > 0.7
    assert f"rises by {path.midpoint_barrier:.3f}" in rejections(soup)[str(far)]


def test_an_argument_at_its_default_is_no_difference(run_a, run_b, tmp_path):
    stated, snapshot = tmp_path / "stated", run_b / "cycle-001"
    network = timm.create_model(f"local-dir:{snapshot}", pretrained=True)
    timm.models.save_for_hf(network, stated, model_args={"global_pool": "avg"}, safe_serialization=True)
    for sources in ([run_a, stated], [stated, run_a]):
        assert not rejections(soup_hub.brew(sources, dry_run=True))
    assert soup_hub.brew(run_a, dry_run=True, model_args={"global_pool": "avg"}).candidates
