"""Runs shell commands in the sandbox, for programs that are not Python modules."""

import time
from typing import NamedTuple

from upslope.envs.formats.protocol import INSIDE
from upslope.envs.outcome import Status
from upslope.envs.sandbox.program import Candidate, Program

DRIVER = (INSIDE / "shell.py").read_text()
QUOTED_CHARS = 1800


class Ran(NamedTuple):
    status: int
    seconds: float  # By the verifier's clock, which nothing in the sandbox can reach.
    processor_seconds: float
    digest: str  # Of the whole standard output.
    output: str
    errors: str

    @property
    def waited(self) -> float:
        return self.seconds - self.processor_seconds

    @property
    def complaint(self) -> str:
        """What it printed, cut to fit a prompt. A compiler's first error matters most, and a test run's last words."""
        text = "\n".join(filter(None, (self.errors.strip(), self.output.strip())))
        half = QUOTED_CHARS // 2
        text = text if len(text) <= QUOTED_CHARS else f"{text[:half]}\n[...]\n{text[-half:]}"
        return text or f"It printed nothing, and its exit status was {self.status}."


class Shell:
    def __init__(self, candidate: Candidate, environment: dict[str, str]) -> None:
        self.driver, self.environment = Program(candidate, "driver", DRIVER), environment

    def run(self, command: str, folder: str | None = None, input: str = "") -> Ran:
        start = time.perf_counter()
        status = self.driver.run(command, self.environment, folder, input)
        return Ran(status, time.perf_counter() - start, *self.driver.report())


class SourceFile:
    """What `evaluate` is given for a program in another language than Python. `file` is its name in the sandbox."""

    def __init__(self, candidate: Candidate, environment: dict[str, str], file: str, source: str) -> None:
        self._candidate, self._shell, self.file = candidate, Shell(candidate, environment), file
        self._shell.driver.write(file, source)

    def run(self, command: str, input: str = "") -> str:
        """Run a shell command beside the file, and return what it printed. If it fails, so has the program."""
        if (ran := self._shell.run(command, input=input)).status:
            self._candidate.fail(Status.ERROR, f"`{command[:100]}` failed:\n{ran.complaint}")
        return ran.output
