"""Keeps best/ up to date, with the best programs' scores on the instances that the search does not see."""

import time
from collections.abc import Mapping
from typing import Self

from upslope.envs.judge import Judge
from upslope.envs.task import Task
from upslope.rl.exports import programs
from upslope.rl.run import BEST, Run

ASSESSMENT_SHARE = 0.1  # Of the run's time, at most, until its end.


class Results:
    """From the start of a block to its end, however that comes. Nothing that it measures reaches the search."""

    def __init__(self, run: Run, judges: Mapping[str, Judge]) -> None:
        self.run, self.judges = run, judges
        self.shown: dict[str, int] = {}
        self.began, self.spent = time.monotonic(), 0.0

    def refresh(self) -> None:
        for task in self.run.tasks:
            # Instances that are too long to search on whole are left for the end.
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
        for task in self.run.tasks if failure is None else []:
            self._assess(task)
            self._write()

    def _assess(self, task: Task) -> None:
        start = time.monotonic()
        for attempt in (self.run.best(task), self.run.seed(task)):
            for split in self.run.splits(task):
                if split not in self.run.db.assessments(attempt.id):
                    self.run.db.note_assessment(
                        attempt.id, split, self.judges[task.id].score(attempt.source or "", split)
                    )
                    self.shown.pop(task.id, None)
        self.spent += time.monotonic() - start

    def _write(self) -> None:
        for task in self.run.tasks:
            best = self.run.best(task).id
            if self.shown.get(task.id) != best or task.noisy:
                self._complete(task)
                programs.write_best(self.run, task, self.run.folder / BEST)
                self.shown[task.id] = best

    def _complete(self, task: Task) -> None:
        """Solutions are stored only for a new best, and another program can come to the top when that one falls."""
        db, best = self.run.db, self.run.best(task)
        if db.details(best.id).solution is None and db.details(self.run.seed(task).id).solution is not None:
            again = self.judges[task.id].score(best.source or "")
            if again.score == best.score:
                with db.durably():
                    db.revise(best.id, again, best.fitness, best.confirmed)
