"""Notes which files a candidate opens, in any of its processes and by any library. The kernel reports each call."""

import os
import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_int

import seccompy
from seccompy.notify import Listener, Notification, RespFlag
from seccompy.syscalls import syscall_nr

CALLS = ("open", "openat", "execve")
CURRENT_FOLDER, LONGEST_PATH = -100, 4096


class Tracer:
    """For programs that are trusted, such as a seed: a program could change a path after it has been read."""

    def __init__(self, confine: Callable[[], None]) -> None:
        self.confine = confine
        self.ours, self.theirs = socket.socketpair()

    def enter(self) -> None:
        """In the candidate's process. Where a container listens to its calls already, nothing can be noted."""
        rules = seccompy.Filter(flags=seccompy.FilterFlag.NEW_LISTENER)
        for name in CALLS:
            with suppress(ValueError):  # Arm lacks `open`.
                rules.notify(name)
        with self.theirs, suppress(OSError):
            listener = rules.load()
            assert listener
            socket.send_fds(self.theirs, [b"-"], [listener.fileno()])
        self.confine()

    def follow(self) -> list[str]:
        """In the warden. The list fills as the candidate runs."""
        self.theirs.close()
        opened: list[str] = []
        with self.ours:
            for descriptor in socket.recv_fds(self.ours, 1, 1)[1]:
                threading.Thread(target=_listen, args=(Listener(descriptor), opened), daemon=True).start()
        return opened


def _listen(listener: Listener, opened: list[str]) -> None:
    calls = select.poll()
    calls.register(listener, select.POLLIN)
    while calls.poll()[0][1] & select.POLLIN:
        with suppress(OSError):  # The process has gone.
            call = listener.recv()
            with suppress(OSError, OverflowError):
                opened.append(_path(call))
            listener.respond(call.id, flags=RespFlag.CONTINUE)


def _path(call: Notification) -> str:
    folder, address = call.args[:2] if call.nr == syscall_nr("openat") else (CURRENT_FOLDER, call.args[0])
    with open(f"/proc/{call.pid}/mem", "rb", buffering=0) as memory:
        name = os.pread(memory.fileno(), LONGEST_PATH, address).partition(b"\0")[0]
    start = "cwd" if c_int(folder).value == CURRENT_FOLDER else f"fd/{c_int(folder).value}"
    return os.path.realpath(os.path.join(f"/proc/{call.pid}/{start}", os.fsdecode(name)))
