"""Lets `multiprocessing` work in the sandbox.

Its locks are named semaphores in /dev/shm, which the sandbox keeps closed. Forked processes can share a pipe instead.
"""

import fcntl
import importlib
import os
import select
import sys
import termios
import threading
import time

RECURSIVE, MAX_VALUE = 0, 4096


class PipeSemaphore:
    """A replacement for `_multiprocessing.SemLock`. The semaphore's value is the number of bytes in the pipe."""

    SEM_VALUE_MAX, name = MAX_VALUE, None

    def __init__(self, kind: int, value: int, maxvalue: int, *_: object) -> None:
        self.kind, self.maxvalue, self.held, self.owner = kind, maxvalue, 0, 0
        reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.reader, self.writer, self.handle = open(reader, "rb", 0), open(writer, "wb", 0), reader  # noqa: SIM115
        self.writer.write(bytes(min(value, MAX_VALUE)))

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        deadline = time.monotonic() + (0 if not block else 1e9 if timeout is None else timeout)
        while not (self.kind == RECURSIVE and self._is_mine()) and not self.reader.read(1):
            if (left := deadline - time.monotonic()) <= 0:
                return False
            select.select([self.reader], [], [], min(left, 3600))
        self.held, self.owner = self.held + 1, threading.get_ident()
        return True

    def release(self) -> None:
        self.held -= 1
        if self.kind != RECURSIVE or not self.held:
            self.writer.write(b"\0")

    __enter__ = acquire

    def __exit__(self, *_: object) -> None:
        self.release()

    def _count(self) -> int:
        return self.held

    def _is_mine(self) -> bool:
        return self.held > 0 and self.owner == threading.get_ident()

    def _get_value(self) -> int:
        return int.from_bytes(fcntl.ioctl(self.reader, termios.FIONREAD, bytes(4)), sys.byteorder)

    def _is_zero(self) -> bool:
        return not self._get_value()

    def _after_fork(self) -> None:
        self.held = 0


def install() -> None:
    vars(importlib.import_module("_multiprocessing"))["SemLock"] = PipeSemaphore
