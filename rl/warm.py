"""Children that start from their parent's solution.

The solution is one line of the program's own source, so the program can be rescored, exported and run alone like any
other. Prompts, edits and the tuner see the program without that line.
"""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from upslope.envs import blocks
from upslope.envs.task import MAX_PROGRAM_CHARS, Task

LINE = re.compile(r"^START = .*  # The solution that this program starts from\.\n", re.MULTILINE)
FUTURE = re.compile(r"(?:.*\n)*from __future__ import .*\n")
NOTE = "The global variable `START` holds the current program's solution, {}. The new program may start from it."


def line_for(solution: Any) -> str:
    """Nothing, where there is no solution or it would leave the program too little room."""
    line = f"START = {solution!r}  # The solution that this program starts from.\n"
    return line if solution is not None and len(line) <= 0.9 * MAX_PROGRAM_CHARS else ""


def numbers(solution: Any) -> np.ndarray:
    """Empty, unless the solution is a list or a table of numbers."""
    with suppress(TypeError, ValueError, OverflowError):
        if (values := np.array(solution, float)).ndim:
            return values
    return np.empty(0)


def detach(source: str) -> tuple[str, str]:
    """The line with the solution, if there is one, and the rest."""
    found = LINE.search(source)
    return (found[0], source[: found.start()] + source[found.end() :]) if found else ("", source)


def attach(line: str, body: str) -> str:
    if not line or not re.search(r"\bSTART\b", blocks.without_markers(body)):
        return body
    at = future.end() if "__future__" in body and (future := FUTURE.match(body)) else 0
    return body[:at] + line + body[at:]


def note(solution: Any) -> str:
    return NOTE.format(f"a list of {len(solution)} items" if isinstance(solution, list) else "as plain data")


def resuming(task: Task) -> str:
    """The seed, with the task's `resume` for its first block: a program that only hands `START` back."""
    parts = blocks.split(task.seed)
    return "".join([parts[0], (task.spec.resume or "").removesuffix("\n") + "\n", *parts[2:]])
