"""Cache policies with MetaMuse's interface. The true cache is here, and the policy only names victims."""

import pickle
import random
import statistics
import subprocess
import sys
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import policies
import trace_files
import traces
from traces import Trace

USUAL_REQUESTS = 50_000
LONGEST_BATCH = 10_000
MAX_REQUESTS = 20_000_000  # The most requests that may be generated, over all traces.
Batch = tuple[int, list[int], list[int] | None]  # A trace's number, and its next requests: keys, and sizes.


def make_instances(_: int, params: dict[str, Any]) -> list[Trace]:
    if params["traces"] * params["requests"] > MAX_REQUESTS:
        raise ValueError(f"The parameters `traces` times `requests` must be at most {MAX_REQUESTS:,}.")
    seed = random.getrandbits(128)  # No program can work this out, and so none can know the requests to come.
    return [
        traces.generate(seed, n, params["requests"], params["capacity"], params["sizes"])
        for n in range(params["traces"])
    ]


def load_instances(paths: list[Path], params: dict[str, Any]) -> list[Trace]:
    return [traces.make(path.name, *trace_files.read(path, params), params["capacity"]) for path in paths]


def split_instance(trace: Trace, params: dict[str, Any]) -> list[Trace]:
    """The last third is held out. Each part starts with an empty cache."""
    if len(trace.keys) < 3:
        raise ValueError(f"{trace.name} is too short to hold a part of it out.")
    cut = 2 * len(trace.keys) // 3
    return [traces.part(trace, requests, params["capacity"]) for requests in (slice(cut), slice(cut, None))]


def sample_instances(instances: list[Trace], params: dict[str, Any]) -> list[Trace] | None:
    if sum(len(trace.keys) for trace in instances) <= params["search_requests"]:
        return None
    share = max(100, params["search_requests"] // len(instances))
    return [traces.sample(trace, share) if len(trace.keys) > share else trace for trace in instances]


def workload(instances: list[Trace]) -> float:
    return sum(len(trace.keys) for trace in instances) / USUAL_REQUESTS


def evaluate(program: Any, driver: Any, instances: list[Trace]) -> dict[str, Any]:
    begin_baselines(instances)
    driver.start([trace.capacity for trace in instances])
    misses, serve = [0] * len(instances), driver.serve
    replays = [replay(number, trace, misses) for number, trace in enumerate(instances)]
    batches = [batch for each in replays if (batch := next(each))]
    while batches:  # All traces go in lockstep, so that they share each round trip.
        answers = zip(batches, serve(batches), strict=True)
        batches = [following for batch, victims in answers if (following := replays[batch[0]].send(victims))]
    return summary(instances, misses, float(driver.seconds))


def replay(number: int, trace: Trace, misses: list[int]) -> Generator[Batch | None, Any, None]:
    """Reveals requests up to the next one that needs a victim, and nothing further until that is fixed."""
    cached: set[int] = set()
    sizes, free, shown = None if trace.sizes is None else trace.sizes.data, trace.capacity, []
    for key in trace.keys.data:
        shown.append(key)
        if key not in cached:
            misses[number] += 1
            if (size := sizes[key] if sizes else 1) <= trace.capacity:
                free -= size
                if free < 0:
                    for victim in (yield number, shown, sizes and [sizes[each] for each in shown]):
                        if free >= 0 or victim not in cached:
                            raise ValueError("`evict` must return the key of a cached object.")
                        cached.remove(victim)
                        free += sizes[victim] if sizes else 1
                    if free < 0:
                        raise ValueError("The policy did not make room.")
                    shown = []
                cached.add(key)
        if len(shown) >= LONGEST_BATCH:
            yield number, shown, sizes and [sizes[each] for each in shown]
            shown = []
    yield number, shown, sizes and [sizes[each] for each in shown]
    yield None


def begin_baselines(instances: list[Trace]) -> None:
    """Start the baselines. They take longer than a simple policy, so they run once, in a process of their own."""

    def count(new: list[Trace]) -> dict[int, dict[str, int]]:
        sizes = [np.ones(trace.footprint, np.int64) if trace.sizes is None else trace.sizes for trace in new]
        fitting = [trace.keys[size[trace.keys] <= trace.capacity] for trace, size in zip(new, sizes, strict=True)]
        work = [(keys.tobytes(), size.tobytes(), t.capacity) for t, keys, size in zip(new, fitting, sizes, strict=True)]
        done = subprocess.run(
            [sys.executable, "-I", policies.__file__], input=pickle.dumps(work), stdout=subprocess.PIPE
        )
        if done.returncode:
            raise OSError(f"the baselines' process ended with status {done.returncode}")
        return {
            id(trace): {name: missed + len(trace.keys) - len(keys) for name, missed in misses.items()}
            for trace, keys, misses in zip(new, fitting, pickle.loads(done.stdout), strict=True)
        }

    if new := [trace for trace in instances if not trace.baselines]:
        counting = ThreadPoolExecutor(1).submit(count, new)
        for trace in new:
            trace.baselines = counting


def summary(instances: list[Trace], misses: list[int], seconds: float) -> dict[str, Any]:
    results: list[dict[str, Any]] = [
        {"name": trace.name, "requests": len(trace.keys), "capacity": trace.capacity, "misses": missed}
        | dict.fromkeys(["miss_ratio", "score"], missed / len(trace.keys))
        | {"baselines": trace.baselines.result()[id(trace)]}
        for trace, missed in zip(instances, misses, strict=True)
    ]
    baselines = {
        name: statistics.fmean(r["baselines"][name] / r["requests"] for r in results) for name in policies.BASELINES
    }
    reductions = [1 - result["misses"] / result["baselines"]["FIFO"] for result in results]
    metrics = {
        "baselines": baselines,
        "miss_reduction_vs_fifo": {f"p{p}": np.percentile(reductions, p) for p in (10, 25, 50, 75, 90)},
        "microseconds_per_request": 1e6 * seconds / sum(result["requests"] for result in results),
    }
    each = ", ".join(f"{r['miss_ratio']:.3f} ({r['baselines']['LRU'] / r['requests']:.3f})" for r in results[:30])
    feedback = (
        f"Miss ratio on each trace (and LRU's): {each}. Knowing the future, the mean is {baselines['Belady']:.3f}."
    )
    score = statistics.fmean(result["miss_ratio"] for result in results)
    return {"score": score, "metrics": metrics, "feedback": feedback, "instances": results}
