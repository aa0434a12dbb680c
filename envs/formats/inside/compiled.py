"""The driver for C++ programs. In the sandbox, it builds one and runs it on streams that the verifier hands over."""

import os
import signal
import subprocess
from pathlib import Path
from typing import Any


def build(compiler: list[str], source: str, seconds: float) -> str | None:
    """Compile the program to ./main. Return the compiler's messages if that fails, and otherwise None."""
    Path("main.cpp").write_text(source, errors="replace")
    environment = {"PATH": os.environ["PATH"], "TMPDIR": os.getcwd()}
    try:
        done = subprocess.run(
            [*compiler, "-w", "-fmax-errors=5", "main.cpp", "-o", "linked"],
            env=environment,
            capture_output=True,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        return f"The compiler took more than {seconds:g} seconds."
    if done.returncode:
        return done.stderr.decode(errors="replace")[:3000]
    # The sandbox ignores changes to a file's mode, even the linker's. So we create an executable file and copy into it.
    Path("main").touch(0o755)
    Path("main").write_bytes(Path("linked").read_bytes())
    return None


def run(streams: list[int], wall_seconds: float) -> dict[str, Any]:
    """Run ./main with the two streams as its input and output, and report its exit status, CPU time and memory."""
    process = subprocess.Popen(["./main"], stdin=streams[0], stdout=streams[1], stderr=subprocess.DEVNULL, env={})
    for stream in streams:
        os.close(stream)
    signal.signal(signal.SIGALRM, lambda *_: os.kill(process.pid, signal.SIGKILL))
    signal.setitimer(signal.ITIMER_REAL, wall_seconds)
    _, state, usage = os.wait4(process.pid, 0)
    left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
    process.returncode = os.waitstatus_to_exitcode(state)
    seconds = usage.ru_utime + usage.ru_stime
    return {"status": process.returncode, "stopped": not left, "seconds": seconds, "memory_mb": usage.ru_maxrss / 1024}
