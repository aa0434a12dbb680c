"""Records which files a candidate opens, in any of its processes and by any library, using seccomp notifications."""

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
AT_FDCWD, PATH_MAX = -100, 4096  # As in Linux's headers.


class Tracer:
    """Use this only on trusted programs, such as a seed. A hostile one could change a path after we have read it."""

    def __init__(self, confine: Callable[[], None]) -> None:
        self.confine = confine
        self.ours, self.theirs = socket.socketpair()

    def enter(self) -> None:
        """Call this in the candidate's process, in place of `confine`.

        A process can have only one listener. In a container that already has one, nothing is recorded.
        """
        rules = seccompy.Filter(flags=seccompy.FilterFlag.NEW_LISTENER)
        for name in CALLS:
            with suppress(ValueError):  # Arm does not have `open`.
                rules.notify(name)
        with self.theirs, suppress(OSError):
            listener = rules.load()
            assert listener
            socket.send_fds(self.theirs, [b"-"], [listener.fileno()])
        self.confine()

    def follow(self) -> list[str]:
        """Call this in the forkserver. The list that it returns fills as the candidate runs."""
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
        with suppress(OSError):  # The process may have exited meanwhile.
            call = listener.recv()
            with suppress(OSError, OverflowError):
                opened.append(_path(call))
            listener.respond(call.id, flags=RespFlag.CONTINUE)


def _path(call: Notification) -> str:
    """Read a system call's path argument from the memory of the process that made it, and make it absolute."""
    folder, address = call.args[:2] if call.nr == syscall_nr("openat") else (AT_FDCWD, call.args[0])
    with open(f"/proc/{call.pid}/mem", "rb", buffering=0) as memory:
        name = os.pread(memory.fileno(), PATH_MAX, address).partition(b"\0")[0]
    start = "cwd" if c_int(folder).value == AT_FDCWD else f"fd/{c_int(folder).value}"
    return os.path.realpath(os.path.join(f"/proc/{call.pid}/{start}", os.fsdecode(name)))
