"""Generation and update against the stock GRPOTrainer: the same model, prompts, token counts and precision."""

import json
import os
import time
from pathlib import Path
from random import Random
from typing import Any

from common import HERE, OURS, PEERS, ratio, result_of

from upslope.buffers.records import Attempt
from upslope.envs.loading import load_tasks
from upslope.rl import options, registry
from upslope.rl.defaults import MACHINE
from upslope.rl.prompts.prompter import QuestionWriter
from upslope.rl.small import line

MODEL = MACHINE["cpu"]["model"]
LONG_LAYERS = 6
QWEN3_4B = {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36, "tie_word_embeddings": True}
QWEN3_4B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 151936}


def step(dtype: str = "float32") -> float:
    """A small model's `line` edits, on the prompts of a run's first steps on circles."""
    from upslope.rl.training.chat import Chat

    (task,), chat, random = load_tasks(["circle-packing"]), Chat(MODEL), Random(0)
    parent = Attempt(0, task.id, "seed", source=task.seed)
    preset = options.gather({"preset": "small-lines"})
    writer = QuestionWriter(registry.load("prompt", "standard").build(preset), size=lambda _: 0, room=100)

    def prompt() -> list[int]:
        return chat.encode(
            writer.question(task, parent, line.edit_of(task.seed, random), parent.program, random).prompt
        )

    work = {"model": MODEL, "dtype": dtype, "samples": preset["samples"], "tokens": line.LineEdit.reply_tokens}
    work["prompts"] = [[prompt() for _ in range(preset["parents"])] for _ in range(4)]
    return _compare("step" if dtype == "float32" else "step in bf16", work, micro_batch=4)


def step_long() -> float:
    """A prompt of 2,000 tokens and 16 replies of 256, on the same model cut to its first layers."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder, tokenizer = Path("short-model").resolve(), AutoTokenizer.from_pretrained(MODEL)
    AutoModelForCausalLM.from_pretrained(MODEL, num_hidden_layers=LONG_LAYERS).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    work = {"model": str(folder), "dtype": "float32", "samples": 16, "tokens": 256}
    work["prompts"] = [[_words(tokenizer, 2000, seed)] for seed in range(3)]
    return _compare("step_long", work, micro_batch=1)


def step_vllm() -> float:
    """The same on both sides with vLLM, which the peer's environment must have too."""
    return step_gpu("vllm")


def step_gpu(generator: str = "transformers") -> float:
    """The GPU default's shape and step, with random weights."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3Config

    folder, tokenizer = Path("gpu-model").resolve(), AutoTokenizer.from_pretrained(MODEL)
    with torch.device("cuda"):
        shape = Qwen3Config(**QWEN3_4B, eos_token_id=tokenizer.eos_token_id)
        AutoModelForCausalLM.from_config(shape, dtype=torch.bfloat16).save_pretrained(folder)
    torch.cuda.empty_cache()
    tokenizer.save_pretrained(folder)
    work = {"model": str(folder), "device": "cuda", "dtype": "bfloat16", "samples": 8, "tokens": 256}
    work["prompts"] = [[_words(tokenizer, 1500, 4 * step + group) for group in range(4)] for step in range(3)]
    return _compare(f"step_gpu with {generator}", work | {"generator": generator}, micro_batch=4)


def growth() -> None:
    """Attention over a shared prompt, forward and backward, for growing groups of 8,000-token replies."""
    import torch
    from torch.profiler import ProfilerActivity, profile

    from upslope.rl.training.prefix_attention import Tree

    for replies in (2, 4, 8, 16):
        tree = Tree([[0] * 2000 + [n + 1] * 8000 for n in range(replies)], torch.device("cpu"))
        query, key, value = (torch.randn(1, 1, tree.tokens.shape[1], 64, requires_grad=True) for _ in range(3))
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as trace:
            start = time.perf_counter()
            tree.attend(0, query, key, value, 0.125).sum().backward()
            seconds = time.perf_counter() - start
        held = peak = 0
        for event in sorted(trace.profiler.kineto_results.events(), key=lambda event: event.start_ns()):
            peak = max(peak, held := held + (event.nbytes() if event.name() == "[memory]" else 0))
        print(
            f"attention, {replies} replies of 8,000 tokens, one head: {seconds:.2f} s, {peak / 2**20:.0f} MiB",
            flush=True,
        )


def _words(tokenizer: Any, count: int, seed: int) -> list[int]:
    return Random(seed).choices(tokenizer.encode(" the sum of each circle in square is large"), k=count)


def _compare(name: str, work: dict[str, Any], micro_batch: int) -> float:
    """The first step warms up, and is left out. On a CPU the peer does best with small micro-batches."""

    def run(python: Path, which: str, **more: int) -> dict[str, Any]:
        Path("work.json").write_text(json.dumps({"device": "cpu", "generator": "transformers"} | work | more))
        quiet = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}
        return result_of(python / "python", HERE / "one_trainer.py", which, "work.json", env=quiet)

    ours, peer = run(OURS, "ours"), run(PEERS, "stock", micro_batch=micro_batch)
    note = f"Peak memory {ours['gib']:.1f} against {peer['gib']:.1f} GiB."
    return ratio(name, ours["seconds"][1:], peer["seconds"][1:], note=note)
