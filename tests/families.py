"""Tiny random models in the architectures of today's open models."""

import shutil
from pathlib import Path

import torch
import transformers

from upslope.rl.training import architectures

SHAPE = {"vocab_size": 264, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 8}
SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
SHAPE |= {"eos_token_id": 0, "bos_token_id": 0, "pad_token_id": None}
WINDOWS = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
HYBRID = {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2, "linear_num_value_heads": 2}
HYBRID |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "head_dim": 32}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
OPTIONS = {
    "mistral": {"sliding_window": 16},
    "qwen3_moe": EXPERTS,
    "qwen3_5_text": HYBRID,
    "qwen4_text": HYBRID,
    "gemma3_text": WINDOWS,
    "gemma4_text": WINDOWS
    | {"num_hidden_layers": 4, "layer_types": WINDOWS["layer_types"] * 2, "num_kv_shared_layers": 2}
    | {"global_head_dim": 16, "final_logit_softcapping": 3.0}
    | {"vocab_size_per_layer_input": 264, "hidden_size_per_layer_input": 8},
    "gpt_oss": WINDOWS | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "mamba": {"state_size": 4},
}
WITH_VISION = {"gemma3": "gemma3_text", "mistral3": "ministral3", "qwen3_5": "qwen3_5_text"}
ON_THE_STOCK_PATH = ["qwen3_5", "qwen4_text", "gpt_oss", "gpt2"]


def config_of(kind, **more):
    if kind not in WITH_VISION:
        return transformers.AutoConfig.for_model(kind, **SHAPE | OPTIONS.get(kind, {}) | more)
    tower = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    text = config_of(WITH_VISION[kind], **more).to_dict()
    return transformers.AutoConfig.for_model(
        kind, text_config=text, vision_config=tower if kind == "qwen3_5" else TOWER
    )


def random_model(tiny, kind, **more):
    """It has the tiny model's tokenizer."""
    torch.manual_seed(0)
    folder, config = shutil.copytree(tiny, Path(kind).resolve()), config_of(kind, **more)
    architectures.loader_for(config).from_config(config).save_pretrained(folder)
    return str(folder)
