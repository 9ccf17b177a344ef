"""Heat maps, on models that have learned to find a planted mark."""

import shutil
from functools import cache

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import soup_hub
from soup_hub import SoupError
from soup_hub.models.weights import write_model
from soup_hub.store.config import ModelConfig, Preprocessing
from tests.brewing.probes import ruin

MODELS = {"test_resnet": {}, "test_vit": {"img_size": 64, "patch_size": 8, "depth": 2}}


def marked(random, size=(64, 64), place=None, side=(10, 10)):
    """Noise, with a green mark whose corner is at (x, y)."""
    pixels = random.uniform(60, 160, (size[1], size[0], 1)).repeat(3, axis=2)
    if place is not None:
        pixels[place[1] : place[1] + side[1], place[0] : place[0] + side[0]] += [-50, 60, -50]
    return pixels.astype(np.uint8)


@cache
def trained(architecture):
    torch.manual_seed(0)
    model, random = timm.create_model(architecture, num_classes=2, **MODELS[architecture]), np.random.default_rng(0)
    optimizer, labels = torch.optim.AdamW(model.parameters(), 1e-3), torch.arange(16) % 2
    for _ in range(100):
        images = np.stack([marked(random, place=random.integers(0, 54, 2) if label else None) for label in labels])
        torch.nn.functional.cross_entropy(
            model(torch.tensor(images).permute(0, 3, 1, 2) / 127.5 - 1), labels
        ).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.state_dict()


def saved(folder, architecture, state, mode="squash"):
    preprocessing = Preprocessing(input_size=(3, 64, 64), mean=(0.5,) * 3, std=(0.5,) * 3, crop_mode=mode)
    fields = {"model_args": MODELS[architecture], "num_classes": 2, "label_names": ("clear", "marked")}
    write_model(folder, ModelConfig(architecture=architecture, preprocessing=preprocessing, **fields), state)
    return folder


def heat_of(file):
    """The picture is grey, so red less blue is the heat."""
    pixels = np.asarray(Image.open(file)).astype(float)
    return (pixels[..., 0] - pixels[..., 2]).clip(min=0)


@pytest.mark.parametrize("architecture", MODELS)
@pytest.mark.parametrize(
    ("mode", "size", "place", "side"),
    [
        ("squash", (64, 64), (44, 8), (10, 10)),
        ("squash", (192, 64), (156, 42), (30, 10)),
        ("center", (192, 64), (70, 42), (10, 10)),
    ],
)
def test_the_map_lands_on_the_mark(architecture, mode, size, place, side, tmp_path):
    Image.fromarray(marked(np.random.default_rng(1), size, place, side)).save(image := tmp_path / "film.png")
    model = saved(tmp_path / "model", architecture, trained(architecture), mode)
    assert soup_hub.predict(model, image, explain=tmp_path / "maps").labels == ("marked",)
    heat = heat_of(tmp_path / "maps/film.png")
    assert heat.shape == size[::-1]
    peak = np.unravel_index(heat.argmax(), heat.shape)[::-1]
    assert (abs(np.subtract(peak, place) - np.divide(side, 2)) <= side).all()
    assert mode != "center" or not heat[:, :62].any()  # the model did not see that


@pytest.mark.parametrize("architecture", MODELS)
def test_the_map_changes_with_random_weights(architecture, tmp_path):
    random, maps = np.random.default_rng(1), []
    (tmp_path / "films").mkdir()
    for number in range(8):
        Image.fromarray(marked(random, place=random.integers(0, 54, 2))).save(tmp_path / f"films/{number}.png")
    torch.manual_seed(1)
    untrained = timm.create_model(architecture, num_classes=2, **MODELS[architecture]).state_dict()
    for name, state in (("trained", trained(architecture)), ("random", untrained)):
        soup_hub.predict(saved(tmp_path / name, architecture, state), tmp_path / "films", explain=tmp_path / "maps")
        maps.append(np.ravel([heat_of(tmp_path / f"maps/{number}.png") for number in range(8)]))
    assert np.corrcoef(maps)[0, 1] < 0.5


def test_each_image_gets_a_file_and_none_is_lost(tmp_path, command):
    model, images = saved(tmp_path / "model", "test_resnet", trained("test_resnet")), tmp_path / "images"
    for name in ("a/1.png", "a/1.jpg", "b/1.png"):
        (images / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(marked(np.random.default_rng(0))).save(images / name)
    (images / "broken.png").write_bytes(b"no image")
    before = (images / "a/1.png").read_bytes()
    assert command("predict", model, images, "--explain", tmp_path / "maps").code == 1
    assert sorted(each.name for each in (tmp_path / "maps").glob("*.png")) == ["a_1-2.png", "a_1.png", "b_1.png"]
    for files, folder, cause in (
        (images, images / "maps", "among the images"),
        (images / "a/1.png", images / "a", "holds something else"),
    ):
        with pytest.raises(SoupError, match=cause):
            soup_hub.predict(model, files, explain=folder)
    assert (images / "a/1.png").read_bytes() == before


def test_the_page_of_mistakes_shows_them(run_a, clinic, tmp_path):
    run = ruin(shutil.copytree(run_a, tmp_path / "run"), ["cycle-003"])
    evaluation = soup_hub.evaluate(run, clinic, mistakes=tmp_path / "page.html")
    wrong = round((1 - evaluation.model.accuracy) * evaluation.samples)
    assert (tmp_path / "page.html").read_text().count('alt="Heat map"') == wrong > 0
