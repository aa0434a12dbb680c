"""Tries a task as a search would, to find its faults before any model time is spent."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from upslope.envs import formats
from upslope.envs.errors import UserError
from upslope.envs.outcome import Outcome, Status
from upslope.envs.sandbox.protocol import Mode
from upslope.envs.task import Task
from upslope.envs.verify.pool import VerifierPool

# Appended to the seed. It spoils whatever the seed's functions return to their caller, but not to each other.
SPOILER = """
def _spoil_answers(space):
    import functools, types
    import numpy

    def swap(value, new, first_only=False):
        value = value.tolist() if isinstance(value, numpy.ndarray) and value.dtype.kind != "f" else value
        if isinstance(value, numpy.ndarray):
            value = value.copy()
            value.flat[: 1 if first_only else None] = new
            return value
        if isinstance(value, dict):
            return dict(zip(value, swap(list(value.values()), new, first_only)))
        if isinstance(value, (list, tuple)):
            return [item if first_only and n else swap(item, new, first_only) for n, item in enumerate(value)]
        return new

    def spoiled(function):
        @functools.wraps(function)
        def call(*args, **kwargs):
            inside.append(function)
            answer = function(*args, **kwargs)
            inside.pop()
            return answer if inside else {garbage}
        return call

    inside = []
    own = [name for name, value in space.items() if getattr(value, "__globals__", None) is space]
    space.update((name, spoiled(space[name])) for name in own)
    for name, answer in list(space.items()) if own == ["_spoil_answers"] else []:
        if not name.startswith("_") and not callable(answer) and not isinstance(answer, types.ModuleType):
            space[name] = {garbage}

_spoil_answers(globals())
"""
# No answer can be right with these in it.
IMPOSSIBLE = {
    "None": "None",
    "NaN throughout": "swap(answer, numpy.nan)",
    "one NaN": "swap(answer, numpy.nan, first_only=True)",
    "infinities": "swap(answer, numpy.inf)",
}
# Some tasks allow these, but they should be no way to win.
SUSPECT = {"an empty list": "[]", "a word": "'garbage'"}


class Finding(NamedTuple):
    name: str
    passed: bool
    detail: str


def check(task: Task, sandbox: Mode) -> tuple[list[Finding], Outcome]:
    """The findings, and the seed's outcome once its worker is warm."""
    with VerifierPool(task, sandbox, workers=1) as judge, VerifierPool(task, sandbox, workers=1) as other:
        if not task.seed:
            first = judge.score(formats.probe(task))
            return [
                Finding("judges an empty program", not formats.trouble(task, first), _told(first).splitlines()[0])
            ], first
        first = judge.score(task.seed)
        seeds = [first, *map(judge.score, task.more_seeds)]
        findings = [
            Finding("seed scores", all(seed.status == Status.OK for seed in seeds), "; ".join(map(_told, seeds)))
        ]
        if first.score is None:
            return findings, first
        warm = judge.score(task.seed)
        findings.append(_rescoring(judge, [first, warm, other.score(task.seed)]))
        findings += _extras(judge, first)
        findings += [] if task.adapter else [_garbage(judge, first.score)]
    return findings, warm


def _rescoring(judge: VerifierPool, outcomes: list[Outcome]) -> Finding:
    scores = [outcome.score for outcome in outcomes]
    if judge.task.noisy:
        fresh = judge.score(judge.task.seed, seeds=range(10**6, 10**6 + judge.task.spec.repeats))
        passed = None not in (*scores, fresh.score)
        return Finding(
            "rescoring agrees", passed, f"noisy: {scores} on the same random seeds, {_told(fresh)} on others"
        )
    if len(set(scores)) > 1:
        remedy = "set `repeats` in task.toml" if judge.task.is_protected else "use --param repeats=3"
        return Finding("rescoring agrees", False, f"{scores}. If the noise is meant, {remedy}")
    return Finding("rescoring agrees", True, "in the same process and in a new one")


def _extras(judge: VerifierPool, seed: Outcome) -> Iterator[Finding]:
    if seed.solution is not None and not judge.task.noisy:
        try:
            bare = judge.verify(seed.solution)
            yield Finding("solution verifies", bare.score == seed.score, _told(bare))
        except UserError:
            pass  # `verify` is optional.
    for split in judge.splits():
        outcome = judge.score(judge.task.seed, split)
        yield Finding(f"seed scores on {split}", outcome.status == Status.OK, _told(outcome))
    if (recorded := judge.task.spec.known.seed) is not None:
        agrees = math.isclose(recorded, seed.score or 0.0, rel_tol=1e-5)
        yield Finding("recorded seed score", agrees, f"task.toml says {recorded}")


def _garbage(judge: VerifierPool, seed_score: float) -> Finding:
    task = judge.task
    programs = {name: task.seed + SPOILER.format(garbage=garbage) for name, garbage in (IMPOSSIBLE | SUSPECT).items()}
    accepted = []
    for name, source in (programs | {"an empty program": ""}).items():
        score = judge.score(source).score
        if score is not None and (name not in SUSPECT or task.fitness(score) > task.fitness(seed_score)):
            accepted.append(f"{name} scores {score:.6g}")
    return Finding("garbage is refused", not accepted, "; ".join(accepted) or f"{len(programs) + 1} kinds")


def _told(outcome: Outcome) -> str:
    return repr(outcome.score) if outcome.score is not None else f"{outcome.status}: {outcome.feedback}"
