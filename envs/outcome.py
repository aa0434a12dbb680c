"""What came of judging a program."""

from enum import StrEnum
from typing import Any, Literal

import msgspec

# Which of a task's instances to use. `search` is `train`, with any instance that is too long cut down.
Split = Literal["search", "train", "held-out", "all"]


class Status(StrEnum):
    OK = "ok"
    NO_EDIT = "no_edit"  # The reply held no edit that could be applied.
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
