"""A task's instances, divided into those that the search sees and those that are held out."""

import hashlib
import random
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from upslope.envs.errors import UserError
from upslope.envs.outcome import Split
from upslope.envs.task import Task

TRAIN_SEED, HELD_OUT_SEED = 0, 1
Hooks = Callable[[str], Callable[[Any], Any] | None]  # This finds an optional function of evaluate.py by its name.
# This key keeps programs from predicting the verifier's random numbers. They cannot read this file, and the forkserver
# must never import it.
KEY = bytes.fromhex("5768296915e1a9e8394c4b753efa551a")


def seed_verifier(purpose: str) -> int:
    """Seed the global generators in a way that no program can repeat, and return a seed for other generators."""
    words = np.frombuffer(hashlib.blake2b(purpose.encode(), key=KEY, digest_size=20).digest(), "<u4")
    random.seed(words[1:].tobytes())
    np.random.seed(words[1:])
    return int(words[0] >> 1)


class Instances:
    """Each split is made when it is first needed, so a worker that only searches never holds the held-out one."""

    def __init__(self, task: Task, hook: Hooks) -> None:
        self.task, self.hook, self.files = task, hook, list(map(Path, task.data))
        if task.data and not hook("load_instances"):
            raise UserError(f"The task {task.id} takes no --data: it defines no `load_instances(paths)`.")
        self.exist = bool(task.data or hook("make_instances"))

    def of(self, split: Split) -> list[Any] | None:
        """The instances of a split, or None for a task that has no instances."""
        if split == "held-out" and not (self.exist and self.held_out):
            raise UserError(f"The task {self.task.id} has no held-out instances.")
        return getattr(self, split.replace("-", "_")) if self.exist else None

    def beyond_search(self) -> list[Split]:
        """The splits on which a result is worth measuring, besides the one that the search sees."""
        if not self.exist:
            return []
        splits: list[Split] = ["train"] if self.search is not self.train else []
        # Files are loaded now, so that a fault in one is found before the run and not after it.
        return splits + (["held-out"] if not self.files or self.held_out else [])

    @cached_property
    def search(self) -> list[Any]:
        """A task's `sample_instances` may replace the training instances by smaller ones. It returns None if not."""
        sample = self.hook("sample_instances")
        return (sample(self.train) if sample else None) or self.train

    @cached_property
    def train(self) -> list[Any]:
        return self._make(TRAIN_SEED) if not self.files else self._part(0)

    @cached_property
    def held_out(self) -> list[Any]:
        return self._make(HELD_OUT_SEED) if not self.files else self._part(1)

    @cached_property
    def all(self) -> list[Any]:
        return self._call("load_instances", self.files) if self.files else self.train + self.held_out

    def _make(self, seed: int) -> list[Any]:
        return self._call("make_instances", seed)

    def _part(self, which: int) -> list[Any]:
        """The training part (0) or the held-out part (1) of the user's data.

        Several files are divided by file, and one file by instance. A single instance is cut in two by the task.
        """
        if len(self.files) > 1:
            by_name = sorted(self.files, key=lambda file: (file.name, file))
            return self._call("load_instances", _divide(by_name)[which])
        if len(self.all) == 1 and (cut := self.hook("split_instance")):
            return [cut(self.all[0])[which]]
        return _divide(self.all)[which]

    def _call(self, name: str, subject: Any) -> list[Any]:
        function = self.hook(name)
        made = function(subject) if function else None
        if not isinstance(made, list | tuple) or not made:
            raise UserError(f"`{name}` of {self.task.verifier} must return a list with at least one instance.")
        return list(made)


def _divide(items: list[Any]) -> tuple[list[Any], list[Any]]:
    """Every third item, from the second on, is held out."""
    return [item for n, item in enumerate(items) if n % 3 != 1], items[1::3]
