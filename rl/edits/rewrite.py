"""The `rewrite` edit format, in which the model is asked to write the editable blocks anew."""

from random import Random

from upslope.buffers.records import Attempt
from upslope.envs import fileset
from upslope.envs.task import Task
from upslope.rl.edits import reader
from upslope.rl.edits.applying import is_marked, scope
from upslope.rl.types import Edit


def edit(task: Task, parent: Attempt, random: Random) -> Edit:
    code = parent.source or ""
    what = "that code anew, markers included," if is_marked(task, code) else "the whole new program"
    what = "each file that you change, whole," if len(task.files) > 1 else what
    is_begun = any(fileset.files_of(task, code).values())
    aim = f"Improve the program's score.{scope(task, code)}" if is_begun else "Solve the problem as well as you can."
    return reader.edit_for(task, code, f"{aim} Write {what} in one fenced code block.")
