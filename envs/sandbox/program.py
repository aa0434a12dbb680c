"""The verifier's side of the sandbox: a `Program` looks like a module and lives in another process."""

import functools
import os
import pickle
import signal
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import msgspec

from upslope.envs.errors import MachineError, UserError
from upslope.envs.outcome import Outcome, Status
from upslope.envs.sandbox.channel import PLAIN_ENVIRONMENT, Channel, TooLarge, spawn
from upslope.envs.sandbox.plain import unpack
from upslope.envs.sandbox.protocol import Ending, Policy
from upslope.envs.task import Limits

OWN_FAILURES = (Status.ERROR, Status.MEMORY, Status.INVALID)


class CandidateFailed(Exception):
    """Raised into the verifier. The failure is already on record, so catching this changes nothing."""


class Candidate:
    """One running program: its clock, and its first failure."""

    def __init__(self, channel: Channel, limits: Limits) -> None:
        self.channel, self.limits = channel, limits
        self.seconds = 0.0
        self.failure: Outcome | None = None
        self.vanished = False
        self.killed = False  # By a signal that may have come from outside.
        self.opened: list[str] = []  # Where it is traced.

    def ask(self, *request: Any, descriptors: Sequence[int] = ()) -> Any:
        if self.failure:
            raise CandidateFailed(self.failure.feedback)
        message = pickle.dumps(request)
        # The verifier's own clock is a timer, which stands still while the candidate works.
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
            self.fail(status if status in OWN_FAILURES else Status.ERROR, value if isinstance(value, str) else "")
        return value

    def fail(self, status: Status, feedback: str) -> NoReturn:
        self.failure = Outcome(status, feedback=feedback[:2000])
        raise CandidateFailed(self.failure.feedback) from None

    def settle(self, ending: Ending) -> None:
        """Complete the record with what the warden saw."""
        self.opened = list(map(os.fsdecode, ending.opened))
        if ending.breach:
            self.failure = Outcome(ending.breach[0], feedback=ending.breach[1])
        elif self.vanished and (code := ending.exit_code) is not None:
            self.killed = -code in (signal.SIGKILL, signal.SIGTERM)
            how = (
                f"exited with status {code}"
                if code >= 0
                else f"was ended by signal {-code} ({signal.strsignal(-code)})"
            )
            self.failure = Outcome(Status.ERROR, feedback=f"The program {how} before it answered.")
        if self.failure and ending.disk_full:
            raise MachineError(f"the disk that holds {tempfile.gettempdir()} is full")
        if self.failure and ending.output.strip():
            feedback = f"{self.failure.feedback}\nIts last output:\n{ending.output.rstrip()}"
            self.failure = Outcome(self.failure.status, feedback=feedback)


class Program:
    """What `evaluate` is given. Its functions run in the sandbox, and its variables are copied out."""

    def __init__(self, candidate: Candidate, module: str, source: str, seed: int | None = None) -> None:
        self.__candidate, self.__module = candidate, module
        self.__callable = candidate.ask("load", module, source, seed)
        if not isinstance(self.__callable, dict):
            candidate.fail(Status.INVALID, "The program sent something that is not an answer.")

    def __getattr__(self, name: str) -> Any:
        if name == "hand_over" and self.__module == "driver":  # Open files, which get numbers of their own in there.
            return lambda descriptors: self.__candidate.ask("files", descriptors=descriptors)
        if name not in self.__callable:
            raise AttributeError(f"The {self.__module} does not define `{name}`.", name=name, obj=self)
        if not self.__callable[name]:
            return self.__candidate.ask("get", self.__module, name)
        return lambda *args, **kwargs: self.__candidate.ask("call", self.__module, name, args, kwargs)


class Sandbox:
    """Runs candidates one after another, through a warden that starts on first use."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    @functools.cached_property
    def warden(self) -> Channel:
        environment = PLAIN_ENVIRONMENT | {"TMPDIR": tempfile.gettempdir(), "MALLOC_ARENA_MAX": "1"}
        # Some Pythons cannot start without these. The warden drops them before it forks.
        environment |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "HOME") if name in os.environ}
        environment |= {name: os.environ[name] for name in self.policy.variables if name in os.environ}
        self.process, channel = spawn("upslope.envs.sandbox.forkserver", environment)
        channel.send(msgspec.msgpack.encode(self.policy))
        if obstacle := channel.receive().decode():
            raise UserError(obstacle)
        return channel

    @contextmanager
    def start(self, limits: Limits) -> Iterator[Candidate]:
        """A fresh, confined process. When the block ends it is dead, and its record is complete."""
        ours, theirs = socket.socketpair()
        try:
            with ours:
                with theirs:
                    socket.send_fds(
                        self.warden.socket,
                        [round(limits.seconds + limits.verifier_seconds + 1).to_bytes(8)],
                        [theirs.fileno()],
                    )
                candidate = Candidate(Channel(ours), limits)
                confined = False
                with suppress(EOFError):
                    confined = bool(candidate.channel.receive())
                if confined:
                    yield candidate
                self.warden.send(b"stop")
                ending = msgspec.msgpack.decode(self.warden.receive(), type=Ending)
        except (EOFError, ConnectionError):
            raise MachineError("the sandbox's warden process died") from None
        if not confined:
            raise MachineError(f"the sandbox could not start a process: {ending.output.strip()}")
        candidate.settle(ending)

    def close(self) -> None:
        if "warden" in vars(self):
            with suppress(OSError):
                self.warden.socket.shutdown(socket.SHUT_RDWR)
            self.process.wait()


class Sandboxes:
    """One with scipy loaded, which saves half a second a program, and one without, which is quicker to fork."""

    def __init__(self, policy: Policy) -> None:
        self._open(policy)

    def change(self, **fields: Any) -> None:
        """Run the next candidates under another policy."""
        self.close()
        self._open(msgspec.structs.replace(self.light.policy, **fields))

    def _open(self, policy: Policy) -> None:
        grants, replace = policy.grants, msgspec.structs.replace
        scipy = [] if "scipy" in grants.deny_imports else ["scipy.optimize"]
        self.light = Sandbox(policy)
        self.heavy = Sandbox(replace(policy, grants=replace(grants, preload=scipy + grants.preload)))

    def suiting(self, source: str) -> Sandbox:
        return self.heavy if "scipy" in source else self.light

    def close(self) -> None:
        self.light.close()
        self.heavy.close()
