"""Measures what a model's replies yield: how many improve on a seed, by how much, and for how many tokens.

    python benchmarks/replies.py diff rewrite

Each edit format gets one step of an ordinary search, which is kept under `--out`. So the command can be stopped and run
again, and after a change of the reader it scores the stored replies anew without asking the model.
"""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path
from random import Random
from statistics import median
from typing import NamedTuple

from upslope import api
from upslope.buffers.fingerprint import fingerprint
from upslope.buffers.records import TRUNCATED
from upslope.rl import options, registry
from upslope.rl.config import Config
from upslope.rl.edits.applying import child_source

TASKS = ["circle-packing", "autocorr-3", "bin-packing", "contraction"]
SETTINGS = {"thinking": False, "temperature": 0.8, "reply_tokens": 800, "timeout": 10, "steps": 1, "parents": 8}


class Result(NamedTuple):
    tokens: int
    is_applied: bool
    gain: float | None  # Over the seed, for a valid child. A copy of the seed or of a sibling gains nothing.


def results(folder: Path, edit: str, task: str) -> Iterator[Result]:
    edit_format = registry.load("edit", edit).build(options.offered(Config()))
    with api.open_run(folder) as run, api.judge(task, timeout=SETTINGS["timeout"]) as verifier:
        for stored in run.attempts(task=task, origin="reply"):
            seed = run.get(stored.parent or 0)
            seen = {each.fingerprint for each in run.attempts(task=task) if each.id < stored.id}
            reply = api.Reply(stored.reply or "", stored.tokens, truncated=stored.feedback == TRUNCATED)
            try:
                source = child_source(edit_format(verifier.task, seed, Random(0)), seed.program, reply, Random(0))
            except api.NoEdit:
                yield Result(stored.tokens, False, None)
                continue
            score = verifier.score(source).score
            gain = None if score is None else verifier.task.fitness(score - (seed.score or 0.0))
            yield Result(stored.tokens, True, 0.0 if gain is not None and fingerprint(source) in seen else gain)


def row(name: str, found: list[Result], shows_gains: bool) -> str:
    gains = [each.gain for each in found if each.gain is not None and each.gain > 1e-9]
    tokens, valid = sum(each.tokens for each in found), sum(each.gain is not None for each in found)
    text = f"{name:32} {len(found)} replies, {sum(each.is_applied for each in found)} applied, {valid} valid, "
    text += f"{len(gains)} better; {tokens / len(found):.0f} tokens each; {1e4 * len(gains) / tokens:.1f} per 10,000"
    return text + (f"; median gain {median(gains):.3g}, best {max(gains):.3g}" if gains and shows_gains else "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("edits", nargs="+", metavar="EDIT", help="built-in edit formats, or your own")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--endpoint")
    parser.add_argument("--dtype")
    parser.add_argument("--samples", type=int, default=6, help="replies to each of a task's two prompts")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/replies"))
    given = vars(parser.parse_args())
    edits, out = given.pop("edits"), given.pop("out")
    for edit in edits:
        folder = out / f"{re.sub(r'\W+', '-', edit)}-seed{given['seed']}"
        api.search(TASKS, edit=edit, out=folder, **SETTINGS | given)
        by_task = {task: list(results(folder, edit, task)) for task in TASKS}
        print(row(edit, [each for found in by_task.values() for each in found], shows_gains=False))
        print(*(row(f"  {task}", found, shows_gains=True) for task, found in by_task.items()), sep="\n", flush=True)
