"""What the verifier's process and the warden tell each other."""

from typing import Literal

import msgspec

from upslope.envs.outcome import Status
from upslope.envs.task import Grants, Limits

Mode = Literal["confined", "limits"]
RANDOM_SEED = 0  # The same for every candidate of a task without noise, so that `upslope score` reproduces a run.


class Policy(msgspec.Struct, frozen=True):
    mode: Mode
    limits: Limits
    grants: Grants
    hidden: list[str]  # Paths that stay unreadable even if they lie among Python's libraries.
    listed: list[str] = []  # Paths that appear in the working folder, and whose names can be seen.
    readable: list[str] = []  # Those of their files and folders that can be read.
    traced: bool = False  # Note which files the candidate opens.

    @property
    def variables(self) -> list[str]:
        """The names of the environment variables that a candidate keeps."""
        return [*self.grants.env, *(["CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH"] if self.grants.gpu else [])]


class Ending(msgspec.Struct, frozen=True):
    """How a candidate ended. All of its processes are dead by the time this is sent."""

    exit_code: int | None  # Negative for a signal.
    breach: tuple[Status, str] | None  # The limit that it was killed for.
    output: str
    disk_full: bool
    opened: list[bytes]  # Of a traced candidate.
