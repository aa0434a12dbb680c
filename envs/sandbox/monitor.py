"""Checks the limits that apply to all of a candidate's processes and files together, which rlimits cannot enforce."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from upslope.envs.outcome import Status
from upslope.envs.task import Limits

MAX_FILES = 10_000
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


def check_files(scratch: Path, limits: Limits) -> Violation | None:
    """Count the files in the scratch folder, and add up their sizes."""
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
