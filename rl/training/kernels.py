"""Faster ways to compute the same thing. Nearly all of a small model's time on a CPU goes into linear layers."""

import ctypes
import platform
from functools import partial
from typing import Any

import psutil
import torch
from torch import Tensor
from torch.nn.functional import linear

PACKED_ROWS = 32  # The batch size that weights are laid out for. Others work too.


def speed_up(network: Any) -> None:
    frozen: list[Any] = [
        layer for layer in network.modules() if type(layer) is torch.nn.Linear and _suits_onednn(layer.weight)
    ]
    # Sampling multiplies a few rows at a time, where laying the weights out anew for each product is most of the cost.
    pack = 4 * sum(layer.weight.nbytes for layer in frozen) < psutil.virtual_memory().total
    for layer in frozen:
        packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, PACKED_ROWS) if pack else layer.weight
        layer.forward = partial(_frozen_forward, layer, packed)
    for module in network.modules():
        if _is_plain_lora(module):
            adapter = (module.lora_A["default"], module.lora_B["default"], module.scaling["default"])
            module.forward = partial(_lora_forward, module, module.base_layer, *adapter)


def chosen_logprobs(head: Any, hidden: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each label's log-probability under a frozen head, and the entropy, without ever holding many rows of logits.

    A row's slope with respect to its hidden state is worked out while its logits are at hand, so the backward pass
    does not compute them again.
    """
    rows = max(1, (2**27 if hidden.is_cuda else 6 * 2**20) // head.out_features)
    back = _product if _suits_onednn(head.weight) else linear
    chosen, entropies, slopes = hidden.new_empty(len(hidden)), hidden.new_empty(len(hidden)), torch.empty_like(hidden)
    with torch.no_grad():
        for part in (slice(start, start + rows) for start in range(0, len(hidden), rows)):
            logits, wanted = head(hidden[part].to(head.weight.dtype)).float(), labels[part, None]
            chances = logits.softmax(-1)
            normaliser = logits.amax(-1) - chances.amax(-1).log()
            chosen[part] = logits.gather(1, wanted)[:, 0] - normaliser
            entropies[part] = normaliser - logits.mul_(chances).sum(-1)
            chances.scatter_add_(1, wanted, torch.full_like(wanted, -1, dtype=chances.dtype))
            slopes[part] = -back(chances.to(head.weight.dtype), head.weight.T)
            del logits, chances  # So that the next part's take their place.
    return chosen + ((hidden - hidden.detach()) * slopes).sum(-1), entropies


def keep_freed_memory() -> None:
    """glibc hands each large tensor's pages back to the kernel, and faulting them in again is a fifth of an update."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, (1 << 31) - 1)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def _suits_onednn(weight: Tensor) -> bool:
    """PyTorch's default is MKL, which leaves half of an AMD processor's width unused."""
    if not (weight.is_cpu and platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()):
        return False
    return not weight.requires_grad and (weight.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x.to(weight.dtype), weight, bias, "none", [], "")


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: Any, packed: Tensor) -> Tensor:
        context.weight = layer.weight
        return _product(x, packed, layer.bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _product(gradient, context.weight.T), None, None


def _frozen_forward(layer: Any, packed: Tensor, x: Tensor) -> Tensor:
    return _Frozen.apply(x, layer, packed) if x.requires_grad else _product(x, packed, layer.bias)


def _is_plain_lora(module: Any) -> bool:
    return (
        type(getattr(module, "base_layer", None)) is torch.nn.Linear
        and "default" in getattr(module, "lora_A", {})
        and not module.lora_variant
        and module.lora_B["default"].bias is None
    )


def _lora_forward(module: Any, base: Any, down: Any, up: Any, scale: float, x: Tensor) -> Tensor:
    """PEFT's sum in one fused call. The adapter is never merged, so bf16 cannot round a small update away."""
    y = base.forward(x)
    if module.disable_adapters:
        return y
    low = linear(x.flatten(0, -2).to(y.dtype), down.weight.to(y.dtype))
    return torch.addmm(y.flatten(0, -2), low, up.weight.to(y.dtype).T, alpha=scale).view_as(y)
