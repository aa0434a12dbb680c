"""The `constant` edit format, a baseline that needs no model: it moves one number, whatever the reply says."""

from random import Random

from upslope.buffers.records import Attempt
from upslope.envs.task import Task
from upslope.rl.small import constants
from upslope.rl.small.formula import FormulaEdit
from upslope.rl.types import Edit, NoEdit


class ConstantEdit(FormulaEdit):
    def __call__(self, task: Task, parent: Attempt, random: Random) -> Edit:
        if not (found := constants.find(code := parent.source or "", task.spec.formulas)):
            raise NoEdit("it has no number that may change")
        salt = random.random()

        def apply(reply: str) -> str:
            numbers = Random(f"{salt}/{reply}")
            chosen = numbers.choice(found)
            return constants.with_values(code, [chosen], [constants.moved(chosen.value, numbers)])

        return Edit("Say anything.", apply)
