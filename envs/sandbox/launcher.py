"""Starts sandboxed processes for the verifier, by asking a forkserver for them."""

import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from upslope.envs.errors import MachineError, UserError
from upslope.envs.sandbox.channel import PLAIN_ENVIRONMENT, Channel, spawn
from upslope.envs.sandbox.program import Candidate
from upslope.envs.sandbox.protocol import ExitReport, Policy
from upslope.envs.task import Limits


class Sandbox:
    """Runs candidates one after another, through a forkserver that is started on first use."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.running: tuple[subprocess.Popen[bytes], Channel] | None = None

    @contextmanager
    def start(self, limits: Limits) -> Iterator[Candidate]:
        """Start a fresh, confined process. When the block ends it is dead, and `Candidate.failure` is final."""
        ours, theirs = socket.socketpair()
        try:
            with ours:
                with theirs:
                    forkserver = self._forkserver()
                    lifetime = round(limits.seconds + limits.verifier_seconds + 1)
                    socket.send_fds(forkserver.socket, [lifetime.to_bytes(8)], [theirs.fileno()])
                candidate = Candidate(Channel(ours), limits)
                confined = False
                with suppress(EOFError):  # The candidate's first message says that it is confined and ready.
                    confined = bool(candidate.channel.receive())
                if confined:
                    yield candidate
                forkserver.send(b"stop")
                report = msgspec.msgpack.decode(forkserver.receive(), type=ExitReport)
        except (EOFError, ConnectionError):
            raise MachineError("the sandbox's forkserver died") from None
        if not confined:
            raise MachineError(f"the sandbox could not start a process: {report.output.strip()}")
        candidate.record_exit(report)

    def open(self) -> None:
        """Start the forkserver now."""
        self._forkserver()

    def close(self) -> None:
        """End the forkserver, and wait until it has cleaned up."""
        if self.running:
            process, channel = self.running
            channel.shut_down()
            process.wait()

    def _forkserver(self) -> Channel:
        if not self.running:
            environment = PLAIN_ENVIRONMENT | {"TMPDIR": tempfile.gettempdir(), "MALLOC_ARENA_MAX": "1"}
            # Some Pythons cannot start without the first two. The forkserver drops them before it forks.
            passed_on = ("LD_LIBRARY_PATH", "HOME", *self.policy.variables)
            environment |= {name: os.environ[name] for name in passed_on if name in os.environ}
            process, channel = spawn("upslope.envs.sandbox.forkserver", environment)
            channel.send(msgspec.msgpack.encode(self.policy))
            if refusal := channel.receive().decode():
                raise UserError(refusal)
            self.running = process, channel
        return self.running[1]


class Sandboxes:
    """Two sandboxes under one policy.

    One has scipy loaded, which saves half a second for each program that uses it. The other is quicker to fork.
    """

    def __init__(self, policy: Policy) -> None:
        self._open(policy)

    def for_source(self, source: str) -> Sandbox:
        return self.with_scipy if "scipy" in source else self.without_scipy

    def change(self, **fields: Any) -> None:
        """Change some fields of the policy, for all later candidates."""
        self.close()
        self._open(replace(self.policy, **fields))

    def close(self) -> None:
        self.without_scipy.close()
        self.with_scipy.close()

    def _open(self, policy: Policy) -> None:
        self.policy, grants = policy, policy.grants
        scipy = [] if "scipy" in grants.deny_imports else ["scipy.optimize"]
        self.without_scipy = Sandbox(policy)
        self.with_scipy = Sandbox(replace(policy, grants=replace(grants, preload=scipy + grants.preload)))
