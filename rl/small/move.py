"""The `move` edit format: the model writes a direction in which to move the parent's solution.

The direction is an expression over arrays that are drawn anew each time that it runs. A new term in a formula pays
only once, so a model has little to learn from it. A good move pays again and again.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import permutations
from random import Random
from typing import Any

import numpy as np

from upslope.buffers.records import Attempt
from upslope.envs import blocks
from upslope.envs.errors import UserError
from upslope.envs.program import Program, literal, prepend
from upslope.envs.task import Task
from upslope.rl.small import line
from upslope.rl.small.formula import FormulaEdit
from upslope.rl.types import Edit, Problem

SHAPES = ("x", "t", "noise", "wave", "bump", "spot", "step", "other")
PREFILL = f"{', '.join(SHAPES)} = random_arrays()\n# Multiply or add two of these arrays.\nchange ="
# Some are whole products, since a model that has found one good factor would put it after every other.
PREFIXES = (*[f" {shape}" for shape in SHAPES] * 2, *(f" {a} * {b}" for a, b in permutations(SHAPES, 2)))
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
ONLY_FOR_FORMULAS = "with moves, which change the solution and not the code. `--edit line` evolves formulas instead"
DRAW = re.compile(r"^START = moved\(START, .*", re.MULTILINE)


class MoveEdit:
    reply_tokens = 12

    def __init__(self, solution: Callable[[Attempt], Any]) -> None:
        self.solution = solution

    @staticmethod
    def check(*, problems: Sequence[Problem]) -> None:
        FormulaEdit.check(edit="move", tasks=[problem.task for problem in problems])
        for problem in problems:
            if reason := obstacle(problem):
                raise UserError(f"`--edit move` does not suit {problem.task.id}: {reason.rstrip('. ')}.")

    @staticmethod
    def ignores() -> dict[str, str]:
        return {"warm_start": ONLY_FOR_FORMULAS}

    def __call__(self, task: Task, parent: Attempt, random: Random) -> Edit:
        """The prompt is the same for every parent. One whose solution cannot be moved gets a `line` edit."""
        if not (start := start_at(self.solution(parent))):
            return line.edit_of(parent.source or "", random)
        apply, base = partial(code_for, resuming(task)), Program("", start)
        return Edit(line.INSTRUCTIONS, apply, PREFILL, "\n#,", forced_prefixes=PREFIXES, base=base, randomize=redrawn)


def suits(task: Task) -> bool:
    """A noisy task does not, because a walk would follow the noise."""
    return bool(task.is_python and task.spec.resume and not task.noisy)


def obstacle(problem: Problem) -> str | None:
    """Why the seed's solution cannot be moved, if it cannot. A small move is tried to find out."""
    task, solution = problem.task, problem.seed.solution
    if not suits(task):
        return "it is noisy" if task.noisy else "it has no `resume` in Python"
    longest = np.full(numbers(solution).shape, -np.pi * 1e-5)  # Once moved, every number has all its digits.
    if not (start := start_at(solution)) or not start_at(longest):
        return "its solution is not a list or table of numbers that fits into a program"
    code = DRAW.sub("START = moved(START, seed=0, reach=0.01)", code_for(resuming(task), "noise"))
    if (outcome := problem.verifier.score(Program(code, start).source)).score is None:
        return f"its `resume` gets `{outcome.status}` on a slightly moved solution. {outcome.feedback}"
    return None


def numbers(solution: Any) -> np.ndarray:
    """The solution as an array. It is empty unless the solution is a list or a table of numbers."""
    with suppress(TypeError, ValueError, OverflowError):
        if (values := np.array(solution, float)).ndim:
            return values
    return np.empty(0)


def start_at(solution: object) -> str:
    """The solution as a program's `start`. It is empty unless the solution is numbers, and fits into a program."""
    values = numbers(solution)
    return literal(values.tolist()) if values.size and np.isfinite(values).all() else ""


def resuming(task: Task) -> str:
    """The seed with the task's `resume` in place of its first block. That program only hands `START` back."""
    parts = blocks.split(task.seed)
    return "".join([parts[0], (task.spec.resume or "").removesuffix("\n") + "\n", *parts[2:]])


def code_for(resume: str, change: str) -> str:
    """A program that moves `START` along the expression `change`, and then hands it back."""
    return prepend(line.finish(HEAD, TAIL, True, change), blocks.without_markers(resume))


def is_move(source: str | None) -> bool:
    return bool(DRAW.search(source or ""))


def in_brief(source: str) -> str:
    """Shorten the code that all moves share to one line, for reading."""
    before, found, rest = source.partition(HEAD)
    change, _, rest = rest.partition("\n")
    parts = DRAW.split(rest, maxsplit=1)
    return f"{before}START = moved(START, by={change.strip()}){parts[-1]}" if found else source


def redrawn(source: str, random: Random) -> str:
    """The same move with other random arrays, at another size."""
    reach = random.choice([-1, 1]) * 10 ** random.uniform(*REACH_DECADES)
    return DRAW.sub(f"START = moved(START, seed={random.getrandbits(31)}, reach={reach:.3g})", source, count=1)
