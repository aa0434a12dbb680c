"""A sampling profiler that every Python process of a benchmark loads as it starts. It runs on the project's own Python.

Each sample goes to the innermost function in an editable file, so the time in a library counts for its caller.
"""

import atexit
import json
import os
import signal
from collections import Counter
from typing import Any

FOLDER = os.environ["UPSLOPE_PROFILE"]
with open(f"{FOLDER}/editable.json") as listing:
    EDITABLE = json.load(listing)  # From whole paths to those within the repository.
START = os.getcwd()
samples: "Counter[str]" = Counter()


def sample(_: int, frame: Any) -> None:
    if frame and frame.f_lineno == frame.f_code.co_firstlineno:
        frame = frame.f_back  # Python handles a signal as a function begins, when the time was still its caller's.
    while frame:
        code, frame = frame.f_code, frame.f_back
        path = EDITABLE.get(os.path.normpath(os.path.join(START, code.co_filename)))
        name = getattr(code, "co_qualname", code.co_name).partition(".<locals>")[0]
        if path and not name.startswith("<"):
            samples[f"{path}:{name}"] += 1
            return
    samples[""] += 1


@atexit.register
def write() -> None:
    signal.setitimer(signal.ITIMER_PROF, 0)
    with open(f"{FOLDER}/samples-{os.getpid()}.json", "w") as file:
        json.dump(samples, file)


signal.signal(signal.SIGPROF, sample)
signal.setitimer(signal.ITIMER_PROF, 0.002, 0.002)
