"""Measures how far a repository task's speed-ups can be trusted, and what a large repository costs.

    python benchmarks/timing.py equivalent --searches 20    # 100 programs that all take as long as the original
    python benchmarks/timing.py faster --searches 10        # One of them does a tenth less work
    python benchmarks/timing.py size

The searches are real ones, with scripted replies, and run beside a process that is busy in bursts.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

from common import spread

from upslope import api
from upslope.envs import fileset

PROGRAM = """#include <stdio.h>
int main() {{
    volatile unsigned long x = {tag};
    for (long i = 0; i < {rounds}; i++) x = x * 31 + 7;
    puts("done");
}}
"""
ROUNDS, PROGRAMS, STEPS = 8_000_000, 100, 4
BUSY = """import random, time
while True:
    end = time.monotonic() + random.expovariate(5)
    while time.monotonic() < end: sum(range(1000))
    time.sleep(random.expovariate(20))
"""
TASK = """statement = "Make it faster."
[repository]
path = "repo"
edit = ["work.c"]
build = "cc -O1 work.c -o work"
test = "true"
time = "./work"
"""


def make_task(folder: Path, more_files: int = 0) -> Path:
    (folder / "repo").mkdir(parents=True)
    (folder / "task.toml").write_text(TASK)
    (folder / "repo" / "work.c").write_text(PROGRAM.format(tag=0, rounds=ROUNDS))
    for n in range(more_files):
        (place := folder / "repo" / f"data{n // 25}").mkdir(exist_ok=True)
        (place / f"{n}.bin").write_bytes(os.urandom(20_000))
    return folder


def search(folder: Path, seed: int, has_a_faster: bool) -> dict:
    tags, faster = count(1), 1 + 37 * seed % PROGRAMS  # It turns up in any of the steps.

    def reply(_: object) -> str:
        rounds = ROUNDS * 9 // 10 if (tag := next(tags)) == faster and has_a_faster else ROUNDS
        return f"```c\n{PROGRAM.format(tag=tag, rounds=rounds)}```"

    size = {"steps": STEPS, "parents": 1, "samples": PROGRAMS // STEPS}
    summary = api.search(folder, generator=reply, seed=seed, out=folder / f"run{seed}", **size)
    with api.open_run(summary["run"]) as run:
        return summary | {"is_true": str(ROUNDS * 9 // 10) in (run.best().source or "")}


def searches(folder: Path, number: int, has_a_faster: bool) -> None:
    busy, claims, true = subprocess.Popen([sys.executable, "-c", BUSY]), 0, 0
    try:
        for seed in range(number):
            summary = search(folder, seed, has_a_faster)
            claims, true = claims + bool(summary["best_step"]), true + summary["is_true"]
            seconds = sum(summary["seconds"].values())
            print(f"seed {seed}: {summary['best_score']:.3f} {summary['best_interval']}, {seconds:.0f} s", flush=True)
    finally:
        busy.kill()
    print(f"{claims} of {number} searches claimed a gain, and {true} of those were true.")


def size(folder: Path) -> None:
    """The two repositories take turns, so that a change in the machine's load falls on both."""
    with api.judge(make_task(folder / "small")) as small, api.judge(make_task(folder / "large", 5000)) as large:
        seconds: dict[str, list[float]] = {"one file": [], "5,000 files and 100 MB": []}
        for tag in range(21):
            for times, judge in zip(seconds.values(), (small, large), strict=True):
                patch = fileset.source_of(judge.task, {"work.c": PROGRAM.format(tag=tag + 1, rounds=ROUNDS)})
                start = time.perf_counter()
                assert judge.score(patch).score
                times.append(time.perf_counter() - start)
    for name, (first, *rest) in seconds.items():
        print(f"{name}: a candidate takes {spread(rest)}, after {first:.1f} s for the first.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["equivalent", "faster", "size"])
    parser.add_argument("--searches", type=int, default=10)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.what == "size":
            size(Path(scratch))
        else:
            searches(make_task(Path(scratch)), args.searches, args.what == "faster")
