"""VGG has convolutions with biases and a hidden layer in its head, unlike the other models."""

import torch
from safetensors.torch import load_file

import soup_hub
from tests.digits import quick_train, write_digits
from tests.studies.checks import load


def test_vgg_trains_and_brews_from_a_random_start(tmp_path):
    data = write_digits(tmp_path / "digits", samples=10, names=("a", "b"))
    # A narrower hidden layer leaves every tensor in place, and 11 of the 133 million parameters.
    options = {"model_args": {"mlp_ratio": 1 / 64}, "warmup_epochs": 0, "cycles": 2, "batch_size": 4, "lr": 1e-4}
    run = quick_train(data, tmp_path / "run", "vgg11_bn", pretrained=False, **options)
    soup = soup_hub.brew(run, data, tmp_path / "soup", method="uniform", batchnorm="average")
    first, second = (load_file(run.folder / name / "model.safetensors") for name in ("cycle-001", "cycle-002"))
    brewed = load(soup.folder).state_dict()
    for key in ("features.0.weight", "features.1.running_var", "pre_logits.fc1.weight", "head.fc.weight"):
        assert not first[key].equal(second[key])
        torch.testing.assert_close(brewed[key], (first[key] + second[key]) / 2, rtol=1e-6, atol=1e-9)
