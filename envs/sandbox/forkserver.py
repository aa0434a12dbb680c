"""A clean process that forks one candidate at a time, watches its limits, and removes every trace of it.

It never sees a task, a program or an answer, so a fork of it has nothing in memory worth finding.
"""

import gc
import importlib.util
import os
import resource
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec
import psutil

from upslope.envs.errors import UserError
from upslope.envs.outcome import Status
from upslope.envs.sandbox import candidate
from upslope.envs.sandbox.channel import PLAIN_ENVIRONMENT, Channel, channel_to_parent, fork_by_default
from upslope.envs.sandbox.protocol import Ending, Policy
from upslope.envs.task import Limits

TICK_SECONDS = 0.05
OUTPUT_BYTES = 1000
MAX_FILES = 10_000
CANNOT_CONFINE = (
    "This machine cannot confine programs: {}. `--sandbox limits` runs them with limits on time and memory alone; "
    "they can then read and write your files and use the network."
)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    parent = channel_to_parent()
    policy = msgspec.msgpack.decode(parent.receive(), type=Policy)
    scratch = Path(tempfile.mkdtemp(prefix="upslope-"))
    try:
        try:
            confine = _prepare(policy, scratch)
        except UserError as obstacle:
            return parent.send(str(obstacle).encode())
        parent.send(b"")
        # Python sees only what is granted; a BLAS that is loaded later still sees that it gets one thread.
        granted = {name: os.environ[name] for name in policy.variables if name in os.environ}
        os.environ.clear()
        for name, value in PLAIN_ENVIRONMENT.items():
            os.putenv(name, value)
        os.environ.update(granted)
        tempfile.tempdir = str(scratch)
        gc.freeze()
        while (request := socket.recv_fds(parent.socket, 8, 1))[1]:
            ending = _run(request[1][0], int.from_bytes(request[0]), parent, policy, scratch, confine)
            parent.receive()  # "stop", which comes even if the candidate ended first.
            parent.send(msgspec.msgpack.encode(ending))
    finally:
        _empty(scratch)
        scratch.rmdir()


def _prepare(policy: Policy, scratch: Path) -> Callable[[], None]:
    """Import what every fork will then have for free, and return the way into confinement."""
    denied = policy.grants.deny_imports
    for name in ["numpy.random", *policy.grants.preload]:
        try:
            importlib.import_module(name)
        except ImportError as error:
            raise UserError(f"The task preloads {name}, which cannot be imported: {error}.") from None
    candidate.warm_up()
    fork_by_default()
    if policy.mode == "limits":
        return lambda: None
    if sys.platform != "linux":
        raise UserError(CANNOT_CONFINE.format("it does not run Linux"))
    from upslope.envs.sandbox import confine

    if obstacle := confine.obstacle():
        raise UserError(CANNOT_CONFINE.format(obstacle))
    # A refused import could be got round by loading the files, so they are hidden too.
    specs = [spec for name in denied if (spec := importlib.util.find_spec(name.partition(".")[0]))]
    places = [place for spec in specs for place in spec.submodule_search_locations or [spec.origin or ""] if place]
    return confine.Confinement(policy, scratch, [*policy.hidden, *places]).enter


def _run(end: int, seconds: int, parent: Channel, policy: Policy, scratch: Path, confine: Callable[[], None]) -> Ending:
    """Run one candidate until it ends, breaks a limit, or the verifier says stop (or dies)."""
    for path in map(Path, [*policy.listed, *policy.grants.read]):
        with suppress(FileExistsError):
            (scratch / path.name).symlink_to(path)
    reader, writer = os.pipe()
    if policy.traced:
        from upslope.envs.sandbox.tracing import Tracer

        confine = (tracer := Tracer(confine)).enter
    if (pid := os.fork()) == 0:
        _become_candidate(end, writer, seconds, policy, scratch, confine)
    output, breach, exited = b"", None, None
    try:
        with suppress(OSError):
            os.setpgid(pid, pid)  # The child does this too; whichever comes first, the kill below finds it.
        os.close(end)
        opened = tracer.follow() if policy.traced else []
        tick = time.monotonic() + TICK_SECONDS
        while breach is None and exited is None:
            ready, _, _ = select.select([parent.socket.fileno(), reader], [], [], max(0.0, tick - time.monotonic()))
            if reader in ready:
                output = (output + os.read(reader, 1 << 16))[-OUTPUT_BYTES:]
            if parent.socket.fileno() in ready:
                break
            if time.monotonic() >= tick:
                done, state = os.waitpid(pid, os.WNOHANG)
                exited = os.waitstatus_to_exitcode(state) if done else None
                breach = _check_processes(pid, policy.limits) or _check_files(scratch, policy.limits)
                tick = time.monotonic() + TICK_SECONDS
    finally:
        last_code = _kill_all(pid, policy)
    if select.select([reader], [], [], 0)[0]:
        output = (output + os.read(reader, 1 << 16))[-OUTPUT_BYTES:]
    os.close(reader)
    os.close(writer)
    breach = breach or _check_files(scratch, policy.limits)
    disk_full = shutil.disk_usage(scratch).free < 1 << 20
    _empty(scratch)
    code = last_code if exited is None else exited
    return Ending(code, breach, output.decode(errors="replace"), disk_full, list(map(os.fsencode, set(opened))))


def _become_candidate(
    end: int, output: int, seconds: int, policy: Policy, scratch: Path, confine: Callable[[], None]
) -> NoReturn:
    limits = policy.limits
    try:
        os.setpgid(0, 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.chdir(scratch)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        sys.path.append(str(scratch))
        sys.dont_write_bytecode = True
        candidate.deny_imports(policy.grants.deny_imports)
        for kind, value in (
            (resource.RLIMIT_CORE, 0),
            (resource.RLIMIT_NOFILE, 1024 if policy.grants.commands else 128),
            *([(resource.RLIMIT_STACK, limits.stack_mb << 20)] if limits.stack_mb else []),
            (resource.RLIMIT_FSIZE, limits.files_mb << 20),
            # Reached only if the warden itself is killed: whatever spins on then still comes to an end.
            (resource.RLIMIT_CPU, min(seconds * limits.processes, 1 << 31)),
        ):
            with suppress(ValueError):  # The user's own limit is lower.
                resource.setrlimit(kind, (value, value))
        confine()
        os.dup2(end, 3)
        os.closerange(4, 128)
        candidate.serve(Channel(socket.socket(fileno=3)), limits.answer_mb << 20)
    except EOFError:
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _check_processes(group: int, limits: Limits) -> tuple[Status, str] | None:
    members, threads, resident = [], 0, 0
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getpgid(pid) == group:
                members.append(process := psutil.Process(pid))
                threads += process.num_threads()
                resident += process.memory_info().rss
        if threads > limits.processes:
            return Status.ERROR, f"The program started more than {limits.processes} processes and threads."
    # Resident size is quick to read but counts shared pages again in every process, so it only raises the question.
    if resident > limits.memory_mb << 20 and sum(map(_own_memory, members)) > limits.memory_mb << 20:
        return Status.MEMORY, f"The program used more than {limits.memory_mb} MB of memory."
    return None


def _own_memory(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        memory = process.memory_full_info()
        return getattr(memory, "pss", memory.uss)
    return 0


def _check_files(scratch: Path, limits: Limits) -> tuple[Status, str] | None:
    folders, count, size = [str(scratch)], 0, 0
    while folders:
        try:
            for entry in os.scandir(folders.pop()):
                count, size = count + 1, size + entry.stat(follow_symlinks=False).st_size
                if count > MAX_FILES or size > limits.files_mb << 20:
                    return Status.ERROR, f"The program wrote more than {limits.files_mb} MB or {MAX_FILES:,} files."
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
        except FileNotFoundError:
            continue
        except OSError:
            return Status.ERROR, "The program made a folder that cannot be read."
    return None


def _kill_all(pid: int, policy: Policy) -> int | None:
    """Kill a candidate and all that it started, wait until they are gone, and return its exit code."""
    if policy.mode == "limits":  # Here a child can leave the process group.
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    code = None
    with suppress(ChildProcessError):
        while True:
            done, state = os.wait()
            if done == pid:
                code = os.waitstatus_to_exitcode(state)
    return code


def _empty(scratch: Path) -> None:
    with suppress(OSError):
        for name in os.listdir(scratch):
            os.unlink(scratch / name)
    if os.listdir(scratch):  # Unlike shutil.rmtree, these cope with any depth and any permissions.
        subprocess.run(["chmod", "-R", "u+rwx", scratch], check=False)
        subprocess.run(["find", scratch, "-mindepth", "1", "-delete"], check=True)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        main()
