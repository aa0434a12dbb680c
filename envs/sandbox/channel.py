"""Framed messages between processes."""

import multiprocessing
import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping

# The hash seed is fixed so that a program's score depends on its source alone.
PLAIN_ENVIRONMENT = {"PYTHONHASHSEED": "0"} | dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)


class TooLarge(ValueError):
    pass


class Channel:
    """One end of a socket pair. A peer that has gone raises EOFError; a missed deadline, TimeoutError."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end

    def send(self, message: bytes, deadline: float | None = None) -> None:
        self._wait_until(deadline)
        try:
            self.socket.sendall(len(message).to_bytes(8) + message)
        except ConnectionError:
            raise EOFError from None

    def receive(self, deadline: float | None = None, limit: int = sys.maxsize) -> bytes:
        size = int.from_bytes(self._read(8, deadline))
        if size > limit:
            raise TooLarge
        return self._read(size, deadline)

    def _read(self, size: int, deadline: float | None) -> bytes:
        chunks = []
        while size:
            self._wait_until(deadline)
            try:
                chunks.append(self.socket.recv(min(size, 1 << 18)))
            except ConnectionError:
                raise EOFError from None
            if not chunks[-1]:
                raise EOFError
            size -= len(chunks[-1])
        return b"".join(chunks)

    def _wait_until(self, deadline: float | None) -> None:
        if deadline is not None:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            self.socket.settimeout(left)


def spawn(module: str, environment: Mapping[str, str]) -> tuple[subprocess.Popen[bytes], Channel]:
    """Start `module` with a channel as its standard input.

    It gets a session of its own: Ctrl-C reaches only the trainer, and the rest end as their channels close.
    """
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", "-u", "-m", module]
        process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=2, env=environment, start_new_session=True)
    return process, Channel(ours)


def channel_to_parent() -> Channel:
    """The other end of `spawn`. Standard input is left empty, so that no stray read can reach the channel."""
    end = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as empty:
        os.dup2(empty.fileno(), 0)
    return Channel(end)


def fork_by_default() -> None:
    """Make `multiprocessing` fork. Its fork server needs a socket, and cannot import a program that has no file."""
    if sys.platform == "linux":  # After `set_start_method`, a program's own call of it would fail.
        vars(multiprocessing.context._default_context)["_default_context"] = multiprocessing.get_context("fork")
