"""The verifier's view of a sandboxed program: it looks like a module, but its functions run in another process.

The calls use the same `Channel` as rpc.py, but not its encoding. Requests are pickles, since the verifier is trusted.
Replies come from untrusted code, and reading a pickle can run any code, so they are plain data (see plain.py). They
also have a size limit and a deadline, and a bad reply is the program's failure, never an exception of its choosing.
"""

import os
import pickle
import signal
import socket
import tempfile
import time
from collections.abc import Sequence
from typing import Any, NoReturn

from upslope.envs.errors import MachineError
from upslope.envs.outcome import Outcome, Status
from upslope.envs.sandbox.channel import Channel, TooLarge
from upslope.envs.sandbox.plain import unpack
from upslope.envs.sandbox.protocol import ExitReport
from upslope.envs.task import Limits

REPORTABLE = (Status.ERROR, Status.MEMORY, Status.INVALID)  # The failures that a candidate may report about itself.


class CandidateFailed(Exception):
    """Raised in the verifier when the program fails. That is already recorded, so catching this changes nothing."""


class Candidate:
    """The process of one running program. This keeps the time that it has used, and its first failure."""

    def __init__(self, channel: Channel, limits: Limits) -> None:
        self.channel, self.limits = channel, limits
        self.seconds = 0.0
        self.failure: Outcome | None = None
        self.vanished = False  # Whether it closed the channel without answering.
        self.killed = False  # Whether it was ended by a signal that may have come from outside.
        self.opened: list[str] = []  # The files that it opened, if it was traced.

    def ask(self, *request: Any, descriptors: Sequence[int] = ()) -> Any:
        """Send a request to candidate.py, along with any open files, and return its answer."""
        if self.failure:
            raise CandidateFailed(self.failure.feedback)
        message = pickle.dumps(request)
        # The verifier's own time limit is an alarm, which we pause while the candidate works.
        verifier_left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        start = time.monotonic()
        try:
            return self._exchange(message, descriptors, deadline=start + self.limits.seconds - self.seconds)
        finally:
            self.seconds += time.monotonic() - start
            signal.setitimer(signal.ITIMER_REAL, verifier_left)

    def _exchange(self, message: bytes, descriptors: Sequence[int], deadline: float) -> Any:
        try:
            self.channel.send(message, deadline)
            if descriptors:
                socket.send_fds(self.channel.socket, [b"-"], descriptors)
            status, value = unpack(self.channel.receive(deadline, self.limits.answer_mb << 20))
            status = Status(status)
        except TimeoutError:
            self.fail(Status.TIMEOUT, f"The program ran for more than {self.limits.seconds:g} seconds.")
        except (EOFError, ConnectionError):
            self.vanished = True
            self.fail(Status.ERROR, "The program ended without answering.")
        except (TooLarge, ValueError, TypeError, RecursionError, SyntaxError):
            self.fail(Status.INVALID, "The program sent something that is not an answer.")
        if status != Status.OK:
            self.fail(status if status in REPORTABLE else Status.ERROR, value if isinstance(value, str) else "")
        return value

    def fail(self, status: Status, feedback: str) -> NoReturn:
        self.failure = Outcome(status, feedback=feedback[:2000])
        raise CandidateFailed(self.failure.feedback) from None

    def record_exit(self, report: ExitReport) -> None:
        """Add what the forkserver saw, which may explain a failure better than the broken channel did."""
        self.opened = list(map(os.fsdecode, report.opened))
        if report.violation:
            status, feedback = report.violation
            self.failure = Outcome(status, feedback=feedback)
        elif self.vanished and (code := report.exit_code) is not None:
            self.killed = -code in (signal.SIGKILL, signal.SIGTERM)
            how = (
                f"exited with status {code}"
                if code >= 0
                else f"was ended by signal {-code} ({signal.strsignal(-code)})"
            )
            self.failure = Outcome(Status.ERROR, feedback=f"The program {how} before it answered.")
        if self.failure and report.disk_full:
            raise MachineError(f"the disk that holds {tempfile.gettempdir()} is full")
        if self.failure and report.output.strip():
            feedback = f"{self.failure.feedback}\nIts last output:\n{report.output.rstrip()}"
            self.failure = Outcome(self.failure.status, feedback=feedback)


class Program:
    """What `evaluate` is given. Its functions run in the sandbox, and its variables are copied out when they are read.

    Its own attributes have mangled names, so that they cannot hide any of the program's.
    """

    def __init__(self, candidate: Candidate, module: str, source: str, seed: int | None = None) -> None:
        self.__candidate, self.__module = candidate, module
        self.__is_callable = candidate.ask("load", module, source, seed)
        if not isinstance(self.__is_callable, dict):
            candidate.fail(Status.INVALID, "The program sent something that is not an answer.")

    def __getattr__(self, name: str) -> Any:
        if name == "hand_over" and self.__module == "driver":
            # This passes open files into the sandbox, and returns the descriptors that they have there.
            return lambda descriptors: self.__candidate.ask("files", descriptors=descriptors)
        if name not in self.__is_callable:
            raise AttributeError(f"The {self.__module} does not define `{name}`.", name=name, obj=self)
        if not self.__is_callable[name]:
            return self.__candidate.ask("get", self.__module, name)
        return lambda *args, **kwargs: self.__candidate.ask("call", self.__module, name, args, kwargs)
