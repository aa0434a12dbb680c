"""What the verifier's process and the forkserver tell each other."""

from typing import Literal

import msgspec

from upslope.envs.outcome import Status
from upslope.envs.task import Grants, Limits

Mode = Literal["confined", "limits"]  # `limits` applies the limits on time and memory, but no confinement.
# Every program of a task without noise gets this random seed, so that `upslope score` reproduces a run's scores.
RANDOM_SEED = 0


class Policy(msgspec.Struct, frozen=True):
    """What the candidates of one forkserver may do."""

    mode: Mode
    limits: Limits
    grants: Grants
    hidden: list[str]  # Paths that stay unreadable even if they lie among Python's libraries.
    listed: list[str] = []  # Paths that are linked into the working folder, and that can be listed but not read.
    readable: list[str] = []  # The files and folders among those that can also be read.
    traced: bool = False  # Whether to record which files a candidate opens.
    builds: bool = False  # Whether it runs compilers and build tools, which need a few more system calls.
    # A folder that it can write to, and that is not emptied. The folder around it is removed when the forkserver ends.
    workspace: str | None = None

    @property
    def variables(self) -> list[str]:
        """The names of the environment variables that a candidate keeps."""
        return [*self.grants.env, *(["CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH"] if self.grants.gpu else [])]


class ExitReport(msgspec.Struct, frozen=True):
    """How a candidate ended. All of its processes are dead by the time this is sent."""

    exit_code: int | None  # It is negative for a signal.
    violation: tuple[Status, str] | None  # The status and the feedback, if it broke a limit.
    output: str  # The end of what it printed.
    disk_full: bool
    opened: list[bytes]  # The paths that it opened, if it was traced.
