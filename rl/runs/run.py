"""A run's folder: the database, the resolved settings, checkpoints and best/."""

import fcntl
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import stdev
from typing import Any, Self

import msgspec

from upslope.buffers import stats
from upslope.buffers.database import Database
from upslope.buffers.records import LAST_STEP, Attempt, Key, random_for
from upslope.buffers.schema import damaged
from upslope.envs.errors import UserError
from upslope.envs.outcome import Outcome, Split
from upslope.envs.task import Task
from upslope.rl.options import PLUGINS
from upslope.rl.registry import is_custom
from upslope.rl.runs import interventions, speed_ups, spending, stored_settings
from upslope.rl.runs.caveats import caveats_of
from upslope.rl.training import checkpoints

DATABASE, CONFIG, BEST = "run.db", "config.yaml", "best"
# This file holds the number of closed steps, so that we notice a copy of the database that lacks some.
CLOSED_STEPS = f"{BEST}/.steps"
BASELINES = 3


class Run:
    def __init__(self, folder: Path, db: Database) -> None:
        self.folder, self.db = folder, db
        self.config = stored_settings.read(db)
        self.tasks = db.fact("tasks", list[Task])
        self.learns = db.fact("learns", bool)
        self._splits = db.fact("splits", dict[str, list[Split]])

    @classmethod
    @contextmanager
    def open(cls, folder: Path, write: bool = False) -> Iterator[Self]:
        if not exists(folder):
            raise UserError(
                f"{folder} is not a run: {f'it has no {DATABASE}' if folder.exists() else 'no such folder'}."
            )
        with Database.open(folder / DATABASE, write) as db:
            try:
                yield cls(folder, db)
            except msgspec.DecodeError as error:
                raise damaged(folder / DATABASE, error) from None

    @property
    def command(self) -> str:
        return command_for(self.config.strategy, self.learns)

    def seed(self, task: Task) -> Attempt:
        return self.db.attempt(Key(0, [each.id for each in self.tasks].index(task.id)).id)

    def best(self, task: Task, through_step: int = LAST_STEP) -> Attempt:
        """The program to report. A higher score on record may be luck, until confirming.py has checked it."""
        top = self.db.best(task.id, task.noisy, Key(through_step + 1)) or self.seed(task)
        if not (best := self.db.confirmed_best(task.id, through_step)):
            return top
        # A stored solution can be verified at any time, so one from an interrupted step is reported at once.
        is_new = Key.of(top.id).step > self.db.last_step() and not best.confirmed
        return top if is_new and self.db.details(top.id).solution is not None else best

    def top(self, task: Task, count: int) -> list[Attempt]:
        """The best program, and those with the next best scores."""
        best = self.best(task)
        return [best, *(each for each in self.db.top(task.id, count, best.fitness or 0.0) if each.id != best.id)][
            :count
        ]

    def front(self, task: Task) -> list[Attempt]:
        """The Pareto front, from the best in the first objective down."""
        return [self.db.attempt(id) for _, id in sorted(stats.front(self.db, task), reverse=True)]

    def is_protected(self, task: Task) -> bool:
        """Whether the scores were worked out where no program could reach."""
        return task.is_protected and self.db.fact("sandbox", str) == "confined"

    def task(self, id: str) -> Task:
        return next(task for task in self.tasks if task.id == id)

    def splits(self, task: Task) -> list[Split]:
        return self._splits[task.id]

    def seeds(self, purpose: str, key: Key, count: int) -> list[int]:
        """Random seeds for running programs again."""
        return random_for(self.config.seed, purpose, key.id).sample(range(1 << 31), count)

    def scores(self, task: Task, assessed: Mapping[str, Outcome] = {}, of: Attempt | None = None) -> dict[str, Any]:
        """The scores of the best program and the seed. Those on unseen instances are None until they are measured."""
        best, seed = of or self.best(task), self.seed(task)
        scores: dict[str, Any] = {"seed_score": seed.score, "best_score": best.score}
        for name, attempt in (("seed", seed), ("best", best)):
            runs = self.db.reruns(attempt.id).values()
            scores |= {f"{name}_runs": attempt.confirmed or 1, f"{name}_spread": stdev(runs) if len(runs) > 1 else None}
        if task.is_timed:
            scores["best_interval"] = speed_ups.interval(list(self.db.reruns(best.id).values()))
        assessed = self.db.assessments(best.id) | dict(assessed)
        for prefix, outcomes in (("", assessed), ("seed_", self.db.assessments(seed.id))):
            for split in self.splits(task):
                name, outcome = prefix + split.replace("-", "_"), outcomes.get(split)
                scores |= {f"{name}_score": outcome and outcome.score, f"{name}_status": outcome and outcome.status}
        for split in self.splits(task):
            measured = [assessed.get(split), self.db.assessments(seed.id).get(split)]
            if found := _baselines(task, *(outcome.metrics for outcome in measured if outcome)):
                scores[f"{split.replace('-', '_')}_baselines"] = found
        scores |= {"baselines": found} if (found := _baselines(task, best.metrics, seed.metrics)) else {}
        scores["best_origin"] = best.origin
        scores["score_protected"] = self.is_protected(task)
        metrics = self.db.details(best.id).metrics if task.adapter else {}
        warnings = caveats_of(task, best, scores, assessed, metrics)
        if (
            any(each.attempt for each in interventions.recorded(self.db))
            and self.db.attempt(self.db.lineage(best.id)[0]).origin == "user"
        ):
            how = "is one" if best.origin == "user" else "descends from one"
            warnings.append(
                f"The reported program of {task.id} {how} that the user added, so the gain is not all the model's."
            )
        return scores | {"warnings": warnings}

    def summary(self) -> dict[str, Any]:
        statuses, (tokens, seconds) = stats.statuses(self.db), stats.spent(self.db)
        checkpoint = checkpoints.newest(self.folder)
        tasks = {
            task.id: {
                "direction": task.spec.direction,
                **self.scores(task),
                "best_step": Key.of(self.best(task).id).step,
                "diversity": stats.diversity(self.db, task.id),
                "diversity_no_worse_than_seed": stats.diversity(self.db, task.id, self.seed(task).fitness or 0.0),
                **({"objectives": task.spec.objectives} if task.spec.objectives else {}),
                **({"pareto": list(map(_in_brief, self.front(task)))} if task.spec.objectives else {}),
            }
            for task in self.tasks
        }
        return {
            "run": str(self.folder),
            "command": self.command,
            "model": self.config.model,
            "preset": self.config.preset,
            "plugins": {kind: name for kind in PLUGINS if is_custom(name := getattr(self.config, kind))},
            "step": max(self.db.last_step(), 0),
            "attempts": sum(statuses.values()),
            "trials": sum(stats.statuses(self.db, "tuned").values()),
            "statuses": {status: count for status, count in statuses.items() if count},
            "truncated": stats.truncated(self.db),
            **tasks[self.tasks[0].id],
            "tasks": tasks,
            "tokens": tokens,
            "usage": msgspec.to_builtins(spending.usage_of(self.db)),
            "interventions": [
                {"step": each.step, "kind": each.kind, "text": each.in_words}
                for each in interventions.recorded(self.db)
            ],
            "seconds": msgspec.to_builtins(seconds),
            "sandbox": self.db.fact("sandbox", str),
            "best": str(self.folder / BEST),
            "checkpoint": str(checkpoint) if checkpoint else None,
        }


def _baselines(task: Task, *metrics: Mapping[str, Any]) -> dict[str, float]:
    """The scores of the well-known methods that the task names, or else of its best few."""
    given: dict[str, Any] = next((each["baselines"] for each in metrics if isinstance(each.get("baselines"), dict)), {})
    scores = {name: score for name, score in given.items() if type(score) in (int, float)}
    names = task.spec.baselines or sorted(scores, key=lambda name: -task.fitness(scores[name]))[:BASELINES]
    return {name: scores[name] for name in names if name in scores}


def _in_brief(attempt: Attempt) -> dict[str, Any]:
    return {name: getattr(attempt, name) for name in ("id", "step", "origin", "parent", "score", "fitness", "metrics")}


def command_for(strategy: str | None, learns: bool) -> str:
    return "train" if learns else "ideate" if strategy else "search"


def exists(folder: Path) -> bool:
    return (folder / DATABASE).exists()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the run's only writer. The kernel frees the lock however the process ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise UserError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    with _descriptor(folder) as descriptor:
        deadline = time.monotonic() + 2  # A writer that was just stopped may still be closing.
        while not _try_lock(descriptor, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise UserError(f"Another process is writing {folder}. Stop it first, or choose another --out.")
            time.sleep(0.05)
        try:
            yield
        finally:
            with suppress(OSError):
                folder.rmdir()  # Only if it is empty: a run that could not start leaves nothing behind.


def is_running(folder: Path) -> bool:
    with _descriptor(folder) as descriptor:
        return not _try_lock(descriptor, fcntl.LOCK_SH)


@contextmanager
def _descriptor(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
