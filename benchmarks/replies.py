"""Measures what a model's replies yield: how many improve on their parent, by how much, and for how many tokens.

    python benchmarks/replies.py functions diff
    python benchmarks/replies.py functions openevolve-diff openevolve-rewrite --endpoint URL --steps 20 --seeds 0 1

A method is an edit format of ours, built in or your own, or one of OpenEvolve's two modes. Each makes an ordinary
search for each seed, which is kept under `--out`. So the command can be stopped and run again, and after a change of
the reader it scores our stored replies anew without asking the model. OpenEvolve cannot turn a model's thinking off, so
the server has to.
"""

import argparse
import re
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import peer_search
import yaml
from common import OURS, Result, output_of

from upslope import api
from upslope.buffers.fingerprint import fingerprint
from upslope.buffers.records import TRUNCATED
from upslope.rl import options, registry
from upslope.rl.edits.applying import child_source

TASKS = ["circle-packing", "autocorr-3", "bin-packing", "contraction"]
LIMITS = {"temperature": 0.8, "reply_tokens": 800, "timeout": 10}
PARENTS = 2  # For each task, in a step.
Searches = dict[tuple[str, str, int], list[Result]]  # By method, task and seed.


def ours(edit: str, tasks: list[str], seed: int, folder: Path, settings: dict[str, Any]) -> Searches:
    """One run for all tasks, so that a model in our own process gets large batches."""
    given = {name: settings[name] for name in (*LIMITS, "model", "endpoint", "dtype", "steps") if settings[name]}
    given |= {"task": tasks, "edit": edit, "seed": seed, "thinking": False, "out": str(folder)}
    given |= {"parents": PARENTS * len(tasks), "samples": settings["at_once"] // PARENTS}
    given |= {"concurrency": settings["at_once"] * len(tasks), "request_seconds": 36000} if "endpoint" in given else {}
    folder.parent.mkdir(parents=True, exist_ok=True)
    (file := folder.with_suffix(".yaml")).write_text(yaml.safe_dump(given))
    output_of(OURS / "upslope", "search", "--config", file)
    return {(edit, task, seed): list(read_again(folder, task)) for task in tasks}


def read_again(folder: Path, task: str) -> Iterator[Result]:
    with api.open_run(folder) as run, api.judge(task, timeout=LIMITS["timeout"]) as verifier:
        edit_format = registry.load("edit", run.run.config.edit).build(options.offered(run.run.config))
        seen = {fingerprint(verifier.task.seed)}
        for stored in run.attempts(task=task, origin="reply"):
            parent = run.get(stored.parent or 0)
            reply = api.Reply(stored.reply or "", stored.tokens, truncated=stored.feedback == TRUNCATED)
            result = Result(stored.tokens, False, None, None, parent.origin == "seed", stored.step)
            try:
                source = child_source(edit_format(verifier.task, parent, Random(0)), parent.program, reply, Random(0))
            except api.NoEdit:
                yield result
                continue
            score = stored.score if source == stored.source and stored.twin is None else verifier.score(source).score
            gain = None if score is None else verifier.task.fitness(score - (parent.score or 0.0))
            gain = 0.0 if gain is not None and fingerprint(source) in seen else gain
            seen.add(fingerprint(source))
            yield result._replace(is_applied=True, gain=gain, score=score)


def run_all(methods: list[str], tasks: list[str], seeds: list[int], out: Path, settings: dict[str, Any]) -> Searches:
    """With a server, all searches go at once, which keeps its batches full."""

    def run(method: str, tasks: list[str], seed: int) -> Searches:
        folder = out.resolve() / f"{re.sub(r'\W+', '-', method)}-seed{seed}"
        if not method.startswith("openevolve-"):
            return ours(method, tasks, seed, folder, settings)
        (task,), mode = tasks, method.removeprefix("openevolve-")
        return {
            (method, task, seed): peer_search.search(mode, task, seed, folder / f"{task}-{settings['steps']}", settings)
        }

    work = [
        (method, some, seed)
        for method, seed in product(methods, seeds)
        for some in ([[task] for task in tasks] if method.startswith("openevolve-") else [tasks])
    ]
    with ThreadPoolExecutor(len(work) if settings["endpoint"] else 1) as pool:
        return {key: found for each in pool.map(run, *zip(*work, strict=True)) for key, found in each.items()}


def yield_of(found: list[Result], shows_gains: bool) -> str:
    gains = [each.gain for each in found if each.gain is not None and each.gain > 1e-9]
    tokens, valid = sum(each.tokens for each in found), sum(each.gain is not None for each in found)
    text = f"{len(found)} replies, {sum(each.is_applied for each in found)} applied, {valid} valid, "
    text += f"{len(gains)} better; {tokens / len(found):.0f} tokens each; {1e4 * len(gains) / tokens:.1f} per 10,000"
    return text + (f"; median gain {median(gains):.3g}, best {max(gains):.3g}" if gains and shows_gains else "")


def print_yields(searches: Searches, methods: list[str], tasks: list[str]) -> None:
    for method, (parents, of_seed) in product(methods, {"seeds": True, "evolved parents": False}.items()):
        by_task: dict[str, list[Result]] = {task: [] for task in tasks}
        for (name, task, _), found in searches.items():
            by_task[task] += [each for each in found if name == method and each.of_seed == of_seed]
        if everything := [each for found in by_task.values() for each in found]:
            print(f"{method}, from {parents}: {yield_of(everything, shows_gains=False)}")
            print(*(f"  {task:16} {yield_of(found, True)}" for task, found in by_task.items() if found), sep="\n")


def print_searches(searches: Searches, methods: list[str], tasks: list[str], seeds: list[int]) -> None:
    """Each search's best score, and the tokens that the first method needed to get as far."""
    for task, seed in product(tasks, seeds):
        with api.judge(task) as verifier:
            fitness, start = verifier.task.fitness, verifier.score(verifier.task.seed).score or 0.0
        print(f"{task}, seed {seed}, from {start:.5g}:")
        leader, spent = searches[methods[0], task, seed], Counter[int]()
        for each in leader:
            spent[each.round] += each.tokens
        for method in methods:
            found = searches[method, task, seed]
            best = max([start, *(each.score for each in found if each.score is not None)], key=fitness)
            text = f"  {method:20} {best:.5g} with {sum(each.tokens for each in found):,} tokens"
            if method != methods[0] and best != start:
                rounds = [each.round for each in leader if each.score is not None and fitness(each.score - best) >= 0]
                needed = (
                    f"{sum(spent[n] for n in spent if n <= min(rounds)):,} tokens" if rounds else "more than it had"
                )
                text += f"; {methods[0]} needed {needed}"
            print(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("methods", nargs="+", metavar="METHOD")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--endpoint")
    parser.add_argument("--dtype")
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument(
        "--at-once", type=int, default=8, choices=range(2, 65, 2), metavar="N", help="a task's replies in a step"
    )
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path, default=Path("runs/replies"))
    args = parser.parse_args()
    if not args.endpoint and any(method.startswith("openevolve-") for method in args.methods):
        parser.error("OpenEvolve needs --endpoint")
    searches = run_all(args.methods, args.tasks, args.seeds, args.out, LIMITS | vars(args))
    print_yields(searches, args.methods, args.tasks)
    print_searches(searches, args.methods, args.tasks, args.seeds)
