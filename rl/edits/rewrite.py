"""The `rewrite` edit format, in which the model is asked to write the editable blocks anew."""

from random import Random

from upslope.buffers.records import Attempt
from upslope.envs.task import Task
from upslope.rl.edits import reader
from upslope.rl.edits.applying import fixed_parts, scope
from upslope.rl.types import Edit


def edit(task: Task, parent: Attempt, random: Random) -> Edit:
    code = parent.source or ""
    what = "that code anew, markers included," if any(fixed_parts(code)) else "the whole new program"
    aim = f"Improve the program's score.{scope(code)}" if code else "Solve the problem as well as you can."
    return reader.edit_for(task, code, f"{aim} Write {what} in one fenced code block.")
