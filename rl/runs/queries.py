"""A run's attempts, for people's own code."""

from collections.abc import Iterator
from typing import Any

from upslope.buffers.records import Attempt
from upslope.envs.errors import UserError, suggest
from upslope.envs.task import Task
from upslope.rl.runs.run import Run


class Queries:
    def __init__(self, run: Run) -> None:
        self.run = run

    def summary(self) -> dict[str, Any]:
        return self.run.summary()

    def get(self, id: int) -> Attempt:
        for record in self.run.db.select("id = ?", id):
            return record
        raise UserError(f"{self.run.folder} has no attempt {id}.")

    def best(self, task: str | None = None) -> Attempt:
        return self.run.best(self._task(task))

    def top(self, count: int, task: str | None = None) -> list[Attempt]:
        return self.run.top(self._task(task), count)

    def lineage(self, id: int) -> list[Attempt]:
        """The attempts from the seed to this one."""
        return [self.get(ancestor) for ancestor in self.run.db.lineage(id)]

    def solution(self, task: str | None = None) -> Any:
        """The best program's solution."""
        return self.run.db.details(self.run.best(self._task(task)).id).solution

    def attempts(
        self, task: str | None = None, status: str | None = None, origin: str | None = None
    ) -> Iterator[Attempt]:
        """The attempts that match, in order. They are read as they are needed."""
        wanted = {name: value for name, value in {"task": task, "status": status, "origin": origin}.items() if value}
        condition = " AND ".join(["1", *(f"+{name} = ?" for name in wanted)])
        return self.run.db.select(f"{condition} ORDER BY id", *wanted.values())

    def _task(self, id: str | None) -> Task:
        ids = [task.id for task in self.run.tasks]
        if id not in (None, *ids):
            raise UserError(f"{self.run.folder} has no task '{id}'. {suggest(str(id), ids)}")
        return self.run.task(id or ids[0])
