"""The whole job: two people train and push, one brews and publishes, and a third has only timm."""

import json

import numpy as np
import pandas as pd
import pytest
from huggingface_hub import ModelCard

import soup_hub
from soup_hub.data.open_data import read_cohort
from soup_hub.data.splits.cutting import assign_splits
from soup_hub.options.data import SplitSpec
from tests.digits import quick_flags, quick_train, write_digits
from tests.training.runs import exit_code, python

NAMES = ("tumour", "stroma", "mucosa", "debris", "adipose")  # not in the order of the head's rows

READER = """
import json, sys
sys.modules["soup_hub"] = None  # importing it is now an error
import timm, torch, transformers
from PIL import Image

images = [Image.open(file).convert("RGB") for file in sys.argv[1:]]
soup = timm.create_model("hf-hub:me/soup", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(soup))
batch = torch.stack([transform(image) for image in images])
snapshot = timm.create_model("hf-hub:me/a@cycle-002", pretrained=True).eval()
pipeline = transformers.pipeline("image-classification", "me/soup", device="cpu")
with torch.no_grad():
    print(json.dumps({
        "timm": [soup.pretrained_cfg["label_names"][row] for row in soup(batch).argmax(1)],
        "pipeline": [ranked[0]["label"] for ranked in pipeline(images)],
        "snapshot": snapshot(batch).softmax(1).tolist(),
    }))
"""


def test_train_push_brew_publish_and_load_without_soup_hub(tmp_path, hub, capsys):
    data = write_digits(tmp_path / "data", samples=600, names=NAMES, patients=50)
    table = pd.read_csv(data / "metadata.csv")
    table.loc[::7, "label"] = NAMES[0]  # some wrong labels, since 100% would agree with any other 100%
    table.to_csv(data / "metadata.csv", index=False)
    trained = python(
        *("-m", "accelerate.commands.accelerate_cli", "launch", "--cpu", "--num_processes=1", "-m", "soup_hub"),
        *("train", "--dataset", data, "--output", tmp_path / "a", "--push-to-hub", "me/a", "--share-hashes"),
        *quick_flags(warmup_epochs=5),
    )
    assert trained.returncode == 0, trained.stderr
    assert list(hub.tags("me/a")) == ["start", "cycle-001", "cycle-002", "cycle-003"]
    quick_train(data, tmp_path / "b", "me/a@start", seed=1, warmup_epochs=None, cycles=2, push_to_hub="lab/b")
    quick_train(data, tmp_path / "c", "test_vit", pretrained=False, warmup_epochs=0, cycles=1, push_to_hub="me/c")

    brew = ["brew", "me/a", "lab/b", "me/c", "--dataset", data, "--output", tmp_path / "soup", "--top", "4"]
    assert exit_code([*brew, "--push-to-hub", "me/soup"]) == 0
    assert "Rejected me/c" in capsys.readouterr().out
    published = hub.files("me/soup")
    candidates = json.loads(published["soup.json"])["candidates"]
    assert {item["repo"] for item in candidates if item["position"] is not None} == {"me/a", "lab/b"}
    (stranger,) = (item for item in candidates if item["repo"] == "me/c")
    assert "test_vit" in stranger["rejection"]
    assert len(hub.commits("me/soup")) == 1
    assert hub.repo("me/soup").private
    card = ModelCard(published["README.md"].decode()).data
    assert set(card.base_model) == {"me/a", "lab/b"}
    (accuracy,) = (result.metric_value for result in card.eval_results if result.metric_type == "accuracy")

    names = assign_splits(read_cohort(data), SplitSpec()).split("test").names
    files = [data / name for name in names]
    read = python("-c", READER, *files, cwd=tmp_path, HF_HUB_CACHE=str(tmp_path / "reader"))
    assert read.returncode == 0, read.stderr
    answers = json.loads(read.stdout)
    right = table.set_index("file_name").loc[names, "label"] == answers["timm"]
    assert right.mean() == pytest.approx(accuracy, abs=1e-4)
    assert 0.6 < accuracy < 1
    assert answers["pipeline"] == answers["timm"]
    local = soup_hub.predict(tmp_path / "a" / "cycle-002", files).probabilities
    assert np.array(answers["snapshot"]) == pytest.approx(local, abs=1e-4)

    for repo in ("me/a", "lab/b", "me/soup"):
        pushed = b"".join(content for commit in hub.commits(repo) for content in commit.files.values())
        for secret in (str(tmp_path), "PATIENT-", "scan-0", hub.token("me")):
            assert secret.encode() not in pushed
    assert hub.strays == []
