"""What an adapter has been trained on, in its own run or distillation and in all of those before it."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from upslope.envs.task import Task
from upslope.rl.runs.run import Run, exists
from upslope.rl.training import checkpoints, distilled


class Seen(NamedTuple):
    tasks: list[tuple[str, str]]  # Each as its id and its digest.
    programs: set[bytes]  # As fingerprints.
    is_complete: bool  # False if a run in the adapter's past is gone. Then no task can be called unseen.

    @property
    def task_ids(self) -> list[str] | None:
        return list(dict.fromkeys(id for id, _ in self.tasks)) if self.is_complete else None

    def includes(self, task: Task) -> bool:
        """A copy of a task under another name has been seen too."""
        return any(task.id == id or digest_of(task) == digest for id, digest in self.tasks)


def digest_of(task: Task) -> str:
    start = task.files or task.seed
    return hashlib.sha256(f"{task.spec.direction} {task.statement} {start}".encode()).hexdigest()


def seen_by(adapter: Path) -> Seen:
    folder, tasks, programs = adapter.parent.parent, [], set()
    if record := distilled.read(folder):
        tasks, programs = list(record.tasks.items()), set(map(bytes.fromhex, record.programs))
        origin = record.checkpoint
    elif exists(folder):
        with Run.open(folder) as run:
            origin = run.config.checkpoint
            if run.learns and adapter.name != checkpoints.name_of(0):
                tasks = [(task.id, digest_of(task)) for task in run.tasks]
                programs = {each for (each,) in run.db.sql.execute("SELECT fingerprint FROM attempts") if each}
    else:
        return Seen([], set(), is_complete=False)
    if not origin or Path(origin).parent == adapter.parent:
        return Seen(tasks, programs, is_complete=True)
    earlier = seen_by(Path(origin))
    return Seen(earlier.tasks + tasks, earlier.programs | programs, earlier.is_complete)
