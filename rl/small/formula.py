"""What the edit formats for small models share."""

from collections.abc import Sequence

from upslope.buffers.records import Attempt
from upslope.envs.errors import UserError
from upslope.envs.task import Task


class FormulaEdit:
    """An edit format that changes one expression of a Python program."""

    def __init__(self, warm_start: bool) -> None:
        self.warm_start = warm_start

    @staticmethod
    def check(*, edit: str, tasks: Sequence[Task]) -> None:
        for task in tasks:
            if not (task.is_python and task.seed):
                raise UserError(f"`--edit {edit}` needs a seed in Python, which {task.id} does not have.")

    def can_edit(self, program: Attempt) -> bool:
        """A solution that the tuner has polished has no formula left to edit."""
        return self.warm_start or not program.program.start
