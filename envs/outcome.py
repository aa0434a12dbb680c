"""What came of judging a program."""

from enum import StrEnum
from typing import Any, Literal

import msgspec

# Which of a task's instances to use. `search` is `train`, with any instance that is too long cut down.
Split = Literal["search", "train", "held-out", "all"]


class Status(StrEnum):
    OK = "ok"
    NO_EDIT = "no_edit"  # The reply held no edit that could be applied.
    MALFORMED = "malformed"  # In ideation: even after retries, the reply was not the JSON or code that was asked for.
    DUPLICATE = "duplicate"  # The program is already in the database, so it was not run.
    ERROR = "error"
    TIMEOUT = "timeout"
    MEMORY = "memory"
    INVALID = "invalid"  # It ran, and its answer was refused.


class Outcome(msgspec.Struct, frozen=True):
    status: Status
    score: float | None = None  # Only when `ok`; in the task's own units and direction.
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
