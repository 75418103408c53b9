"""Tensors that are computed once and reused. A CUDA graph cannot capture an upload, and need not repeat a cast."""

from collections.abc import Callable, Hashable
from functools import cache

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_derived_weights = WeakIdKeyDictionary()


@cache
def get_constant(values: tuple | float, device: torch.device) -> Tensor:
    """Return `values` as a shared float32 tensor on `device`. Entries are never evicted: pass no per-frame values."""
    with torch.inference_mode(False):  # autograd cannot save an inference tensor
        return torch.tensor(values, dtype=torch.float32, device=device)


def to_scalar(value: Tensor | float, device: torch.device) -> Tensor:
    """Return `value` as a 0-dimensional float32 tensor on `device`, without a host-to-device copy."""
    return value if isinstance(value, Tensor) else torch.full((), value, dtype=torch.float32, device=device)


def derive_weight(weight: Tensor, transform: Callable[..., Tensor], *arguments: Hashable) -> Tensor:
    """Return `transform(weight, *arguments)`, cached until `weight` is modified or moved.

    `transform` must return a new tensor: a view would keep `weight` alive. A trainable `weight` is never cached, nor
    is an inference tensor, which has no version counter.
    """
    if weight.requires_grad or weight.is_inference():
        return transform(weight, *arguments)
    version = weight._version, weight.data_ptr()
    cached_version, results = _derived_weights.get(weight, (None, {}))
    if cached_version != version:
        results = {}
        _derived_weights[weight] = version, results
    key = transform, arguments
    if key not in results:
        with torch.inference_mode(False):
            results[key] = transform(weight, *arguments)
    return results[key]
