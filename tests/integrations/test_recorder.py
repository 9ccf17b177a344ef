import json
import pickle

import datasets
import numpy as np
import pandas as pd
import peft
import pytest
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import soup_hub
from soup_hub import SoupError
from tests.digits import quick_train
from tests.integrations.loops import NAMES, NORMALISE, TRANSFORM, new_model, one_epoch, plain_loop


def files(folder):
    return sorted(folder.rglob("*.png"))


def frame(folder):
    return pd.DataFrame({"path": map(str, files(folder)), "label": [each.parent.name for each in files(folder)]})


def as_dataset(folder):
    table = {"image": [*map(str, files(folder))], "label": [NAMES.index(each.parent.name) for each in files(folder)]}
    kinds = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=NAMES)})
    return datasets.Dataset.from_dict(table, kinds)


FORMS = {
    "folder": str,
    "files": files,
    "DataFrame": frame,
    "torchvision": ImageFolder,
    "Subset": lambda folder: Subset(ImageFolder(folder), range(len(files(folder)))[::-1]),
    "datasets": as_dataset,
}


def record(output, folders, model=None, form=str, epochs=2, **keywords):
    model = model or new_model()
    samples = {"train": form(folders / "train"), "validation": form(folders / "val")}
    recorder = soup_hub.Recorder(output, model, **{"labels": NAMES, "transform": TRANSFORM} | samples | keywords)
    loader, optimizer = (
        DataLoader(ImageFolder(folders / "train", TRANSFORM), 20, True),
        torch.optim.AdamW(model.parameters()),
    )
    for _ in range(epochs):
        one_epoch(model, optimizer, loader)
        recorder.snapshot()
    return recorder


def index(run):
    return json.loads((run / "run.json").read_text())


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_the_samples_gives_a_clean_soup_without_a_pass(form, folders, passes, tmp_path):
    recorder = record(tmp_path / "run", folders, form=FORMS[form])
    assert index(recorder.folder)["snapshots"][-1]["score"] is not None
    passes.clear()
    soup = soup_hub.brew(recorder, folders, tmp_path / "soup", top=1, batchnorm="average")
    assert (soup.record.evaluation.status, passes) == ("clean", [8, 24])


def test_files_without_labels_in_data_without_splits(ward, passes, tmp_path):
    """The loop's split is kept, and the rest is for test, but for samples of a patient who was seen."""
    table = pd.read_csv(ward / "metadata.csv")
    paths = [ward / name for name in table.file_name]
    recorder = soup_hub.Recorder(
        tmp_path / "run", new_model(), labels=NAMES, transform=TRANSFORM, train=paths[:241], validation=paths[243:300]
    )
    recorder.snapshot()
    assert "no labels" in repr(soup_hub.sources.loading.open_model(recorder.folder).origin.record)
    passes.clear()
    found = soup_hub.brew(recorder, ward, tmp_path / "soup", batchnorm="average").record
    assert (found.evaluation.status, found.evaluation.samples, found.evaluation.groups) == ("clean", 60, 20)
    assert (found.validation_samples, passes) == (57, [8, 60])


@pytest.mark.parametrize(
    "transform",
    [
        transforms.Compose([transforms.Resize((32, 48)), transforms.ToTensor()]),
        transforms.Compose([transforms.Resize((40, 40), Image.BICUBIC), transforms.CenterCrop(32), *NORMALISE]),
        v2.Compose(
            [
                v2.ToImage(),
                v2.Resize(37),
                v2.CenterCrop(32),
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize([0.5], [0.2]),
            ]
        ),
        *(
            timm.data.create_transform(32, crop_pct=0.9, crop_mode=mode, interpolation="bicubic")
            for mode in ("center", "squash", "border")
        ),
    ],
)
def test_plain_timm_gives_the_users_logits_on_a_wide_image(transform, folders, tmp_path):
    model = new_model()
    folder = record(tmp_path / "run", folders, model, transform=transform, epochs=1).folder / "cycle-001"
    plain = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    image = Image.open(files(folders)[0]).convert("RGB").resize((90, 50))
    ours = timm.data.create_transform(**timm.data.resolve_model_data_config(plain))(image)
    torch.testing.assert_close(ours, transform(image), atol=0.025, rtol=0)
    torch.testing.assert_close(plain(ours[None]), model.eval()(transform(image)[None]), atol=0.02, rtol=0)


def own_transform(image):
    return (transforms.functional.to_tensor(image.resize((32, 32), Image.BILINEAR)) - 0.2) / 0.7


def test_keywords_state_any_other_transform_and_are_checked(folders, tmp_path):
    with pytest.raises(SoupError, match="state what yours does: mean=, std="):
        record(tmp_path / "run", folders, transform=own_transform)
    with pytest.raises(SoupError, match=r"(?s)does not reproduce.*the model: .*plain timm: .*inputs differ by"):
        record(tmp_path / "run", folders, transform=own_transform, mean=0.5, std=0.7, interpolation="bilinear")
    assert not (tmp_path / "run").exists()
    record(tmp_path / "run", folders, transform=own_transform, mean=0.2, std=0.7, interpolation="bilinear", epochs=0)


class Tempered(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = new_model()

    def forward(self, images):
        return self.net(images) / 2


def test_a_model_that_computes_more_is_stopped(folders, tmp_path):
    with pytest.raises(SoupError, match="the model computes more than timm's test_resnet"):
        record(tmp_path / "run", folders, Tempered())
    with pytest.raises(SoupError, match="model_args"):
        record(tmp_path / "run", folders, new_model(act_layer="gelu"))
    record(tmp_path / "run", folders, new_model(act_layer="gelu"), model_args={"act_layer": "gelu"}, epochs=1)


def test_labels_in_another_order_than_the_data_sets_are_stopped(folders, tmp_path):
    with pytest.raises(SoupError, match="under another's name"):
        record(tmp_path / "run", folders, form=ImageFolder, labels=NAMES[::-1])


def test_the_training_is_the_same_with_and_without_it(ward, tmp_path):
    data = soup_hub.split(ward)
    recorded, alone = plain_loop(tmp_path / "run", data, 2), plain_loop(None, data, 2)
    assert recorded.training and all(map(torch.equal, recorded.state_dict().values(), alone.state_dict().values()))


def test_weights_of_unknown_history_are_not_clean(folders, tmp_path, caplog):
    record(tmp_path / "first", folders, model := new_model())
    soup = soup_hub.brew(record(tmp_path / "second", folders, model, epochs=1), folders, tmp_path / "soup")
    assert soup.record.evaluation.status == "unverified" and "is not known" in caplog.text
    loaded = timm.create_model(f"local-dir:{tmp_path}/first/cycle-002", pretrained=True)
    soup = soup_hub.brew(record(tmp_path / "third", folders, loaded, epochs=1), folders, tmp_path / "soup")
    assert soup.record.evaluation.status == "clean"
    with pytest.raises(SoupError, match="weights are not those of"):
        record(tmp_path / "fourth", folders, model, start=tmp_path / "first")


def test_a_run_goes_on_only_from_its_own_snapshot(folders, tmp_path):
    record(run := tmp_path / "run", folders, model := new_model())
    before = index(run)
    with pytest.raises(SoupError, match="holds a run already"):
        record(run, folders)
    with pytest.raises(SoupError, match="only a Recorder"):
        quick_train(folders, run)
    assert index(run) == before
    record(run, folders, model, epochs=1)
    assert [each["name"] for each in index(run)["snapshots"]] == ["start", "cycle-001", "cycle-002", "cycle-003"]
    assert index(run)["history_complete"]
    model.fc.bias.data += 0.1  # as from a checkpoint in the middle of an epoch
    assert not index(record(run, folders, model, epochs=1).folder)["history_complete"]


def test_each_snapshot_is_pushed_and_nothing_private(folders, hub, tmp_path):
    record(tmp_path / "run", folders, form=files, push_to_hub="me/own")
    assert {*hub.repo("me/own").tags} == {"start", "cycle-001", "cycle-002"}
    for content in hub.repo("me/own").history[-1].files.values():
        assert b"scan-0" not in content and str(folders.parent).encode() not in content
    assert soup_hub.brew("me/own", folders, tmp_path / "soup").record.evaluation.status == "clean"


def test_a_peft_model_is_stored_merged(folders, tmp_path):
    model = peft.get_peft_model(new_model(), peft.LoraConfig(r=2, target_modules=["conv2"], modules_to_save=["fc"]))
    with pytest.raises(SoupError, match="holds the base model's weights"):
        record(tmp_path / "run", folders, model, push_to_hub="me/run")
    recorder, batch = record(tmp_path / "run", folders, model), torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(soup_hub.load(recorder)(batch), model.eval()(batch), atol=1e-4, rtol=1e-4)


def test_the_split_is_that_of_train(ward, tmp_path):
    data, table = soup_hub.split(ward), pd.read_csv(ward / "metadata.csv").set_index("file_name")
    patients = [set(table.patient[part.files]) for part in (data.train, data.validation, data.test)]
    assert sum(map(len, patients)) == len(set.union(*patients)) == 120
    assert [data.labels[each] for each in data.test.targets] == [*table.label[data.test.files]]
    loader = DataLoader(pickle.loads(pickle.dumps(data.test.with_transform(TRANSFORM))), 5, num_workers=1)
    assert next(iter(loader))[0].shape == (5, 3, 32, 32)
    plain_loop(tmp_path / "own", data, 0)
    assert (
        index(tmp_path / "own")["data"]
        == index(quick_train(ward, tmp_path / "run", cycles=1, warmup_epochs=0).folder)["data"]
    )


def test_the_scheduler_gives_the_papers_rates():
    optimizer = torch.optim.SGD([{"params": [torch.zeros(1)], "lr": lr} for lr in (1.0, 0.5)])
    scheduler, rates, ends = soup_hub.CyclicalLR(optimizer, 4, warmup_steps=2, min_lr=0.2), [], []
    for _ in range(10):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
        ends.append(scheduler.ends_cycle)
    assert rates == pytest.approx([0.5, 1, *[0.8, 0.6, 0.4, 0.2] * 2])
    assert [step for step, end in enumerate(ends) if end] == [5, 9]
    assert optimizer.param_groups[1]["lr"] == pytest.approx(0.425)


def test_a_head_that_was_trained_before_is_not_clean(folders, tmp_path):
    model = new_model()
    one_epoch(model, torch.optim.AdamW(model.fc.parameters()), DataLoader(ImageFolder(folders / "test", TRANSFORM), 8))
    assert soup_hub.evaluate(record(tmp_path / "run", folders, model, epochs=1), folders).status == "unverified"


def test_a_test_split_that_was_validated_on_is_not_tested_on(ward, tmp_path):
    data = soup_hub.split(ward)
    plain_loop(tmp_path / "run", data, 1, validation=data.test)
    soup_hub.evaluate(f"{tmp_path}/run@best", ward, predictions=tmp_path / "rows.csv")
    assert set(pd.read_csv(tmp_path / "rows.csv").file) == set(data.validation.files)


def test_a_target_transform_reorders_the_labels(folders, tmp_path):
    def turned(folder):
        return ImageFolder(folder, target_transform=lambda label: (label + 1) % 3)

    with pytest.raises(SoupError, match="under another's name"):
        record(tmp_path / "run", folders, form=turned)
    recorder = record(tmp_path / "run", folders, form=turned, labels=None, epochs=1)
    assert soup_hub.load(recorder).pretrained_cfg["label_names"] == ["cat", "ant", "bee"]
    assert (
        index(recorder.folder)["data"]["digests"]
        == index(record(tmp_path / "b", folders, epochs=0).folder)["data"]["digests"]
    )


def test_deep_images_must_be_seen_to_get_our_shades(folders, tmp_path):
    for file in files(folders):
        (copy := tmp_path / "deep" / file.relative_to(folders)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.asarray(Image.open(file)).astype(np.uint16) * 16).save(copy)
    with pytest.raises(SoupError, match="inputs differ"):  # torchvision clips them at 255
        record(tmp_path / "run", tmp_path / "deep", form=ImageFolder)
    with pytest.raises(SoupError, match="more than 8 bits"):
        record(tmp_path / "run", tmp_path / "deep", form=files)
    plain_loop(tmp_path / "run", soup_hub.split(tmp_path / "deep"), 0)
