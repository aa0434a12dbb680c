"""The driver that runs shell commands in the sandbox. They are its children, so they cannot forge what it reports."""

import hashlib
import os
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


def printed() -> list[str]:
    """A digest of the last command's standard output, and the ends of that and of its standard error."""
    return [hashlib.sha256(streams[0]).hexdigest(), *(each[-KEPT_BYTES:].decode(errors="replace") for each in streams)]
