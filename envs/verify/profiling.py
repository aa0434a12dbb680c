"""Finds the functions in which the original's benchmark spends its time."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from contextlib import suppress

from upslope.envs.formats.protocol import INSIDE
from upslope.envs.verify.private_copy import Failed, PrivateCopy

FUNCTIONS, LEAST_SHARE = 30, 0.002


def profile(copy: PrivateCopy, command: str, seconds: float) -> dict[str, float]:
    """Shares of the time, the largest first. A Python function is named `path:Class.method`, and others by symbol."""
    samples = Counter[str]()
    with suppress(Failed, subprocess.SubprocessError):  # A search can do without.
        is_python = all(path.endswith(".py") for path in copy.task.files)
        samples = _by_perf(copy, command, seconds) if not is_python and shutil.which("perf") else samples
        if any(path.endswith(".py") for path in copy.task.files):
            samples += _in_python(copy, command, seconds)
    shares = {name: round(count / samples.total(), 3) for name, count in samples.most_common(FUNCTIONS) if name}
    return {name: share for name, share in shares.items() if share >= LEAST_SHARE}


def _in_python(copy: PrivateCopy, command: str, seconds: float) -> Counter[str]:
    editable = {str(copy.folder / path): path for path in copy.task.files}
    profiler = (INSIDE / "profiler" / "sitecustomize.py").read_text()
    copy.workspace.write({"profile/sitecustomize.py": profiler, "profile/editable.json": json.dumps(editable)})
    folder = copy.workspace.live / "profile"
    imports = os.pathsep.join(filter(None, [str(folder), copy.environment["PYTHONPATH"]]))
    copy.run(command, seconds, UPSLOPE_PROFILE=str(folder), PYTHONPATH=imports, UPSLOPE_SEED="0")
    return sum((Counter(json.loads(path.read_text())) for path in folder.glob("samples-*.json")), Counter())


def _by_perf(copy: PrivateCopy, command: str, seconds: float) -> Counter[str]:
    """The sandbox has no access to the kernel's counters, so this runs outside it. No edit has been made yet."""
    copy.workspace.is_dirty = True
    with tempfile.TemporaryDirectory() as scratch:

        def perf(*arguments: str) -> str:
            environment = copy.environment | {"HOME": scratch, "TMPDIR": scratch, "UPSLOPE_SEED": "0"}
            whole = [shutil.which("perf") or "", *arguments]
            done = subprocess.run(whole, cwd=copy.folder, env=environment, capture_output=True, timeout=seconds)
            return done.stdout.decode(errors="replace")

        perf("record", "-e", "cpu-clock:u", "-F", "500", "-N", "-o", f"{scratch}/data", "bash", "-c", command)
        report = perf("report", "-i", f"{scratch}/data", "--stdio", "-n", "--sort", "symbol")
    samples = Counter[str]()
    for count, symbol in re.findall(r"^ +[\d.]+% +(\d+) +\[\.\] (\S.*?)(?:  .*)?$", report, re.MULTILINE):
        samples["" if symbol.startswith("0x") else symbol.strip()[:200]] += int(count)
    return samples
