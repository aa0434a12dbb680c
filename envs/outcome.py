"""The result of scoring a program."""

from enum import StrEnum
from typing import Any, Literal

import msgspec

# Which of a task's instances to use. `search` is `train`, but with smaller samples of any instances that are too large.
Split = Literal["search", "train", "held-out", "all"]


class Status(StrEnum):
    OK = "ok"
    NO_EDIT = "no_edit"  # The reply held no edit that could be applied.
    MALFORMED = "malformed"  # In ideation, the reply was not the JSON or code that was asked for, even after retries.
    DUPLICATE = "duplicate"  # The program is already in the database, so it was not run.
    ERROR = "error"
    TIMEOUT = "timeout"
    MEMORY = "memory"
    INVALID = "invalid"  # The program ran, but the verifier refused its answer.


class Outcome(msgspec.Struct, frozen=True):
    status: Status
    score: float | None = None  # It is in the task's own units and direction, and None unless the status is `ok`.
    feedback: str = ""
    metrics: dict[str, Any] = {}
    solution: Any = None
    instances: list[Any] | None = None
    seconds: float = 0.0

    @property
    def vector(self) -> list[float]:
        """How the program behaved: its score on each instance, or its one score where the task reports no others."""
        each = [item.get("score") if isinstance(item, dict) else item for item in self.instances or []]
        numbers = [float(score) for score in each if isinstance(score, int | float)]
        return numbers if numbers and len(numbers) == len(each) else [self.score or 0.0]
