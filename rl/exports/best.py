"""Keeps best/ up to date, with the best programs' scores on the instances that the search does not see."""

import time
from collections.abc import Sequence
from typing import Self

from upslope.envs import files
from upslope.envs.task import Task
from upslope.rl.exports import programs
from upslope.rl.runs.confirming import assess
from upslope.rl.runs.run import BEST, CLOSED_STEPS, Run
from upslope.rl.types import Problem

ASSESSMENT_SHARE = 0.1  # While a run goes on, scoring on unseen instances may take at most this share of its time.


class BestFolder:
    """A context manager that writes the folder on entry, on each refresh and on exit. It never affects the search."""

    def __init__(self, run: Run, problems: Sequence[Problem]) -> None:
        self.run, self.verifiers = run, {problem.task.id: problem.verifier for problem in problems}
        self.shown: dict[str, tuple[int, int, int]] = {}
        self.began, self.spent = time.monotonic(), 0.0

    def refresh(self) -> None:
        files.write(self.run.folder / CLOSED_STEPS, str(self.run.db.last_step()))
        for task in self.run.tasks:
            # A task has a `train` split if its instances are too long to search on whole. Those are scored only at the
            # end.
            if "train" not in self.run.splits(task) and self.spent <= ASSESSMENT_SHARE * (
                time.monotonic() - self.began
            ):
                self._assess(task)
        self._write()

    def __enter__(self) -> Self:
        self._write()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._write()
        if failure is None:
            for task in self.run.tasks:
                self._assess(task)
                self._write()

    def _assess(self, task: Task) -> None:
        start = time.monotonic()
        for attempt in (self.run.best(task), self.run.seed(task)):
            for split in self.run.splits(task):
                if split not in self.run.db.assessments(attempt.id):
                    self.run.db.note_assessment(attempt.id, split, assess(self.verifiers[task.id], attempt, split))
                    self.shown.pop(task.id, None)
        self.spent += time.monotonic() - start

    def _write(self) -> None:
        for task in self.run.tasks:
            best, seed = self.run.best(task), self.run.seed(task)
            if self.shown.get(task.id) != (now := (best.id, best.confirmed, seed.confirmed)):
                programs.write_best(self.run, task, self.run.folder / BEST)
                self.shown[task.id] = now
