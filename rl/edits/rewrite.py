"""The `rewrite` edit format, in which the model writes the editable blocks anew."""

import re
from collections.abc import Iterator
from functools import partial
from random import Random

from upslope.buffers.records import Attempt
from upslope.envs import blocks
from upslope.envs.task import Task
from upslope.rl.edits.reading import fixed_parts, parts_of, scope
from upslope.rl.types import Edit, NoEdit

FENCE = re.compile(r"( *)(`{3,})([^`]*)$")


def edit(task: Task, parent: Attempt, random: Random) -> Edit:
    code = parent.source or ""
    what = "that code anew, markers included," if any(fixed_parts(code)) else "the whole new program"
    aim = f"Improve the program's score.{scope(code)}" if code else "Solve the problem as well as you can."
    return Edit(f"{aim} Write {what} in one fenced code block.", partial(apply, code))


def apply(parent: str, reply: str) -> str:
    """Put the reply's blocks in place of the parent's. Whatever the reply has outside its markers is left out."""
    code = max(_fenced(reply), key=len, default="")
    if not code.strip():
        raise NoEdit("The reply has no fenced code block.")
    parts, new = blocks.split(parent), parts_of(code)
    if len(new) != len(parts):
        raise NoEdit(f"The program has {len(parts) // 2} blocks, and the reply has {len(new) // 2}.")
    if any(parts[::2]):
        parts[1::2] = new[1::2]
        return "".join(parts)
    return blocks.without_markers(code)


def _fenced(reply: str) -> Iterator[str]:
    opening, body = None, list[str]()
    for line in blocks.lines_of(reply):
        fence = FENCE.match(line)
        if not opening:
            opening, body = fence, []
        elif fence and len(fence[2]) >= len(opening[2]) and not fence[3].strip():
            yield "".join(body)
            opening = None
        else:
            body.append(line.removeprefix(opening[1]))
