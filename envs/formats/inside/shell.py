"""The driver that runs shell commands in the sandbox. They are its children, so they cannot forge what it reports."""

import hashlib
import os
import resource
import shutil
import subprocess
from pathlib import Path

KEPT_BYTES = 4 << 20
streams = [b"", b""]


def write(name: str, text: str) -> None:
    Path(name).write_text(text, errors="replace")


def run(command: str, environment: dict[str, str], folder: str | None = None, input: str = "") -> int:
    """Return the exit status alone, as this call may be timed."""
    environment = {"HOME": os.getcwd(), "TMPDIR": os.getcwd()} | environment | dict(os.environ)
    shell = [shutil.which("bash", path=os.defpath) or "/bin/sh", "-c", command]
    done = subprocess.run(shell, cwd=folder, env=environment, input=input.encode(), capture_output=True)
    streams[:] = done.stdout, done.stderr
    return done.returncode


def report() -> list[float | str]:
    """The commands' processor time, and of the last one a digest of its output, and the ends of its two streams."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    ends = [each[-KEPT_BYTES:].decode(errors="replace") for each in streams]
    return [usage.ru_utime + usage.ru_stime, hashlib.sha256(streams[0]).hexdigest(), *ends]
