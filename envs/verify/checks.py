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

# This code is appended to the seed. It corrupts what the seed's functions return to the verifier, but not what they
# return to each other. In a seed that has no functions, it corrupts the variables.
CORRUPT_ANSWERS = """
def _corrupt_answers(space):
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

    def corrupted(function):
        @functools.wraps(function)
        def call(*args, **kwargs):
            inside.append(function)
            answer = function(*args, **kwargs)
            inside.pop()
            return answer if inside else {garbage}
        return call

    inside = []
    own = [name for name, value in space.items() if getattr(value, "__globals__", None) is space]
    space.update((name, corrupted(space[name])) for name in own)
    for name, answer in list(space.items()) if own == ["_corrupt_answers"] else []:
        if not name.startswith("_") and not callable(answer) and not isinstance(answer, types.ModuleType):
            space[name] = {garbage}

_corrupt_answers(globals())
"""
# No correct answer can contain these, so the verifier must refuse them.
IMPOSSIBLE = {
    "None": "None",
    "NaN throughout": "swap(answer, numpy.nan)",
    "one NaN": "swap(answer, numpy.nan, first_only=True)",
    "infinities": "swap(answer, numpy.inf)",
}
# Some tasks accept these answers, but they must not beat the seed.
SUSPECT = {"an empty list": "[]", "a word": "'garbage'"}


class Finding(NamedTuple):
    name: str
    passed: bool
    detail: str


def check(task: Task, sandbox: Mode) -> tuple[list[Finding], Outcome]:
    """Return the findings, and an outcome of the seed from a warm worker, whose time is typical of a search."""
    with VerifierPool(task, sandbox, workers=1) as pool, VerifierPool(task, sandbox, workers=1) as other:
        if not task.seed:
            first = pool.score(formats.probe(task))
            passed = not formats.trouble(task, first)
            return [Finding("judges an empty program", passed, _describe(first).splitlines()[0])], first
        first = pool.score(task.seed)
        seeds = [first, *map(pool.score, task.more_seeds)]
        findings = [
            Finding("seed scores", all(seed.status == Status.OK for seed in seeds), "; ".join(map(_describe, seeds)))
        ]
        if first.score is None:
            return findings, first
        warm = pool.score(task.seed)
        findings.append(_rescoring(pool, [first, warm, other.score(task.seed)]))
        findings += _extras(pool, first)
        if not task.adapter:  # Only a native verifier gets its answers from the program itself.
            findings.append(_garbage(pool, first.score))
    return findings, warm


def _rescoring(pool: VerifierPool, outcomes: list[Outcome]) -> Finding:
    scores = [outcome.score for outcome in outcomes]
    if pool.task.is_timed:
        return Finding("the original builds, passes and runs", None not in scores, "in two private copies")
    if pool.task.noisy:
        fresh = pool.score(pool.task.seed, seeds=range(10**6, 10**6 + pool.task.spec.repeats))
        passed = None not in (*scores, fresh.score)
        return Finding(
            "rescoring agrees", passed, f"noisy: {scores} on the same random seeds, {_describe(fresh)} on others"
        )
    if len(set(scores)) > 1:
        remedy = "set `repeats` in task.toml" if not pool.task.has_sandboxed_evaluator else "use --param repeats=3"
        return Finding("rescoring agrees", False, f"{scores}. If the noise is meant, {remedy}")
    return Finding("rescoring agrees", True, "in the same process and in a new one")


def _extras(pool: VerifierPool, seed: Outcome) -> Iterator[Finding]:
    """Check the optional parts that this task has: `verify`, further splits, and a recorded score for the seed."""
    if seed.solution is not None and not pool.task.noisy:
        try:
            bare = pool.verify(seed.solution)
            yield Finding("solution verifies", bare.score == seed.score, _describe(bare))
        except UserError:
            pass  # `verify` is optional.
    for split in pool.splits():
        outcome = pool.score(pool.task.seed, split)
        yield Finding(f"seed scores on {split}", outcome.status == Status.OK, _describe(outcome))
    if (recorded := pool.task.spec.known.seed) is not None:
        agrees = math.isclose(recorded, seed.score or 0.0, rel_tol=1e-5)
        yield Finding("recorded seed score", agrees, f"task.toml says {recorded}")


def _garbage(pool: VerifierPool, seed_score: float) -> Finding:
    task = pool.task
    programs = {
        name: task.seed + CORRUPT_ANSWERS.format(garbage=garbage)
        for name, garbage in (IMPOSSIBLE | SUSPECT).items()
        if task.is_python
    }
    accepted = []
    for name, source in (programs | {"an empty program": ""}).items():
        score = pool.score(source).score
        if score is not None and (name not in SUSPECT or task.fitness(score) > task.fitness(seed_score)):
            accepted.append(f"{name} scores {score:.6g}")
    return Finding("garbage is refused", not accepted, "; ".join(accepted) or f"{len(programs) + 1} kinds")


def _describe(outcome: Outcome) -> str:
    return repr(outcome.score) if outcome.score is not None else f"{outcome.status}: {outcome.feedback}"
