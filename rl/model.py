"""The language model in this process: a frozen base, and a LoRA adapter where there is one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from upslope.buffers.records import Prompt
from upslope.envs.errors import MachineError, UserError
from upslope.envs.judge import usable_cores
from upslope.rl import kernels, sharing
from upslope.rl.config import Config

transformers.logging.set_verbosity_error()
transformers.logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))


def has_gpu() -> bool:
    return torch.cuda.is_available()


def describe(name: str) -> tuple[int, int | None]:
    """A model's number of parameters and its context length, without its weights."""
    with _loading(f"the model '{name}'"), torch.device("meta"):
        architecture = AutoConfig.from_pretrained(name, trust_remote_code=False)
        parameters = AutoModelForCausalLM.from_config(architecture).num_parameters()
    return parameters, getattr(architecture.get_text_config(), "max_position_embeddings", None)


class Model:
    def __init__(self, config: Config, adapter: Path | None = None, trainable: bool = False) -> None:
        if config.device == "cuda" and not has_gpu():
            raise UserError("PyTorch finds no GPU here. `--device cpu` runs without one.")
        if "OMP_NUM_THREADS" not in os.environ:  # torch counts the host's cores, whatever a container may use.
            torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
        self.device = torch.device(config.device)
        with _loading(f"the model '{config.model}'"):
            self.tokenizer = AutoTokenizer.from_pretrained(config.model, trust_remote_code=False)
            self.network = AutoModelForCausalLM.from_pretrained(
                config.model, dtype=config.dtype, device_map=config.device, trust_remote_code=False
            )
        self.network.requires_grad_(False)
        self.ends = _end_tokens(self.tokenizer, self.network)
        # The makers' top-k and repetition penalty would make the sampler differ from the policy that is trained.
        self.network.generation_config = GenerationConfig()
        self.shares = sharing.is_exact_for(self.network.config, config.context)
        if self.shares:
            self.network.set_attn_implementation(sharing.ATTENTION)
        if adapter or trainable:
            self.network = _with_adapter(self.network, config, adapter, trainable)
        kernels.speed_up(self.network.eval())
        kernels.keep_freed_memory()
        self.encode = lru_cache(maxsize=64)(self._encode)

    def _encode(self, prompt: Prompt) -> list[int]:
        if not self.tokenizer.chat_template:
            return self.tokenizer.encode(f"{prompt.user}\n\n{prompt.prefill}")
        turns = [{"role": "user", "content": prompt.user}]
        turns += [{"role": "assistant", "content": prompt.prefill}] if prompt.prefill else []
        text = self.tokenizer.apply_chat_template(
            turns, tokenize=False, add_generation_prompt=not prompt.prefill, continue_final_message=bool(prompt.prefill)
        )
        return self.tokenizer.encode(text, add_special_tokens=False)


@contextmanager
def memory_explained(option: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise MachineError(f"the GPU ran out of memory; {option}") from None


def _with_adapter(network: Any, config: Config, adapter: Path | None, trainable: bool) -> Any:
    import peft

    if adapter is None:
        torch.manual_seed(config.seed)
        lora = peft.LoraConfig(
            task_type="CAUSAL_LM", r=config.lora_rank, lora_alpha=config.lora_alpha, target_modules="all-linear"
        )
        return peft.get_peft_model(network, lora)
    with _loading(f"the adapter {adapter}"):
        return peft.PeftModel.from_pretrained(network, adapter, is_trainable=trainable, torch_device=config.device)


def _end_tokens(tokenizer: Any, network: Any) -> set[int]:
    listed = network.generation_config.eos_token_id
    return {tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])} - {None}


@contextmanager
def _loading(what: str) -> Iterator[None]:
    """The libraries raise many kinds of error, with long texts, for a name or a file that is wrong."""
    try:
        with memory_explained("choose a smaller --model"):
            yield
    except MachineError:
        raise
    except Exception as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise UserError(f"Cannot load {what}: {reason}") from None
