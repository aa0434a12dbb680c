"""A program is code, plus a solution to start from if it has one.

The two are stored and run as one text, in which the solution is a line that sets the variable `START`. So the program
can be rescored, exported and run alone like any other. Prompts and edits see the code without that line.
"""

import re
from typing import Any, NamedTuple, Self

from upslope.envs import blocks
from upslope.envs.task import MAX_PROGRAM_CHARS

REMARK = "  # The solution that this program starts from.\n"
START_LINE = re.compile(rf"^START = (.*){re.escape(REMARK)}", re.MULTILINE)
FUTURE_IMPORTS = re.compile(r"(?:.*\n)*from __future__ import .*\n")
# A variation is a program that only perturbs its solution, with random numbers that it seeds itself.
VARIATION = re.compile(r"^START = \w+\(START, seed=", re.MULTILINE)
START_GLOB, VARIATION_GLOB = "START = *", "*\nSTART = *(START, seed=*"  # For finding such programs in SQL.


class Program(NamedTuple):
    code: str
    start: str = ""  # The solution, as a Python literal. It is empty for a program that starts from nothing.

    @classmethod
    def parse(cls, source: str) -> Self:
        found = START_LINE.search(source) if REMARK in source else None
        return cls(source[: found.start()] + source[found.end() :], found[1]) if found else cls(source)

    @property
    def source(self) -> str:
        """The text that is stored and run. Code that never reads `START` is not given it."""
        if not self.start or not re.search(r"\bSTART\b", blocks.without_markers(self.code)):
            return self.code
        return prepend(f"START = {self.start}{REMARK}", self.code)


def literal(solution: Any) -> str:
    """A solution as a program's `start`. It is empty if there is none, or if it is too long for a program."""
    text = repr(solution)
    return text if solution is not None and len(text) + len(REMARK) <= 0.9 * MAX_PROGRAM_CHARS else ""


def prepend(lines: str, code: str) -> str:
    """Put lines before the code. Python insists that imports from `__future__` stay first."""
    future = FUTURE_IMPORTS.match(code) if "__future__" in code else None
    at = future.end() if future else 0
    return code[:at] + lines + code[at:]


def is_variation(source: str) -> bool:
    return bool(VARIATION.search(source))
