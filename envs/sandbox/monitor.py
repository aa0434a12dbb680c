"""Checks the limits that apply to all of a candidate's processes and files together, which rlimits cannot enforce."""

import os
import time
from contextlib import suppress
from pathlib import Path

import psutil

from upslope.envs.outcome import Status
from upslope.envs.task import Limits

MAX_FILES, MAX_BUILT_FILES = 10_000, 200_000
GROWTH_SECONDS = 3.0
Violation = tuple[Status, str]  # The status and the feedback of a program that broke a limit.


def check_processes(group: int, limits: Limits) -> Violation | None:
    """Count the threads and the memory of a process group."""
    members, threads, resident = [], 0, 0
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getpgid(pid) == group:
                members.append(process := psutil.Process(pid))
                threads += process.num_threads()
                resident += process.memory_info().rss
        if threads > limits.processes:
            return Status.ERROR, f"The program started more than {limits.processes} processes and threads."
    # Resident size is quick to read, but counts shared pages again in each process. The exact measure is slow, so we
    # take it only when the quick one is over the limit.
    if resident > limits.memory_mb << 20 and sum(map(_own_memory, members)) > limits.memory_mb << 20:
        return Status.MEMORY, f"The program used more than {limits.memory_mb} MB of memory."
    return None


def _own_memory(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        memory = process.memory_full_info()
        return getattr(memory, "pss", memory.uss)
    return 0


class Growth:
    """Watches what a candidate adds to a folder that may be large already, and so is looked at only now and then."""

    def __init__(self, folder: str | None, limits: Limits) -> None:
        self.folder, self.limits, self.start = folder, limits, time.time()
        self.due = time.monotonic() + GROWTH_SECONDS

    def check(self) -> Violation | None:
        if not self.folder or time.monotonic() < self.due:
            return None
        violation = check_files(Path(self.folder), self.limits, self.start, MAX_BUILT_FILES)
        self.due = time.monotonic() + GROWTH_SECONDS
        return violation


def check_files(scratch: Path, limits: Limits, since: float = 0.0, most: int = MAX_FILES) -> Violation | None:
    """Count the files in a folder that have changed since some time, and add up their sizes."""
    folders, count, size = [str(scratch)], 0, 0
    while folders:
        try:
            for entry in os.scandir(folders.pop()):
                if (found := entry.stat(follow_symlinks=False)).st_ctime >= since:
                    count, size = count + 1, size + found.st_size
                if count > most or size > limits.files_mb << 20:
                    return Status.ERROR, f"The program wrote more than {limits.files_mb} MB or {most:,} files."
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
        except FileNotFoundError:
            continue
        except OSError:
            return Status.ERROR, "The program made a folder that cannot be read."
    return None
