"""A clean process that forks one candidate at a time, watches its limits, and removes every trace of it.

Forking is far quicker than starting Python. This process never sees a task, a program or an answer, so a fork of it
finds nothing secret in its memory.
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
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import msgspec
import psutil

from upslope.envs.errors import UserError
from upslope.envs.sandbox import candidate, monitor
from upslope.envs.sandbox.channel import PLAIN_ENVIRONMENT, Channel, channel_to_parent, fork_by_default
from upslope.envs.sandbox.protocol import ExitReport, Policy

if TYPE_CHECKING:
    from upslope.envs.sandbox.supervising import Supervisor

TICK_SECONDS = 0.05
OUTPUT_BYTES = 1000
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
        except UserError as refusal:
            parent.send(str(refusal).encode())
            return
        parent.send(b"")  # An empty refusal means that we are ready.
        _clear_environment(policy)
        tempfile.tempdir = str(scratch)
        # A supervisor's thread has been joined before the next fork, but the kernel may still count it.
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        gc.freeze()  # A collection in a fork would otherwise touch, and so copy, the pages that it shares with us.
        while True:
            # A request is the longest that the candidate can live, in seconds, and its end of a socket to the verifier.
            lifetime, descriptors = socket.recv_fds(parent.socket, 8, 1)[:2]
            if not descriptors:
                break
            report = _run(descriptors[0], int.from_bytes(lifetime), parent, policy, scratch, confine)
            parent.receive()  # The verifier says "stop" even if the candidate ended first.
            parent.send(msgspec.msgpack.encode(report))
    finally:
        for folder in [scratch, *([Path(policy.workspace).parent] if policy.workspace else [])]:
            _empty(folder)
            folder.rmdir()


def _clear_environment(policy: Policy) -> None:
    """Leave only the granted variables in `os.environ`."""
    granted = {name: os.environ[name] for name in policy.variables if name in os.environ}
    os.environ.clear()
    for name, value in PLAIN_ENVIRONMENT.items():
        os.putenv(name, value)  # Python does not see these, but a BLAS that is loaded later still takes one thread.
    os.environ.update(granted)


def _prepare(policy: Policy, scratch: Path) -> Callable[[], None]:
    """Import the modules that every fork will share, and return the function with which a fork confines itself."""
    if policy.mode == "confined":
        if sys.platform != "linux":
            raise UserError(CANNOT_CONFINE.format("it does not run Linux"))
        from upslope.envs.sandbox import confine

        if reason := confine.prepare(policy):
            raise UserError(CANNOT_CONFINE.format(reason))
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
    # A program could get round a denied import by loading the package's files itself, so those are hidden too.
    specs = [spec for name in denied if (spec := importlib.util.find_spec(name.partition(".")[0]))]
    places = [place for spec in specs for place in spec.submodule_search_locations or [spec.origin or ""] if place]
    try:
        return confine.Confinement(policy, scratch, [*policy.hidden, *places]).enter
    except OSError as error:
        raise UserError(CANNOT_CONFINE.format(error)) from None


def _run(
    end: int, seconds: int, parent: Channel, policy: Policy, scratch: Path, confine: Callable[[], None]
) -> ExitReport:
    """Run one candidate until it exits or breaks a limit, or until the verifier says stop or dies."""
    for path in map(Path, [*policy.listed, *policy.grants.read]):
        with suppress(FileExistsError):
            (scratch / path.name).symlink_to(path)
    reader, writer = os.pipe()
    if supervisor := _supervisor(policy, scratch, confine):
        confine = supervisor.enter
    if (pid := os.fork()) == 0:
        _become_candidate(end, writer, seconds, policy, scratch, confine)
    output, violation, exited = b"", None, None
    try:
        with suppress(OSError):
            os.setpgid(pid, pid)  # The child does this too, so the group exists whichever of us runs first.
        os.close(end)
        if supervisor:
            supervisor.start()
        workspace = monitor.Growth(policy.workspace, policy.limits)
        tick = time.monotonic() + TICK_SECONDS
        while violation is None and exited is None:
            ready, _, _ = select.select([parent.socket.fileno(), reader], [], [], max(0.0, tick - time.monotonic()))
            if reader in ready:
                output = (output + os.read(reader, 1 << 16))[-OUTPUT_BYTES:]
            if parent.socket.fileno() in ready:
                break
            if time.monotonic() >= tick:
                done, state = os.waitpid(pid, os.WNOHANG)
                exited = os.waitstatus_to_exitcode(state) if done else None
                violation = monitor.check_processes(pid, policy.limits) or monitor.check_files(scratch, policy.limits)
                violation = violation or workspace.check()
                tick = time.monotonic() + TICK_SECONDS
    finally:
        last_code = _kill_all(pid, policy)
    opened = supervisor.join() if supervisor else []
    if select.select([reader], [], [], 0)[0]:
        output = (output + os.read(reader, 1 << 16))[-OUTPUT_BYTES:]
    os.close(reader)
    os.close(writer)
    violation = violation or monitor.check_files(scratch, policy.limits)
    disk_full = shutil.disk_usage(scratch).free < 1 << 20
    _empty(scratch)
    code = last_code if exited is None else exited
    return ExitReport(code, violation, output.decode(errors="replace"), disk_full, list(map(os.fsencode, set(opened))))


def _supervisor(policy: Policy, scratch: Path, confine: Callable[[], None]) -> "Supervisor | None":
    if policy.mode != "confined" or not (policy.traced or policy.builds):
        return None
    from upslope.envs.sandbox.confine import has_landlock
    from upslope.envs.sandbox.supervising import ModeSetter, Tracer

    if policy.traced:
        return Tracer(confine)
    own = [scratch, *([Path(policy.workspace)] if policy.workspace else [])]
    return ModeSetter(confine, own) if has_landlock() else None


def _become_candidate(
    end: int, output: int, seconds: int, policy: Policy, scratch: Path, confine: Callable[[], None]
) -> NoReturn:
    """In the fork: set the limits, enter confinement, and answer the verifier on the socket `end`."""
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
        rlimits = {
            resource.RLIMIT_CORE: 0,
            resource.RLIMIT_NOFILE: 1024 if policy.grants.commands else 128,
            resource.RLIMIT_FSIZE: limits.files_mb << 20,
            # This is reached only if the forkserver itself is killed. It ends any process that would then spin forever.
            resource.RLIMIT_CPU: min(seconds * limits.processes, 1 << 31),
        }
        if limits.stack_mb:
            rlimits[resource.RLIMIT_STACK] = limits.stack_mb << 20
        for kind, value in rlimits.items():
            with suppress(ValueError):  # The user's own limit is already lower.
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


def _kill_all(pid: int, policy: Policy) -> int | None:
    """Kill a candidate and all that it started, wait until they are gone, and return its exit code."""
    if policy.mode == "limits":  # Without seccomp, a child can leave the process group.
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
    if os.listdir(scratch):  # Unlike shutil.rmtree, these commands cope with any depth and any permissions.
        subprocess.run(["chmod", "-R", "u+rwx", scratch], check=False)
        subprocess.run(["find", scratch, "-mindepth", "1", "-delete"], check=True)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        main()
