"""Lets the forkserver see, or carry out, some system calls of a candidate, by way of seccomp notifications."""

import os
import select
import socket
import stat
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import c_int
from pathlib import Path

import seccompy
from seccompy.notify import Listener, Notification, RespFlag
from seccompy.syscalls import syscall_nr

OPENING, CHANGING_MODES = ("open", "openat", "execve"), ("chmod", "fchmod", "fchmodat")
AT_FDCWD, PATH_MAX = -100, 4096  # As in Linux's headers.


class Supervisor(ABC):
    calls: Sequence[str]

    def __init__(self, confine: Callable[[], None]) -> None:
        self.confine = confine
        self.ours, self.theirs = socket.socketpair()
        self.threads: list[threading.Thread] = []
        self.opened: list[str] = []

    def enter(self) -> None:
        """Call this in the candidate's process, in place of `confine`."""
        with self.theirs:
            try:
                listener = self._filter(seccompy.Filter.notify, seccompy.FilterFlag.NEW_LISTENER).load()
            except OSError:  # A process can have only one listener, and some containers already have one.
                self.do_without()
            else:
                assert listener
                with listener:
                    socket.send_fds(self.theirs, [b"-"], [listener.fileno()])
        self.confine()

    def start(self) -> None:
        """Call this in the forkserver."""
        self.theirs.close()
        with self.ours:
            for descriptor in socket.recv_fds(self.ours, 1, 1)[1]:
                self.threads.append(threading.Thread(target=self._listen, args=(descriptor,), daemon=True))
                self.threads[-1].start()

    def join(self) -> list[str]:
        """Wait until the candidate's last call has been answered, and return the files that it opened, if traced."""
        for thread in self.threads:
            thread.join(timeout=1)
        return self.opened

    @abstractmethod
    def answer(self, name: str, call: Notification) -> RespFlag: ...

    @abstractmethod
    def do_without(self) -> None: ...

    def _filter(self, rule: Callable[[seccompy.Filter, str], object], flags: int = 0) -> seccompy.Filter:
        rules = seccompy.Filter(flags=seccompy.FilterFlag(flags))
        for name in self._known().values():
            rule(rules, name)
        return rules

    def _known(self) -> dict[int, str]:
        names = {}
        for name in self.calls:
            with suppress(ValueError):  # Arm does not have the older calls.
                names[syscall_nr(name)] = name
        return names

    def _listen(self, descriptor: int) -> None:
        waiting, names = select.poll(), self._known()
        with Listener(descriptor) as listener:
            waiting.register(listener, select.POLLIN)
            while waiting.poll()[0][1] & select.POLLIN:
                with suppress(OSError):  # The process may have exited meanwhile.
                    call = listener.recv()
                    listener.respond(call.id, flags=self.answer(names[call.nr], call))


class Tracer(Supervisor):
    """Records which files are opened. A hostile program could change a path after we have read it, so use a seed."""

    calls = OPENING

    def answer(self, name: str, call: Notification) -> RespFlag:
        with suppress(OSError, OverflowError):
            self.opened.append(os.path.realpath(_path(name, call)))
        return RespFlag.CONTINUE

    def do_without(self) -> None:
        """Nothing is recorded."""


class ModeSetter(Supervisor):
    """Makes a linker's output executable.

    Landlock does not guard a file's mode, so a candidate may never change one itself. We do it on its behalf, for files
    in its own folders alone.
    """

    calls = CHANGING_MODES

    def __init__(self, confine: Callable[[], None], folders: Sequence[Path]) -> None:
        super().__init__(confine)
        self.folders = [folder.resolve() for folder in folders]

    def answer(self, name: str, call: Notification) -> RespFlag:
        with suppress(OSError, OverflowError):
            path = f"/proc/{call.pid}/fd/{c_int(call.args[0]).value}" if name == "fchmod" else _path(name, call)
            descriptor = os.open(path, os.O_PATH)  # From here on, swapping a link changes nothing.
            try:
                place = Path(f"/proc/self/fd/{descriptor}")
                if place.is_file() and any(map(place.readlink().is_relative_to, self.folders)):
                    place.chmod(call.args[2 if name == "fchmodat" else 1] & 0o755 | stat.S_IRUSR | stat.S_IWUSR)
            finally:
                os.close(descriptor)
        return RespFlag.NONE

    def do_without(self) -> None:
        self._filter(lambda rules, name: rules.errno(name, 0)).load()


def _path(name: str, call: Notification) -> str:
    """Read a system call's path argument from the memory of the process that made it, and make it absolute."""
    folder, address = call.args[:2] if name.endswith("at") else (AT_FDCWD, call.args[0])
    with open(f"/proc/{call.pid}/mem", "rb", buffering=0) as memory:
        path = os.pread(memory.fileno(), PATH_MAX, address).partition(b"\0")[0]
    start = "cwd" if c_int(folder).value == AT_FDCWD else f"fd/{c_int(folder).value}"
    base = os.readlink(f"/proc/{call.pid}/{start}").removeprefix(os.readlink(f"/proc/{call.pid}/root").rstrip("/"))
    return os.path.join(base, os.fsdecode(path))  # A candidate's own root has its files at their usual paths.
