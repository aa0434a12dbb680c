"""The `diff` edit format, in which the model writes SEARCH/REPLACE blocks."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from random import Random

from upslope.buffers.records import Attempt
from upslope.envs import blocks
from upslope.envs.task import Task
from upslope.rl.edits.reading import fixed_parts, scope
from upslope.rl.types import Edit, NoEdit

INSTRUCTIONS = """\
Improve the program's score.{scope} Give each change in this form:

<<<<<<< SEARCH
whole lines, copied exactly from the program
=======
the lines that take their place
>>>>>>> REPLACE"""
START, MIDDLE, END = (re.compile(rf"\s*{mark}\s*$") for mark in ("<{5,} *SEARCH", "={5,}", ">{5,} *REPLACE"))


def edit(task: Task, parent: Attempt, random: Random) -> Edit:
    code = parent.source or ""
    return Edit(INSTRUCTIONS.format(scope=scope(code)), partial(apply, code))


def apply(source: str, reply: str) -> str:
    """Make all of the changes or none, because half of an edit would be scored as if the model had meant it."""
    if not (changes := list(_changes(reply))):
        raise NoEdit("The reply has no SEARCH/REPLACE block.")
    for number, (old, new) in enumerate(changes, 1):
        lines = blocks.lines_of(source)
        edited = ["".join(lines[:at] + new + lines[at + len(old) :]) for at in _matches(lines, old)]
        if not edited:
            raise NoEdit(f"The SEARCH text of block {number} is not in the program.")
        # The same lines may also stand in a fixed part, earlier in the file.
        source = next((text for text in edited if fixed_parts(text) == fixed_parts(source)), edited[0])
    return source


def _changes(reply: str) -> Iterator[tuple[list[str], list[str]]]:
    halves: list[list[str]] = []
    for line in blocks.lines_of(reply):
        if START.match(line):
            halves = [[]]
        elif len(halves) == 1 and MIDDLE.match(line):
            halves.append([])
        elif len(halves) == 2 and END.match(line):
            yield halves[0], halves[1]
            halves = []
        elif halves:
            halves[-1].append(line)


def _matches(lines: list[str], old: list[str]) -> list[int]:
    """Where `old` stands: exactly if it does, or else apart from spaces at the ends of lines."""
    if not "".join(old).strip():
        return []
    views: list[Callable[[str], str]] = [str, str.rstrip]
    for view in views:
        text, wanted = list(map(view, lines)), list(map(view, old))
        if found := [at for at, line in enumerate(text) if line == wanted[0] and text[at : at + len(old)] == wanted]:
            return found[:20]
    return []
