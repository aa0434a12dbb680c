"""Faster ways to compute the same thing. Nearly all of a model's time on a CPU goes into linear layers."""

import ctypes
import platform
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

PACKED_ROWS = 32  # The batch size that weights are laid out for. Others work too.
TWO_COPIES_BYTES = 2 << 30  # A smaller model also keeps its weights as they were, which makes an update quicker.
WIDENED_WEIGHTS = 1 << 20  # For each thread.
BFLOAT16_INSTRUCTIONS = ("avx512_bf16", "amx_bf16", "avx_ne_convert")
Product = Callable[..., Tensor]  # Like `linear`.


def speed_up(network: Any, calls_its_layers: bool = False) -> None:
    """`calls_its_layers` says that the architecture never reads a linear layer's weights except by calling it."""
    linears = [
        layer for layer in network.modules() if type(layer) is torch.nn.Linear and not layer.weight.requires_grad
    ]
    frozen: list[Any] = [layer for layer in linears if _product_for(layer.weight) is not linear]
    is_large = sum(layer.weight.nbytes for layer in frozen) > TWO_COPIES_BYTES
    can_let_go = calls_its_layers and all(
        _is_plain_lora(each) for each in network.modules() if hasattr(each, "base_layer")
    )
    for layer in frozen:
        product, weight = _product_for(layer.weight), layer.weight
        # Sampling multiplies a few rows at a time, where laying the weights out anew each time is most of the cost.
        if product is _onednn_product and (can_let_go or not is_large):
            weight = torch.ops.mkldnn._reorder_linear_weight(weight, PACKED_ROWS)
            if is_large and layer is not network.get_output_embeddings():  # The head is often the embedding too.
                layer.weight.data = layer.weight.new_empty(0)
        layer.forward = partial(_frozen_forward, layer, product, weight)
    for module in network.modules():
        if _is_plain_lora(module):
            adapter = (module.lora_A["default"], module.lora_B["default"], module.scaling["default"])
            module.forward = partial(_lora_forward, module, module.base_layer, *adapter)


def chosen_logprobs(head: Any, hidden: Tensor, labels: Tensor, cap: float | None = None) -> tuple[Tensor, Tensor]:
    """Each label's log-probability under a frozen head, and the entropy, without ever holding many rows of logits.

    A row's slope with respect to its hidden state is worked out while its logits are at hand, so the backward pass
    does not compute them again. Gemma bounds its logits softly, to within `cap`.
    """
    rows = max(1, (2**27 if hidden.is_cuda else 6 * 2**20) // head.out_features)
    back = _product_for(head.weight)
    chosen, entropies, slopes = hidden.new_empty(len(hidden)), hidden.new_empty(len(hidden)), torch.empty_like(hidden)
    with torch.no_grad():
        for part in (slice(start, start + rows) for start in range(0, len(hidden), rows)):
            logits, wanted = head(hidden[part].to(head.weight.dtype)).float(), labels[part, None]
            if cap:
                steepness = 1 - logits.div_(cap).tanh_().square()
                logits.mul_(cap)
            chances = logits.softmax(-1)
            normaliser = logits.amax(-1) - chances.amax(-1).log()
            chosen[part] = logits.gather(1, wanted)[:, 0] - normaliser
            entropies[part] = normaliser - logits.mul_(chances).sum(-1)
            chances.scatter_add_(1, wanted, torch.full_like(wanted, -1, dtype=chances.dtype))
            chances = chances.mul_(steepness) if cap else chances
            slopes[part] = -back(chances.to(head.weight.dtype), head.weight.T)
            del logits, chances  # So that the next part's take their place.
    return chosen + ((hidden - hidden.detach()) * slopes).sum(-1), entropies


def keep_freed_memory() -> None:
    """glibc hands each large tensor's pages back to the kernel, and faulting them in again is a fifth of an update."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, (1 << 31) - 1)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def is_emulated(tensor: Tensor) -> bool:
    """Whether this processor lacks instructions for the tensor's type. Its products are then five times slower."""
    return tensor.is_cpu and tensor.dtype == torch.bfloat16 and not _cpu_has_bfloat16()


@cache
def _cpu_has_bfloat16() -> bool:
    """oneDNN also accepts bfloat16 on an older processor with AVX-512, but it emulates it there, and slowly."""
    if not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return False
    return not _has_onednn() or any(torch.cpu.get_capabilities().get(name) for name in BFLOAT16_INSTRUCTIONS)


@cache
def _has_onednn() -> bool:
    return platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()


def _product_for(weight: Tensor) -> Product:
    """PyTorch's default is MKL, which leaves half of an AMD processor's width unused. oneDNN does not."""
    if is_emulated(weight):
        return _widened_product
    return _onednn_product if weight.is_cpu and weight.dtype != torch.float16 and _has_onednn() else linear


def _onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x.to(weight.dtype), weight, bias, "none", [], "")


def _widened_product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Multiply in float32, widening only as many weights at a time as stay in the processor's cache."""
    rows = x.float().flatten(0, -2)
    parts = weight.split(max(WIDENED_WEIGHTS * torch.get_num_threads() // weight.shape[1], 64))
    if _has_onednn():  # With the two sides swapped, it is the few rows that oneDNN lays out, and only once.
        packed = torch.ops.mkldnn._reorder_linear_weight(rows, len(parts[0]))
        y = torch.cat([_onednn_product(part, packed) for part in parts]).T
    else:
        y = torch.cat([linear(rows, part.float()) for part in parts], 1)
    y = y if bias is None else y + bias
    return y.to(weight.dtype, memory_format=torch.contiguous_format).unflatten(0, x.shape[:-1])


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: Any, product: Product, weight: Tensor) -> Tensor:
        context.weight, context.product = layer.weight if layer.weight.numel() else weight, product
        return product(x, weight, layer.bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        weight = context.weight.to_dense() if context.weight.is_mkldnn else context.weight
        return context.product(gradient, weight.T), None, None, None


def _frozen_forward(layer: Any, product: Product, weight: Tensor, x: Tensor) -> Tensor:
    return _Frozen.apply(x, layer, product, weight) if x.requires_grad else product(x, weight, layer.bias)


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
