"""What has no peer: a run of a million attempts, the quick commands, the cache task, and slow candidates."""

import os
import shutil
import subprocess
import threading
import time
import timeit
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random
from urllib.request import urlopen

from common import OURS, output_of, result_of, spread
from searches import EDIT, SEED, instant_server

from upslope.buffers.records import Attempt, Key, Seconds
from upslope.envs.loading import load_tasks
from upslope.envs.outcome import Outcome, Status
from upslope.envs.verify.pool import VerifierPool
from upslope.rl.assembly import Assembly
from upslope.rl.options import Command
from upslope.rl.report.server import Server
from upslope.rl.runs import launch
from upslope.rl.types import Batch, Group, Refinement

STEP = 512  # Attempts, as in ThetaEvolve.
# Its solution is its score, so that a made-up outcome passes the check that a best program gets.
RADII = """def evaluate(program): return verify(float(sum(row[2] for row in program.pack(26))))
def verify(total): return {"score": total, "solution": total}
"""
LRU = """from collections import OrderedDict
order = OrderedDict()
def evict(cache_snapshot, obj): return next(iter(order))
def update_after_hit(cache_snapshot, obj): order.move_to_end(obj.key)
def update_after_insert(cache_snapshot, obj): order[obj.key] = None
def update_after_evict(cache_snapshot, obj, evicted_obj): del order[evicted_obj.key]
"""


@contextmanager
def _made_up_run(attempts: int) -> Iterator[list[float]]:
    """Draws, stores and closes as a step does, with made-up outcomes in place of a model and a verifier.

    Gives each step's seconds for an attempt.
    """
    random = Random(0)
    Path("radii").mkdir()
    for name, text in {
        "task.toml": 'statement = "Pack."\ndirection = "max"',
        "seed.py": SEED,
        "evaluate.py": RADII,
    }.items():
        Path("radii", name).write_text(text)
    with instant_server() as server:
        settings = {"task": ["radii"], "endpoint": server.url, "model": "instant", "out": "million"}
        command = Command(settings | {"sampler": "islands", "parents": 32, "samples": 16})
        with launch.opened(command, print) as (run, problems, plugins), ExitStack() as stack:
            parts, db, seconds = Assembly(run, problems, plugins, stack), run.db, []
            parts.recorder.store_initial_programs()
            for step in range(1, attempts // STEP + 2):
                start, children = time.perf_counter(), []
                for n in range(STEP):
                    parent, source = parts.population.draw("radii", random), f"{SEED}# {step} {n}\n"
                    fields = {"reply": EDIT, "source": source, "fingerprint": random.randbytes(16)}
                    id = Key(step, *divmod(n, 16)).id
                    children.append(Attempt(id, parent.task, "reply", parent.id, prompt=SEED, prefill="", **fields))
                db.add(children)
                db.mark_duplicates(children)
                for n, child in enumerate(children):
                    score = random.random() + step / 2000
                    children[n] = db.finish(child, Outcome(Status.OK, score, solution=score), score)
                parts.recorder.store(Batch(step, [Group(parent, children)], {}), Refinement(), Seconds(), step)
                seconds.append((time.perf_counter() - start) / STEP)
        yield seconds
    shutil.rmtree("million")
    shutil.rmtree("radii")


def million() -> None:
    with _made_up_run(10**6) as seconds:
        for size, times in (("10,000", seconds[15:25]), ("a million", seconds[-10:])):
            print(f"store and draw, at {size} attempts: {spread(times, 'ms')}")
        _command("status at a million", "status", "million")
        taken, memory = _measured("report", "million")
        size = Path("million/report.html").stat().st_size / 1e6
        print(f"report at a million: {taken:.1f} s, {memory:.0f} MiB, a page of {size:.1f} MB", flush=True)
        times, memory = zip(
            *(_measured("search", "--out", "million", "--steps", len(seconds) + n) for n in (1, 2, 3)), strict=True
        )
        print(f"continuing at a million, with one step of {STEP}: {spread(times)}, {max(memory):.0f} MiB", flush=True)


def watch() -> None:
    """The pages of `report --watch`, at 200,000 attempts."""
    pages = ["", "attempts", "attempts?order=best", "attempts?page=3000", "attempt?id=300.1.1", "attempt?id=0.0.0"]
    pages += ["attempts?status=error", "attempts?text=absent"]  # Nothing matches, so every attempt is read.
    with _made_up_run(200_000):
        start = time.perf_counter()
        with Server(Path("million"), port=0) as server:
            print(f"watch, making the report: {time.perf_counter() - start:.1f} s")
            threading.Thread(target=server.serve_forever).start()
            try:
                for page in pages:
                    times = timeit.repeat(lambda page=page: urlopen(server.url + page).read(), number=1, repeat=5)
                    print(f"watch, /{page}: {spread(times)}", flush=True)
            finally:
                server.shutdown()


def steering() -> None:
    """One step's choices at 5,000 solutions, with all-mpnet-base-v2's 768 features and 30 instances."""
    import numpy as np

    from upslope.rl.ideation.steering import Steering

    random, start = np.random.default_rng(0), time.perf_counter()
    model = Steering(random.normal(size=(5000, 768)), random.random((5000, 30)))
    for _ in range(8):
        model.choose(random.normal(size=(2, 768)), model.farthest(random))
    print(f"steering 8 solutions at 5,000: {time.perf_counter() - start:.1f} s", flush=True)


def commands() -> None:
    Path("solution.json").write_text("[1, 2, 3]")
    for command in ("--help", "train --help", "tasks", "verify autocorr-1 solution.json", "score circle-packing"):
        _command(command, *command.split())


def cache() -> None:
    """A constant-time LRU through the sandbox. The baselines are worked out on a first pass, which is shown apart."""
    random = Random(0)
    keys = [random.randrange(48_970) if random.random() < 0.85 else n % 300 for n in range(120_000)]
    Path("trace.txt").write_text("\n".join(map(str, keys)))
    cases = {
        "30 traces": ({"traces": 30, "requests": 10_000}, []),
        "one trace at capacity 4,897": ({"capacity": 4897}, ["trace.txt"]),
    }
    for name, (params, data) in cases.items():
        with VerifierPool(load_tasks(["cache"], params, data)[0], workers=1) as judge:
            outcomes = [judge.score(LRU, "all" if data else "train") for _ in range(4)]
        first, *rates = [sum(each["requests"] for each in o.instances or []) / o.seconds for o in outcomes]
        print(f"cache, {name}: {spread(rates, '/s')}; with the baselines, {first:,.0f} /s", flush=True)


def stragglers() -> None:
    """A server that takes 60 s for a step's replies, and one candidate in eight that takes 60 s. All of it sleeps."""
    Path("slow").mkdir()
    Path("slow/task.toml").write_text('extends = "circle-packing"\n[limits]\nseconds = 90')
    Path("slow/seed.py").write_text(
        SEED + "\ndef wait(r):\n    __import__('time').sleep(60 * (r > 0.07125))\n    return r\n"
    )

    def measure(name: str, at_once: int, *options: str) -> str:
        with instant_server(delay=60 * at_once / 32, edit=EDIT.replace("{!r}", "wait({!r})")) as server:
            options += (
                "--model",
                "instant",
                "--concurrency",
                str(at_once),
                "--workers",
                "12",
                "--steps",
                "5",
                "--out",
                name,
            )
            seconds = result_of(
                OURS / "upslope", "search", "--task", "slow", "--endpoint", server.url, *options, "--json"
            )["seconds"]
        total = sum(seconds.values())
        return f"stragglers, {name}: the model is idle for {1 - seconds['generate'] / total:.0%} of {total:.0f} s"

    arms = [("scored after the last reply", 32), ("scored as replies arrive", 4), ("and a step ahead", 4, "--ahead")]
    with ThreadPoolExecutor(len(arms)) as pool:
        print(*pool.map(lambda arm: measure(*arm), arms), sep="\n", flush=True)


def _command(name: str, *words: object) -> None:
    output_of(OURS / "upslope", *words)
    times, memory = zip(*(_measured(*words) for _ in range(5)), strict=True)
    print(f"{name}: {spread(times)}, {max(memory):.0f} MiB", flush=True)


def _measured(*words: object) -> tuple[float, float]:
    """A command's wall time and peak memory."""
    import psutil

    start, peak = time.perf_counter(), 0
    with subprocess.Popen([OURS / "upslope", *map(str, words)], stdout=subprocess.DEVNULL) as process:
        watched = psutil.Process(process.pid)
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            peak = max(peak, watched.memory_info().rss)
            time.sleep(0.005)
    assert process.returncode == 0
    return time.perf_counter() - start, peak / 2**20
