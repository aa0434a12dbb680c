"""Times the sampling of one step's replies, in our own process or by a server that has the same model.

    python benchmarks/sampling.py
    python benchmarks/sampling.py --endpoint http://127.0.0.1:8000/v1

The prompts are those of four tasks' seeds. The replies have fixed, uneven lengths, shorter than real ones.
A server must take tokens as its prompt, and `ignore_eos`, as vLLM and llama.cpp do.
"""

import argparse
import math
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from random import Random
from statistics import NormalDist

import httpx2
from replies import TASKS

from upslope.buffers.records import Attempt
from upslope.envs.loading import load_tasks
from upslope.rl import options, registry
from upslope.rl.config import Config
from upslope.rl.generators.local import Local
from upslope.rl.generators.policy import Job
from upslope.rl.prompts.prompter import QuestionWriter
from upslope.rl.training.model import Model, ModelSettings, chat_for

SAMPLES = 8
MEDIAN_TOKENS, SPREAD = 28, 0.6  # Of a log-normal distribution, chosen by eye.


def jobs_for(config: Config) -> dict[int, Job]:
    chat, offered, prompts = chat_for(config.pick(ModelSettings)), options.offered(config), []
    writer = QuestionWriter(registry.load("prompt", config.prompt).build(offered), size=lambda _: 0, room=1)
    for task in load_tasks(TASKS):
        parent = Attempt(0, task.id, "seed", source=task.seed, score=1.0)
        edit = registry.load("edit", config.edit).build(offered)(task, parent, Random(0))
        prompts += [chat.encode(writer.question(task, parent, edit, parent.program, Random(0)).prompt)] * SAMPLES
    quantiles = [NormalDist(0, SPREAD).inv_cdf((n + 0.5) / len(prompts)) for n in range(len(prompts))]
    lengths = Random(0).sample([round(MEDIAN_TOKENS * math.exp(each)) for each in quantiles], len(prompts))
    return {n: Job(prompt, n, (), length) for n, prompt, length in zip(count(), prompts, lengths)}


def in_process(config: Config, jobs: dict[int, Job]) -> float:
    model, passes = Model(config.pick(ModelSettings)), list[tuple[int, float]]()
    model.chat.ends.clear()
    model.network.register_forward_hook(lambda _, __, output: passes.append((len(output.logits), time.perf_counter())))
    start = time.perf_counter()
    list(Local(model, config.temperature, config.cache_tokens).sample(jobs))
    (_, begun), *later = passes
    full = [end for rows, end in later if rows == len(jobs)]
    rate, best = sum(rows for rows, _ in later) / (later[-1][1] - begun), len(jobs) * len(full) / (full[-1] - begun)
    print(
        f"The prompts took {begun - start:.0f} s. Then {rate:.1f} tokens a second, and {best:.1f} with all rows going."
    )
    return time.perf_counter() - start


def served(url: str, config: Config, jobs: dict[int, Job]) -> float:
    def ask(job: Job) -> None:
        request = {"model": config.model, "prompt": job.prompt, "max_tokens": job.limit, "ignore_eos": True}
        answer = httpx2.post(f"{url}/completions", json=request | {"temperature": config.temperature}, timeout=None)
        assert answer.raise_for_status().json()["usage"]["completion_tokens"] == job.limit

    start = time.perf_counter()
    with ThreadPoolExecutor(len(jobs)) as pool:
        list(pool.map(ask, jobs.values()))
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--endpoint")
    args = parser.parse_args()
    jobs = jobs_for(config := Config(model=args.model, dtype=args.dtype, thinking=False, temperature=0.8))
    seconds = served(args.endpoint, config, jobs) if args.endpoint else in_process(config, jobs)
    print(f"{sum(job.limit for job in jobs.values()):,} tokens of {len(jobs)} replies took {seconds:.0f} s in all.")
