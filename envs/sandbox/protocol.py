"""What the verifier's process and the warden tell each other."""

from typing import Literal

import msgspec

from upslope.envs.outcome import Status
from upslope.envs.task import Limits

Mode = Literal["confined", "limits"]
RANDOM_SEED = 0  # The same for every candidate, so that `upslope score` reproduces a run's scores.


class Policy(msgspec.Struct, frozen=True):
    mode: Mode
    limits: Limits
    hidden: list[str]  # Paths that stay unreadable even if they lie among Python's libraries.


class Ending(msgspec.Struct, frozen=True):
    """How a candidate ended. All of its processes are dead by the time this is sent."""

    exit_code: int | None  # Negative for a signal.
    breach: tuple[Status, str] | None  # The limit that it was killed for.
    output: str
    disk_full: bool
