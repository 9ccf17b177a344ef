"""A simulated CUDA device. Its tensors compute on the CPU, but say `cuda` and refuse to mix with the CPU's."""

from collections import Counter
from contextlib import contextmanager, nullcontext

import pytest
import torch
from accelerate import PartialState
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

CUDA, Tensor = torch.device("cuda", 0), torch.Tensor
_PLACE = {Tensor.device.__get__: CUDA, Tensor.is_cuda.__get__: True, Tensor.is_cpu.__get__: False}
_HOST_ONLY = (Tensor.numpy, Tensor.__array__)
_ACROSS = (Tensor.copy_, Tensor.view_as, Tensor.expand_as)  # their other argument may be anywhere
_INDEXING = (Tensor.__getitem__, Tensor.__setitem__)  # indices may be on the CPU


class OnCuda(Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function in _PLACE:
            return _PLACE[function]
        if function is torch._has_compatible_shallow_copy_type:  # or `Module.to` would keep a parameter's class
            return type(args[0]) is type(args[1])
        if function in _HOST_ONLY:
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        with torch._C.DisableTorchFunctionSubclass():
            tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
            placed = tensors[:1] if function in _INDEXING else () if function in _ACROSS else tensors
            if any(not isinstance(each, cls) and each.ndim for each in placed):
                raise RuntimeError(f"Expected all tensors to be on the same device, in {function.__name__}")
            result = function(*args, **kwargs or {})
            if function in _ACROSS and not isinstance(args[0], cls):
                return result
            return tree_map_only(Tensor, lambda each: each if isinstance(each, cls) else each.as_subclass(cls), result)

    def __reduce_ex__(self, protocol):
        return self.detach().as_subclass(Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy


class _Transfers(TorchFunctionMode):
    """Takes over every call that names a device."""

    def __init__(self):
        super().__init__()
        self.uploads = Counter()  # by type and number of axes

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function in (Tensor.to, Tensor.cpu, Tensor.cuda, Tensor.type_as):
            return self._moved(function, args[0], args[1:], kwargs)
        if function is not torch._C._nn._parse_to and torch.device(kwargs.get("device") or "cpu").type == "cuda":
            return function(*args, **kwargs | {"device": "cpu"}).as_subclass(OnCuda)
        return function(*args, **kwargs)

    def _moved(self, function, tensor, args, kwargs):
        if function in (Tensor.cpu, Tensor.cuda):
            args, kwargs = (function.__name__,), {}
        elif args and isinstance(args[0], Tensor):
            args = args[0].device, args[0].dtype
        copy = kwargs.pop("copy", False)
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        was, kind = isinstance(tensor, OnCuda), (device or tensor.device).type
        with torch._C.DisableTorchFunctionSubclass():
            crosses = was != (kind == "cuda")
            if crosses and not was:
                self.uploads[tensor.dtype, tensor.ndim] += 1
            moved = tensor.to("meta" if kind == "meta" else "cpu", dtype, copy=copy or crosses, memory_format=layout)
            return moved if moved is tensor else moved.as_subclass(OnCuda if kind == "cuda" else Tensor)


@contextmanager
def simulated_cuda():
    """Accelerate finds it, once its state is reset. Yields a count of what is sent to it."""
    with pytest.MonkeyPatch.context() as patch, _Transfers() as transfers:
        patch.setattr(PartialState, "default_device", CUDA)
        patch.setattr(Tensor, "pin_memory", lambda tensor: tensor)
        patch.setattr(torch.cuda, "device", lambda device: nullcontext())
        patch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: False)
        patch.setattr(torch.cuda, "get_rng_state", lambda device: None)
        patch.setattr(torch.cuda, "set_rng_state", lambda state, device: None)
        yield transfers.uploads
