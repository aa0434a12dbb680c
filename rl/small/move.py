"""Edits of the solution itself: the model writes a direction, out of shapes that are drawn anew each time it is run.

A formula's new term pays once, so there is little to learn from it. A good move pays again and again.
"""

import re
from functools import partial
from itertools import permutations
from random import Random

import numpy as np

from upslope.envs import blocks
from upslope.envs.task import Task
from upslope.envs.verify.pool import VerifierPool
from upslope.rl import warm
from upslope.rl.edits.plan import Plan
from upslope.rl.small import line

SHAPES = ("x", "t", "noise", "wave", "bump", "spot", "step", "other")
LEAD = f"{', '.join(SHAPES)} = random_arrays()\n# Multiply or add two of these arrays.\nchange ="
# Whole products, since a model that has found one good factor would put it after every other.
OPENERS = (*[f" {shape}" for shape in SHAPES] * 2, *(f" {a} * {b}" for a, b in permutations(SHAPES, 2)))
REACH_DECADES = (-2.0, 0.0)  # The largest change, as a share of the solution's range.
HEAD = """import numpy as np


def moved(start, seed, reach):
    np.random.seed(seed)
    x, n = np.array(start, float), len(start)
    t = np.linspace(np.zeros_like(x[0]), 1, n)
    k, at = n ** np.random.rand(), t[np.random.randint(n)]
    noise, other = np.random.normal(size=x.shape), np.random.permutation(x)
    wave, bump = np.cos(k * (t - at)), np.exp(-k * abs(t - at))
    spot, step = 1.0 * (t == at), 1.0 * (t < at)
    change ="""
TAIL = """
    return (x + reach * (np.ptp(x) or 1.0) * np.divide(change, np.max(np.abs(change)))).tolist()


START = moved(START, seed=0, reach=0)
"""
DRAW = re.compile(r"^START = moved\(START, .*", re.MULTILINE)


def suits(task: Task) -> bool:
    """On a noisy task a walk would follow the noise."""
    return bool(task.is_python and task.spec.resume and not task.noisy)


def obstacle(judge: VerifierPool, solution: object) -> str | None:
    """Why the seed's solution cannot be moved, if it cannot. A small move is tried to find out."""
    if not suits(task := judge.task):
        return "it is noisy" if task.noisy else "it has no `resume` in Python"
    longest = np.full(warm.numbers(solution).shape, -np.pi * 1e-5)  # Once moved, every number has all its digits.
    if not (start := start_at(solution)) or not start_at(longest):
        return "its solution is not a list or table of numbers that fits into a program"
    source = DRAW.sub("START = moved(START, seed=0, reach=0.01)", program(warm.resuming(task), "noise"))
    if (outcome := judge.score(warm.attach(start, source))).score is None:
        return f"its `resume` gets `{outcome.status}` on a slightly moved solution. {outcome.feedback}"
    return None


def start_at(solution: object) -> str:
    """The line that holds a solution. Nothing, unless it is numbers and fits into a program."""
    values = warm.numbers(solution)
    return warm.line_for(values.tolist()) if values.size and np.isfinite(values).all() else ""


def plan(resume: str) -> Plan:
    """`resume` is a program that hands `START` back. It is the same for every parent, and so is the prompt."""
    return Plan("", line.INSTRUCTIONS, partial(program, resume), LEAD, "\n#,", openers=OPENERS)


def program(resume: str, change: str) -> str:
    return warm.attach(line.finish(HEAD, TAIL, True, change), blocks.without_markers(resume))


def is_move(source: str | None) -> bool:
    return bool(DRAW.search(source or ""))


def in_brief(source: str) -> str:
    """For reading: the code that all moves share, as one line."""
    before, found, rest = source.partition(HEAD)
    change, _, rest = rest.partition("\n")
    parts = DRAW.split(rest, maxsplit=1)
    return f"{before}START = moved(START, by={change.strip()}){parts[-1]}" if found else source


def redrawn(source: str, random: Random) -> str:
    """The same move with other shapes, at another size."""
    reach = random.choice([-1, 1]) * 10 ** random.uniform(*REACH_DECADES)
    return DRAW.sub(f"START = moved(START, seed={random.getrandbits(31)}, reach={reach:.3g})", source, count=1)
