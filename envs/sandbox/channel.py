"""Sends whole messages over a socket, and starts child processes that are connected by one."""

import multiprocessing
import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress

# A fixed hash seed and one thread for numerical libraries make a program's score depend on its source alone.
PLAIN_ENVIRONMENT = {"PYTHONHASHSEED": "0"} | dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


class TooLarge(ValueError):
    """A message is longer than its limit."""


class Channel:
    """One end of a connection, on which each message is preceded by its length.

    A peer that has gone raises `EOFError`. A deadline is a value of `time.monotonic()`, and missing it raises
    `TimeoutError`. Unlike `multiprocessing`'s connections, this keeps the deadline even if the peer stops in the middle
    of a message, as an untrusted one might.
    """

    def __init__(self, end: socket.socket) -> None:
        self.socket = end

    def send(self, message: bytes, deadline: float | None = None) -> None:
        self._set_deadline(deadline)
        try:
            self.socket.sendall(len(message).to_bytes(8) + message)
        except ConnectionError:
            raise EOFError from None

    def receive(self, deadline: float | None = None, limit: int = sys.maxsize) -> bytes:
        size = int.from_bytes(self._read(8, deadline))
        if size > limit:
            raise TooLarge
        return self._read(size, deadline)

    def shut_down(self) -> None:
        """End the connection for both sides. A thread that is waiting in `receive` gets `EOFError`."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.shut_down()
        self.socket.close()

    def _read(self, size: int, deadline: float | None) -> bytes:
        chunks = []
        while size:
            self._set_deadline(deadline)
            try:
                chunk = self.socket.recv(min(size, 1 << 18))
            except ConnectionError:
                raise EOFError from None
            if not chunk:
                raise EOFError
            chunks.append(chunk)
            size -= len(chunk)
        return b"".join(chunks)

    def _set_deadline(self, deadline: float | None) -> None:
        if deadline is not None:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            self.socket.settimeout(left)


def spawn(module: str, environment: Mapping[str, str]) -> tuple[subprocess.Popen[bytes], Channel]:
    """Run `module` in a child process, with a channel as its standard input.

    The child gets a session of its own, so Ctrl-C reaches only the main process. Children end as their channels close.
    """
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", "-u", "-m", module]
        process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=2, env=environment, start_new_session=True)
    return process, Channel(ours)


def channel_to_parent() -> Channel:
    """The child's end of `spawn`. Standard input is left empty, so that no stray read can reach the channel."""
    end = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as empty:
        os.dup2(empty.fileno(), 0)
    return Channel(end)


def fork_by_default() -> None:
    """Make `multiprocessing` start its processes by forking.

    Its default, a fork server, needs a socket that the sandbox forbids, and cannot import a program that has no file.
    We do not call `set_start_method`, because a program's own call of it would then fail.
    """
    if sys.platform == "linux":
        vars(multiprocessing.context._default_context)["_default_context"] = multiprocessing.get_context("fork")
