import pytest

from soup_hub.training import recipes
from tests.digits import quick_train, write_digits


@pytest.mark.parametrize(
    ("model", "small_data", "rate"), [("test_resnet", 49, 3e-3), ("test_resnet", 48, 1e-3), ("test_vit", 49, 2e-4)]
)
def test_the_default_rate_follows_the_norm_layers_and_the_training_split(
    tmp_path, monkeypatch, model, small_data, rate
):
    monkeypatch.setattr(recipes, "SMALL_DATA", small_data)
    data = write_digits(tmp_path / "data", samples=60, names="ab")
    run = quick_train(data, tmp_path / "run", model, pretrained=False, lr=None, warmup_epochs=0, cycles=1)
    assert (run.record.data.sizes["train"], run.record.settings.lr) == (48, (rate,))
