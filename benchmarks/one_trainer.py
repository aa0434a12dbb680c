"""Times whole steps of one trainer, ours or the stock one, on the work in a JSON file. Each runs in its own process."""

import json
import random
import resource
import sys
import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch

Work = dict[str, Any]


def ours(work: Work) -> list[float]:
    from upslope.buffers.records import Rollout
    from upslope.rl.defaults import complete
    from upslope.rl.generators import open_generator
    from upslope.rl.generators.policy import Job
    from upslope.rl.rewards.advantages import standard
    from upslope.rl.training.worker_group import Worker

    settings = {name: work[name] for name in ("model", "dtype", "device", "generator", "samples")}
    settings |= {
        "context": 8192,
        "reply_tokens": work["tokens"],
        "learning_rate": 1e-5,
        "parents": len(work["prompts"][0]),
    }
    with ExitStack() as stack:
        worker, numbers, samples = Worker(open_generator, stack), random.Random(0), work["samples"]
        worker.load(complete(settings, learns=True), Path(), learns=True)
        worker.actor.chat.ends.clear()  # Every reply runs to the limit, as the peer's do.
        engine, marks = worker.generator.engine, [time.perf_counter()]
        for prompts in work["prompts"]:
            rows = [prompt for prompt in prompts for _ in range(samples)]
            jobs = {n: Job(prompt, numbers.getrandbits(31), "", work["tokens"]) for n, prompt in enumerate(rows)}
            sampled = sorted(each for wave in engine.waves(jobs) for each in engine.sample(wave))
            made = [Rollout(rows[n], *sample[:2]) for n, sample in sampled]
            check_lengths([rollout.reply for rollout in made], work)
            advantages = [a for _ in prompts for a in standard([numbers.random() for _ in range(samples)])]
            worker.update(list(zip(made, advantages, strict=True)), checks_mismatch=False)
            marks.append(time.perf_counter())
    return marks


def check_lengths(replies: list[list[int]], work: Work) -> None:
    """Under vLLM, a model with random weights still ends a reply early once in a few hundred."""
    assert sum(map(len, replies)) >= (0.95 if work["generator"] == "vllm" else 1) * len(replies) * work["tokens"]


def stock(work: Work) -> list[float]:
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import AutoTokenizer, TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    marks, tokenizer = [], AutoTokenizer.from_pretrained(work["model"], padding_side="left")
    prompts = [prompt for step in work["prompts"] for prompt in step]
    assert all(tokenizer.encode(tokenizer.decode(prompt)) == prompt for prompt in prompts)

    class Clock(TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            marks.append(time.perf_counter())

        on_step_end = on_train_begin

    def reward(completion_ids: list[list[int]], **_: Any) -> list[float]:
        check_lengths(completion_ids, work)
        return [random.random() for _ in completion_ids]

    args = GRPOConfig(
        "out",
        use_cpu=work["device"] == "cpu",
        bf16=work["dtype"] == "bfloat16",
        model_init_kwargs={"dtype": work["dtype"]},
        activation_checkpointing=False,
        optim="adamw_torch_fused",
        learning_rate=1e-5,
        num_generations=work["samples"],
        per_device_train_batch_size=work["micro_batch"],
        gradient_accumulation_steps=len(work["prompts"][0]) * work["samples"] // work["micro_batch"],
        max_completion_length=work["tokens"],
        generation_kwargs={} if work["generator"] == "vllm" else {"min_new_tokens": work["tokens"]},
        use_vllm=work["generator"] == "vllm",
        vllm_mode="colocate",
        vllm_max_model_length=8192,
        max_steps=len(work["prompts"]),
        shuffle_dataset=False,
        save_strategy="no",
        report_to="none",
    )
    data = Dataset.from_dict({"prompt": list(map(tokenizer.decode, prompts))})
    lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    GRPOTrainer(
        work["model"], reward, args, data, processing_class=tokenizer, peft_config=lora, callbacks=[Clock()]
    ).train()
    return marks


if __name__ == "__main__":
    marks = {"ours": ours, "stock": stock}[sys.argv[1]](json.loads(Path(sys.argv[2]).read_text()))
    seconds = [after - before for before, after in pairwise(marks)]
    peak = torch.cuda.max_memory_allocated() or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps({"seconds": seconds, "gib": peak / 2**30}))
