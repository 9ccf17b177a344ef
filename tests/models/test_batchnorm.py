import pytest
import timm
import torch
from torch import nn

from soup_hub.models.batchnorm import Folded, refreshed_statistics


def trained_looking(model):
    generator = torch.Generator().manual_seed(1)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
                tensor.data.copy_(0.3 + torch.rand(tensor.shape, generator=generator))
    return model.eval()


class SharedOutput(nn.Module):
    """The convolution's output bypasses the norm too, so folding would change the result."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4)

    def forward(self, x):
        y = self.conv(x)
        return (self.norm(y) + y).mean((2, 3))


@pytest.mark.parametrize(
    ("make", "folds"),
    [
        (lambda: timm.create_model("test_resnet", num_classes=3), True),
        (lambda: timm.create_model("test_efficientnet", num_classes=3), True),
        (lambda: timm.create_model("densenet121", num_classes=3, block_config=(2, 2)), True),
        (lambda: timm.create_model("test_vit", num_classes=3, img_size=32), False),
        (SharedOutput, False),
    ],
)
def test_folding_keeps_the_outputs(make, folds):
    torch.manual_seed(0)
    model, inputs = trained_looking(make()), torch.randn(4, 3, 32, 32)
    folded = Folded(make(), inputs[:1])
    assert (folded.model.state_dict().keys() != model.state_dict().keys()) == folds
    with torch.no_grad():
        torch.testing.assert_close(folded.load(model.state_dict())(inputs), model(inputs), rtol=1e-4, atol=1e-4)


def test_a_refresh_weighs_batches_by_size_and_leaves_dropout_off():
    model = nn.Sequential(nn.Dropout(0.5), nn.BatchNorm1d(1))
    model[1].running_mean.fill_(100)
    statistics = refreshed_statistics(model, [torch.tensor([[0.0], [2.0]]), torch.tensor([[1.0], [1.0], [7.0], [7.0]])])
    # Means 1 and 4, and unbiased variances 2 and 12, weighed 2 to 4.
    assert {key: value.item() for key, value in statistics.items()} == pytest.approx(
        {"1.running_mean": 3, "1.running_var": 26 / 3}
    )
