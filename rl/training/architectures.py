"""What differs from one family of models to the next: how it is loaded, where its adapter goes, and its dimensions."""

import re
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from upslope.rl.training import checkpoints
from upslope.rl.training.chat import loading
from upslope.rl.training.memory_plan import Shape

NOT_ADAPTED = re.compile("per_layer|indexer")  # Gemma's extra embeddings, and a choice of keys that has no gradient.
MIXES_POSITIONS = re.compile("Attention|DeltaNet")  # In the names of such modules' classes.


def loader_for(config: Any, adapter: Path | None = None) -> Any:
    """A model with a vision tower is loaded whole, so that its adapter's layers have the names that vLLM expects."""
    if not getattr(config, "vision_config", None) or type(config) not in AutoModelForImageTextToText._model_mapping:
        return AutoModelForCausalLM
    if adapter and (adapter / checkpoints.WEIGHTS).exists():  # It may have been trained on the language model alone.
        with safe_open(adapter / checkpoints.WEIGHTS, "pt") as weights:
            if not any("language_model" in name for name in weights.keys()):  # noqa: SIM118
                return AutoModelForCausalLM
    return AutoModelForImageTextToText


def adapted_layers(network: Any) -> dict[str, torch.nn.Linear]:
    """The language model's linear layers. Of a mixture of experts, vLLM takes an adapter for the attention alone."""
    decoder, head = network.get_decoder(), network.get_output_embeddings()
    parts = [module for module in decoder.modules() if MIXES_POSITIONS.search(type(module).__name__)]
    inside = {module for part in (parts if _is_mixture(network) else [decoder]) for module in part.modules()} - {head}
    layers = {
        name: each for name, each in network.named_modules() if each in inside and isinstance(each, torch.nn.Linear)
    }
    return {name: each for name, each in layers.items() if not NOT_ADAPTED.search(name)}


def lora_targets(network: Any) -> str | list[str]:
    chosen, head = adapted_layers(network), network.get_output_embeddings()
    count = sum(isinstance(each, torch.nn.Linear) and each is not head for each in network.modules())
    return "all-linear" if len(chosen) == count and not _is_mixture(network) else list(chosen)


def describe(name: str) -> Shape:
    """A model's dimensions, without its weights."""
    with loading(f"the model '{name}'"), torch.device("meta"):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        network = loader_for(config).from_config(config)
    text, head = config.get_text_config(), network.get_output_embeddings()
    layers = [text.per_layer_config[n] for n in range(text.num_hidden_layers)]
    kinds = getattr(text, "layer_types", None) or ["full_attention"] * len(layers)
    linear = [each for each in network.modules() if isinstance(each, torch.nn.Linear) and each is not head]
    return Shape(
        parameters=network.num_parameters(),
        context=getattr(text, "max_position_embeddings", None),
        layers=len(layers),
        width=text.hidden_size,
        inner_width=max(map(inner_width, layers)),
        # A recurrent layer's state does not grow with the text.
        cached_width=sum(2 * _key_width(layer) for layer, kind in zip(layers, kinds, strict=True) if _caches(kind)),
        adapted_width=sum(each.in_features + each.out_features for each in adapted_layers(network).values()),
        linear_parameters=sum(each.weight.numel() for each in linear),
        has_vision=loader_for(config) is AutoModelForImageTextToText,
    )


def inner_width(layer: Any) -> int:
    """How many hidden features of a layer's feed-forward part one token passes through."""
    dense = getattr(layer, "intermediate_size", None) or 4 * layer.hidden_size
    dense = max(dense) if isinstance(dense, list) else dense
    experts = getattr(layer, "num_experts_per_tok", None) or 0
    return max(dense, experts * (getattr(layer, "moe_intermediate_size", None) or dense))


def _is_mixture(network: Any) -> bool:
    return any("Experts" in type(module).__name__ for module in network.modules())


def _caches(kind: str) -> bool:
    return "attention" in kind and kind != "linear_attention"


def _key_width(layer: Any) -> int:
    heads = getattr(layer, "num_attention_heads", 1)
    size = getattr(layer, "head_dim", None) or layer.hidden_size // heads
    return (getattr(layer, "num_key_value_heads", None) or heads) * size
