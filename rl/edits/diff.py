"""The `diff` edit format, in which the model is asked for SEARCH/REPLACE blocks."""

from random import Random

from upslope.buffers.records import Attempt
from upslope.envs.task import Task
from upslope.rl.edits import reader
from upslope.rl.edits.applying import scope
from upslope.rl.types import Edit

INSTRUCTIONS = """\
Improve the program's score.{scope} Give each change in this form:

<<<<<<< SEARCH
whole lines, copied exactly from the program
=======
the lines that take their place
>>>>>>> REPLACE"""


def edit(task: Task, parent: Attempt, random: Random) -> Edit:
    code = parent.source or ""
    return reader.edit_for(task, code, INSTRUCTIONS.format(scope=scope(task, code)))
