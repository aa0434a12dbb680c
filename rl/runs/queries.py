"""A run's attempts, for people's own code."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from upslope.buffers.database import STEP
from upslope.buffers.records import MAX_WIDTH
from upslope.envs.errors import UserError, suggest
from upslope.envs.task import Task
from upslope.rl.runs.run import Run


class Record(NamedTuple):
    id: int
    step: int
    task: str
    origin: str  # seed, imported, reply or tuned.
    parent: int | None
    twin: int | None  # For a duplicate: the first attempt with the same program.
    status: str | None  # None while it waits to be judged.
    score: float | None
    reward: float | None
    advantage: float | None
    tokens: int
    seconds: float
    feedback: str
    prompt: str | None
    prefill: str | None  # The start of the model's turn, which the reply continues.
    reply: str | None
    source: str | None


class Queries:
    def __init__(self, run: Run) -> None:
        self.run = run

    def summary(self) -> dict[str, Any]:
        return self.run.summary()

    def get(self, id: int) -> Record:
        for record in self._select("a.id = ?", id):
            return record
        raise UserError(f"{self.run.folder} has no attempt {id}.")

    def best(self, task: str | None = None) -> Record:
        return self.get(self.run.best(self._task(task)).id)

    def top(self, count: int, task: str | None = None) -> list[Record]:
        return [self.get(attempt.id) for attempt in self.run.top(self._task(task), count)]

    def lineage(self, id: int) -> list[Record]:
        """From the seed to this attempt."""
        return [self.get(ancestor) for ancestor in self.run.db.lineage(id)]

    def solution(self, task: str | None = None) -> Any:
        """The best program's."""
        return self.run.db.details(self.run.best(self._task(task)).id).solution

    def attempts(
        self, task: str | None = None, status: str | None = None, origin: str | None = None
    ) -> Iterator[Record]:
        """In order, and read as they are needed."""
        wanted = {name: value for name, value in {"task": task, "status": status, "origin": origin}.items() if value}
        return self._select(" AND ".join(["1", *(f"+{name} = ?" for name in wanted)]), *wanted.values())

    def _task(self, id: str | None) -> Task:
        ids = [task.id for task in self.run.tasks]
        if id not in (None, *ids):
            raise UserError(f"{self.run.folder} has no task '{id}'. {suggest(str(id), ids)}")
        return self.run.task(id or ids[0])

    def _select(self, where: str, *values: Any) -> Iterator[Record]:
        columns = [{"id": "a.id", "step": f"a.{STEP}", "prompt": "user"}.get(name, name) for name in Record._fields]
        prompts = f"LEFT JOIN prompts p ON origin = 'reply' AND p.id = a.id - a.id % {MAX_WIDTH}"
        query = f"SELECT {', '.join(columns)} FROM attempts a {prompts} WHERE {where} ORDER BY a.id"
        return map(Record._make, self.run.db.sql.execute(query, values))
