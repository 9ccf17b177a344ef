import json
import shutil
from contextlib import suppress

import pandas as pd
import pytest
import torch
from pydantic import ValidationError

from soup_hub.errors import SoupError
from soup_hub.federation import places, site_folder
from soup_hub.federation.plan import Plan
from soup_hub.options.keywords import keywords_of
from soup_hub.options.training import TrainOptions
from tests.digits import write_digits
from tests.federation.sites import LABELS, SITES, TRAIN

OTHER = SITES[1]  # it has sent round 1, as graz has


def changed(key, change):
    return lambda state: state | {key: change(state[key])}


@pytest.mark.parametrize(
    ("forgery", "words"),
    [
        ({"tensors": changed("conv1.0.weight", lambda each: each * torch.nan)}, "NaN"),
        ({"tensors": changed("conv1.0.weight", lambda each: each + 5)}, "wildly large"),
        ({"tensors": changed("fc.bias", lambda each: each + 1e6)}, "wildly large"),
        ({"tensors": changed("fc.weight", lambda each: each[:2].clone())}, "do not fit the model: fc.weight"),
        ({"tensors": changed("fc.weight", lambda each: each.half())}, "mistyped"),
        ({"manifest": lambda each: each | {"left_from": ["0" * 64]}}, "left from other weights"),
        ({"manifest": lambda each: each | {"site": "graz"}}, "Check the plan's places"),
        ({"manifest": lambda each: each | {"content": {"samples": [10**6] * 4}}}, "number of images has changed"),
        ({"manifest": lambda each: each | {"content": {"samples": [0] * 4}}}, "do not fit the classes"),
        ({"manifest": lambda each: each | {"content": {"samples": [90]}}}, "do not fit the classes"),
        ({"manifest": lambda each: each | {"content": {"samples": [-1] * 4}}}, "malformed"),
        ({"manifest": lambda each: each | {"tensors": {"size": 10**12, "digest": "0" * 64}}}, "tensors that this step"),
        ({"manifest": lambda each: each | {"tensors": each["tensors"] | {"digest": "0" * 64}}}, "changed or damaged"),
        ({"manifest": lambda each: each | {"format_version": 2}}, "Upgrade"),
        ({"manifest": lambda each: [each]}, "malformed"),
    ],
)
def test_a_bad_snapshot_stops_with_its_sites_name_and_leaves_no_trace(midway, forgery, words):
    folder = midway.file(OTHER, "round-001").parent
    honest = shutil.copytree(folder, midway.root / "honest")
    midway.forge(OTHER, "round-001", **forgery)
    with pytest.raises(SoupError, match=f"round-001 of the site {OTHER} .*{words}"):
        midway.go("vienna")
    shutil.copytree(honest, folder, dirs_exist_ok=True)
    assert midway.go("vienna").waiting_for == (OTHER, "graz")


@pytest.mark.parametrize(
    ("step", "content"),
    [
        ("survey", {"samples": 0}),
        ("start", {"counts": [1]}),
        ("round-002-votes", {"right": [[10**6] * 4] * 2}),
        ("round-002-votes", {"diversity": [[0.0]]}),
        ("round-002-sums", {"counts": [1, 1, 1, 1]}),
        ("round-002-scores", {"losses": [[1.0]]}),
        ("round-002-test", {"test": {"patients": 1, "by_patient": True, "samples": [1], "right": [2], "squares": [1]}}),
    ],
)
def test_totals_that_cannot_be_true_are_refused(finished, step, content):
    finished.forge("vienna", step, manifest=lambda each: each | {"content": each["content"] | content})
    for folder in ("received", "computed"):
        shutil.rmtree(finished.root / "graz" / folder)
    with pytest.raises(SoupError, match=f"{step} of the site vienna"):
        finished.go("graz")


def test_a_rewritten_round_is_noticed_by_all(finished):
    finished.forge("vienna", "round-001", changed("fc.bias", lambda each: each + 1e-3))
    with pytest.raises(SoupError, match="vienna has rewritten its message round-001"):
        finished.go("graz")
    with pytest.raises(SoupError, match="already holds a message round-001"):
        finished.go("vienna")
    finished.file("vienna", "round-001").unlink()
    assert finished.go("vienna").finished
    assert finished.go("graz").finished


def test_another_plan_or_model_stops_before_the_site_binds_itself(team, tmp_path):
    team.go("graz")
    team.agree(other := tmp_path / "other.yaml", train=TRAIN | {"lr": 0.1})
    with pytest.raises(SoupError, match=r"site graz .* train\.lr is 0\.003 in it, and 0\.1 here"):
        team.go("vienna", other)
    team.agree(other, model="test_efficientnet")
    with pytest.raises(SoupError, match=r"site graz .* another model"):
        team.go("vienna", other)
    assert not team.file("vienna", "survey").exists()
    assert team.go("vienna").waiting_for == (OTHER,)


def test_sites_with_other_numbers_of_rounds_are_told_so(finished):
    finished.agree(rounds=3)
    assert "compare the plans' rounds" in repr(finished.go("graz"))


@pytest.mark.parametrize("name", ["manifest.json", "tensors.safetensors"])
@pytest.mark.parametrize("padded", [False, True])
def test_a_half_copied_file_is_waited_for(midway, done, name, padded):
    file = midway.file(OTHER, "round-001", name)
    half = file.read_bytes()[: (size := file.stat().st_size) // 2]
    file.write_bytes(half.ljust(size, b"\0") if padded else half)
    result = midway.go("vienna")
    assert result.waiting_for == (OTHER,)
    assert "incomplete" in repr(result)
    midway.go(OTHER)  # which sends it again
    assert file.read_bytes() == done.file(OTHER, "round-001", name).read_bytes()


def test_a_kill_at_any_write_changes_nothing(midway, done, monkeypatch):
    """Each call dies after one more write. A message that was stored is never made again."""

    class Killed(BaseException):
        pass

    written = []

    def dying(write):
        def once(target, content):
            write(target, content)
            if target not in written:
                written.append(target)
                raise Killed
            assert target.name != "manifest.json"

        return once

    for module in (places, site_folder):
        monkeypatch.setattr(module, "write_bytes", dying(module.write_bytes))
    for site in SITES * 40:
        try:
            midway.go(site)
        except Killed:
            continue
        if all((midway.root / each / "soup").exists() for each in SITES):
            break
    assert len(written) > 40
    assert {midway.model(site) for site in SITES} == {done.model("graz")}


def test_damaged_files_of_its_own_are_computed_again(finished):
    before = finished.model("graz")
    for file in [
        *(finished.root / "graz" / "computed").iterdir(),
        finished.root / "graz" / "soup" / "model.safetensors",
    ]:
        file.write_bytes(file.read_bytes()[:-4] + b"oops")
    assert finished.go("graz").finished
    assert finished.model("graz") == before


def test_the_samples_are_fixed_when_a_site_joins(midway, done, tmp_path, caplog):
    data = shutil.copytree(midway.data / "vienna", tmp_path / "grown")
    table = pd.read_csv(data / "metadata.csv")
    table.assign(label=table.label.replace({"cyst": "polyp"})).to_csv(data / "metadata.csv", index=False)
    with pytest.raises(SoupError, match="not the data that the site joined with"):
        midway.go("vienna", dataset=data)
    assert not midway.file("vienna", "round-001").exists()

    write_digits(data, samples=12, names=LABELS, patients=4, skip=600)
    pd.concat([table, pd.read_csv(data / "metadata.csv")]).to_csv(data / "metadata.csv", index=False)
    midway.go("vienna", dataset=data)
    assert "12 samples are new" in caplog.text
    assert midway.file("vienna", "round-001").read_bytes() == done.file("vienna", "round-001").read_bytes()


def test_a_lost_output_cannot_send_other_sums(midway):
    sent = midway.file("graz", "survey").read_bytes()
    shutil.rmtree(midway.root / "graz")
    with pytest.raises(SoupError, match="keeps one --output"):
        midway.go("graz", dataset=midway.data / "vienna")
    assert midway.file("graz", "survey").read_bytes() == sent


def test_one_output_serves_one_site(midway, command):
    outcome = command(*midway.arguments("graz", "--site", "vienna", "--no-wait"))
    assert outcome.code == 1
    assert "folder of the site graz" in outcome.err


@pytest.mark.parametrize(
    ("changes", "site", "words"),
    [
        ({}, "Viena", "Did you mean 'vienna'"),
        ({"labels": ["nevus", *LABELS[1:]]}, "graz", "class 'naevus', which the plan lacks. Did you mean 'nevus'"),
        ({"labels": ["a", "a"]}, "graz", "listed twice"),
        ({"round": 3}, "graz", "did you mean 'rounds'"),
        ({"sites": {"graz": {"at": "x", "form": 2}}}, "graz", "did you mean 'from'"),
        ({"sites": {"graz": {"at": "x", "from": 2}}}, "graz", "no site takes part in round 1"),
        ({"sites": {"graz": {"at": "x", "from": 2, "until": 1}}}, "graz", "'until' is before 'from'"),
        ({"sites": {"graz": "x", "wien": "./x/"}}, "graz", "write to the same place"),
        ({"sites": {"graz": "."}}, "graz", "--output must stay at this site"),
        ({"sites": {"graz": "hf-hub:a/b@c"}}, "graz", "main branch"),
        ({"train": {"effort": "high"}}, "graz", "train.effort is always normal"),
    ],
)
def test_a_bad_plan_is_named(team, changes, site, words):
    with pytest.raises(SoupError, match=words):
        team.agree(**changes).go(site)
    assert not (team.root / "exchange").exists()


def test_a_plan_as_people_type_it(team):
    text = "model: test_resnet\r\nlabels: [naevus, a|b, cyst, polyp, NO, 010]\r\n"
    text += "sites:\r\n  graz: exchange/graz # ours\r\n"
    team.plan.write_bytes(
        (text + "  NO: elsewhere\r\ntrain: {image_size: 32, lr: 1e-3, pretrained: no}\r\n").encode("utf-16")
    )
    assert team.go("graz").waiting_for == ("NO",)
    agreed = json.loads(team.file("graz", "survey").read_text())["agreed"]
    assert agreed["labels"][-2:] == ["NO", "010"]
    assert agreed["train"] == {"image_size": 32, "lr": 0.001, "pretrained": False}


@pytest.mark.parametrize("text", ["3", "0.5", "yes", "full"])
def test_every_value_that_a_plans_train_takes_is_of_its_keywords_type(text):
    """Studies have the same keys."""
    training, taken = type(Plan.model_fields["train"].default), {}
    for keyword in keywords_of(TrainOptions):
        with suppress(ValidationError):
            taken[keyword.name] = keyword, getattr(training.model_validate({keyword.name: text}), keyword.name)
    assert ("depth" in taken) == (text in ("3", "full"))
    for keyword, value in taken.values():
        assert keyword.checked(value) in (value, (value,)), keyword.name
