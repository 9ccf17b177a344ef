"""DenseNet in three dimensions. Importing this registers `densenet121_3d` and `densenet_tiny_3d` with timm.

After that, `timm.create_model("hf-hub:owner/repo", pretrained=True)` loads a soup of 3D models. Their tensors have the
names of timm's 2D DenseNet.
"""

import dataclasses
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from timm.models import build_model_with_cfg, generate_default_cfgs, register_model, resolve_pretrained_cfg
from torch import nn
from torch.nn import functional

_BOTTLENECK = 4  # a layer's inner width, in growth rates


class WideConv3d(nn.Conv3d):
    """With a kernel of 7 on a scan of 5 to 7 slices, a CPU's own padding corrupts the gradient, even in float32."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not torch.is_grad_enabled() or x.device.type != "cpu" or x.shape[2] >= 2 * self.kernel_size[0]:
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            padded = functional.pad(x.float(), [self.kernel_size[0] // 2] * 6)
            return functional.conv3d(padded, self.weight, self.bias, self.stride)


class DenseLayer(nn.Module):
    def __init__(self, channels: int, growth_rate: int) -> None:
        super().__init__()
        inner = _BOTTLENECK * growth_rate
        self.norm1 = nn.BatchNorm3d(channels)
        self.conv1 = nn.Conv3d(channels, inner, 1, bias=False)
        self.norm2 = nn.BatchNorm3d(inner)
        self.conv2 = nn.Conv3d(inner, growth_rate, 3, padding=1, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """(B, C, X, Y, Z) to (B, C + growth rate, X, Y, Z)."""
        inner = self.conv1(self.norm1(x).relu_())
        return torch.cat([x, self.conv2(self.norm2(inner).relu_())], dim=1)


class DenseNet3d(nn.Module):
    """With `small_stem` the stem halves each side instead of quartering it, for volumes of a few dozen voxels."""

    def __init__(
        self,
        growth_rate: int = 32,
        block_config: Sequence[int] = (6, 12, 24, 16),
        small_stem: bool = False,
        num_classes: int = 2,
        in_chans: int = 1,
        global_pool: str = "avg",
        drop_rate: float = 0.0,
    ) -> None:
        super().__init__()
        self.in_chans = in_chans
        self.drop_rate = drop_rate
        self.feature_info: list[dict[str, Any]] = []
        channels, kernel = 2 * growth_rate, 3 if small_stem else 7
        self.features = _named(
            conv0=(nn.Conv3d if small_stem else WideConv3d)(
                in_chans, channels, kernel, stride=2, padding=kernel // 2, bias=False
            ),
            norm0=nn.BatchNorm3d(channels),
            relu0=nn.ReLU(inplace=True),
            pool0=nn.Identity() if small_stem else nn.MaxPool3d(3, stride=2, padding=1),
        )
        for stage, depth in enumerate(block_config, start=1):
            layers = {f"denselayer{i + 1}": DenseLayer(channels + i * growth_rate, growth_rate) for i in range(depth)}
            self.features.add_module(f"denseblock{stage}", _named(**layers))
            channels += depth * growth_rate
            reduction = 2 ** (stage + (not small_stem))
            self.feature_info.append(
                {"module": f"features.denseblock{stage}", "num_chs": channels, "reduction": reduction}
            )
            if stage < len(block_config):
                self.features.add_module(f"transition{stage}", _transition(channels))
                channels //= 2
        self.features.add_module("norm5", nn.BatchNorm3d(channels))
        self.features.add_module("relu5", nn.ReLU(inplace=True))
        self.num_features = self.head_hidden_size = channels
        self.feature_info[-1]["module"] = "features.relu5"
        for module in self.features.modules():
            if isinstance(module, nn.Conv3d):
                nn.init.kaiming_normal_(module.weight)
        self.reset_classifier(num_classes, global_pool)

    def get_classifier(self) -> nn.Module:
        return self.classifier

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        if global_pool not in (None, "avg"):
            raise ValueError(f"The 3D DenseNet pools by 'avg', not {global_pool!r}.")
        self.num_classes = num_classes
        head = nn.Linear(self.num_features, num_classes) if num_classes else nn.Identity()
        self.classifier: nn.Module = head.to(next(self.features.parameters()))

    def forward_features(self, x: torch.Tensor) -> torch.Tensor:
        return self.features(x)

    def forward_head(self, x: torch.Tensor, pre_logits: bool = False) -> torch.Tensor:
        pooled = functional.dropout(x.mean(dim=(2, 3, 4)), self.drop_rate, self.training)
        return pooled if pre_logits else self.classifier(pooled)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.forward_head(self.forward_features(x))


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def _transition(channels: int) -> nn.Sequential:
    return _named(
        norm=nn.BatchNorm3d(channels),
        relu=nn.ReLU(inplace=True),
        conv=nn.Conv3d(channels, channels // 2, 1, bias=False),
        pool=nn.AvgPool3d(2),
    )


def _create(variant: str, pretrained: bool, **kwargs: Any) -> DenseNet3d:
    # timm's builder insists on (C, H, W) but reads only C, so it gets one slice and the model keeps the true size.
    config = resolve_pretrained_cfg(
        variant, kwargs.pop("pretrained_cfg", None), kwargs.pop("pretrained_cfg_overlay", None)
    )
    one_slice = dataclasses.replace(config, input_size=config.input_size[:3])
    model: Any = build_model_with_cfg(DenseNet3d, variant, pretrained, dataclasses.asdict(one_slice), **kwargs)
    model.pretrained_cfg["input_size"] = tuple(config.input_size)
    return model


_COMMON = {
    "num_classes": 2,
    "mean": (0.0,),
    "std": (1.0,),
    "crop_pct": 1.0,
    "first_conv": "features.conv0",
    "classifier": "classifier",
}

# timm looks for this name in the module of a registered function.
default_cfgs = generate_default_cfgs(
    {
        "densenet121_3d.untrained": _COMMON | {"input_size": (1, 121, 145, 121)},
        "densenet_tiny_3d.untrained": _COMMON | {"input_size": (1, 24, 24, 24)},
    }
)


@register_model
def densenet121_3d(pretrained: bool = False, **kwargs: Any) -> DenseNet3d:
    """DenseNet-121 with every convolution, norm and pool made 3D."""
    return _create("densenet121_3d", pretrained, **kwargs)


@register_model
def densenet_tiny_3d(pretrained: bool = False, **kwargs: Any) -> DenseNet3d:
    """Two blocks of two layers, for trying a pipeline on a CPU."""
    defaults = {"growth_rate": 8, "block_config": (2, 2), "small_stem": True}
    return _create("densenet_tiny_3d", pretrained, **(defaults | kwargs))
