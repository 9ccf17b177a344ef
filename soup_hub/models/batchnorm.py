"""BatchNorm: refreshing and comparing its statistics, and folding it into convolutions for faster scoring."""

import copy
from collections import Counter
from collections.abc import Iterable

import torch
from timm.layers import BatchNormAct2d, Conv2dSame
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from soup_hub.models.averaging import State

# Exact types: a subclass may standardise its weights, which would undo the folded scale.
_CONVOLUTIONS = (nn.Conv2d, nn.Conv3d, Conv2dSame)
_NORMS = (nn.BatchNorm2d, nn.BatchNorm3d, BatchNormAct2d)


def has_batchnorm(keys: Iterable[str]) -> bool:
    return any(key.endswith("running_var") for key in keys)


def batchnorms(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if isinstance(module, _BatchNorm)]


@torch.no_grad()
def refreshed_statistics(model: nn.Module, batches: Iterable[torch.Tensor]) -> dict[str, torch.Tensor]:
    """The sample-weighted mean of the batches' statistics, with only the norm layers in training mode."""
    norms = {name: module for name, module in model.named_modules() if isinstance(module, _BatchNorm)}
    model.eval()
    for norm in norms.values():
        norm.training = True  # not train(), which would also switch on a dropout inside it
    seen = 0
    for batch in batches:
        seen += len(batch)
        for norm in norms.values():
            norm.momentum = len(batch) / seen
        model(batch)
    model.eval()
    state = model.state_dict()
    keys = [f"{name}.{buffer}" for name in norms for buffer in ("running_mean", "running_var")]
    return {key: state[key].to("cpu", copy=True) for key in keys if key in state}


class Folded:
    """An inference copy of a model in which each convolution has absorbed the BatchNorm that follows it."""

    def __init__(self, model: nn.Module, probe: torch.Tensor) -> None:
        """`model` is overwritten with test weights. Nothing is folded unless it gives the same output on `probe`."""
        model.eval()
        self._pairs = _adjacent_pairs(model, probe)
        self.model = copy.deepcopy(model) if self._pairs else model
        generator = torch.Generator().manual_seed(0)
        for convolution_name, norm_name, _ in self._pairs:
            convolution, norm = self.model.get_submodule(convolution_name), self.model.get_submodule(norm_name)
            convolution.bias = nn.Parameter(torch.zeros_like(norm.running_mean))  # type: ignore[arg-type]
            self.model.set_submodule(norm_name, norm.act if isinstance(norm, BatchNormAct2d) else nn.Identity())
            # A fresh norm is the identity or zero, and either would hide a wrong fold.
            for tensor in model.get_submodule(norm_name).state_dict().values():
                tensor.copy_(0.5 + 0.4 * torch.rand(tensor.shape, generator=generator))
        if self._pairs and not self._agrees(model, probe):
            self._pairs, self.model = [], model

    @torch.no_grad()
    def load(self, state: State) -> nn.Module:
        """Take the weights of the unfolded architecture."""
        targets = self.model.state_dict()
        for convolution, norm, eps in self._pairs:
            scale = state[f"{norm}.weight"] * torch.rsqrt(state[f"{norm}.running_var"] + eps)
            shift = state.get(f"{convolution}.bias", 0) - state[f"{norm}.running_mean"]
            targets.pop(f"{convolution}.bias").copy_(state[f"{norm}.bias"] + shift * scale)
            weight = targets.pop(f"{convolution}.weight").copy_(state[f"{convolution}.weight"])
            weight.mul_(scale.to(weight.device).view(-1, *[1] * (weight.ndim - 1)))
        for key, target in targets.items():
            target.copy_(state[key])
        return self.model

    @torch.no_grad()
    def _agrees(self, model: nn.Module, probe: torch.Tensor) -> bool:
        """False where a convolution's output also goes elsewhere, as into a residual branch."""
        try:
            got = self.load(model.state_dict())(probe)
        except KeyError:  # a norm's activation has weights of its own
            return False
        expected = model(probe)
        return bool((got - expected).abs().max() < 1e-4 * expected.abs().max())


@torch.no_grad()
def _adjacent_pairs(model: nn.Module, probe: torch.Tensor) -> list[tuple[str, str, float]]:
    """(convolution, norm, eps) wherever a norm is handed the very tensor that the last convolution returned."""
    names = {module: name for name, module in model.named_modules()}
    pairs: list[tuple[str, str, float]] = []
    calls: Counter[str] = Counter()
    last: tuple[str, torch.Tensor] | None = None

    def watch(module: nn.Module, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        nonlocal last
        calls[names[module]] += 1
        if not isinstance(module, _BatchNorm):
            last = names[module], output
        elif last and inputs[0] is last[1] and module.affine and module.track_running_stats:
            pairs.append((last[0], names[module], module.eps))
            last = None

    hooks = [module.register_forward_hook(watch) for module in names if type(module) in _CONVOLUTIONS + _NORMS]
    model(probe)
    for hook in hooks:
        hook.remove()
    return [pair for pair in pairs if calls[pair[0]] == calls[pair[1]] == 1]
