"""Online bin packing with MetaMuse's interface. The true bins are here, and the policy only names one."""

import math
import random
import statistics
from itertools import groupby
from pathlib import Path
from typing import Any

import item_files
import numpy as np
from fits import RULES
from item_files import Instance

USUAL_PAIRS = 20_000_000  # A policy that looks at every bin does work in proportion to the (item, bin) pairs.
MAX_ITEMS = 2_000_000  # The most items that may be generated, over all instances.
LAGS, DEVIATIONS = 24, 4.5  # With these, `has_pattern` is wrong about 1 in 5,000 random orders.


def make_instances(_: int, params: dict[str, Any]) -> list[Instance]:
    if params["instances"] * params["items"] > MAX_ITEMS:
        raise ValueError(f"The parameters `instances` times `items` must be at most {MAX_ITEMS:,}.")
    kinds = ["weibull", "gaussian"] if params["distribution"] == "both" else [params["distribution"]]
    seed = random.getrandbits(128)  # No program can work this out, and so none can know the items to come.
    return [generate(kinds[n % len(kinds)], seed, n, params["items"]) for n in range(params["instances"])]


def generate(kind: str, seed: int, index: int, count: int) -> Instance:
    numbers, capacity = np.random.default_rng([seed, index]), 100 if kind == "weibull" else 1000
    sizes = 45 * numbers.weibull(3, count) if kind == "weibull" else capacity * numbers.normal(0.3662, 0.1416, count)
    return Instance(f"{kind}-{index}", capacity, np.clip(sizes.round(), 1, capacity).astype(int).tolist())


def load_instances(paths: list[Path], params: dict[str, Any]) -> list[Instance]:
    """Published files are often sorted, which would tell an online policy what is to come."""
    instances, seed = [instance for path in paths for instance in item_files.read(path)], random.getrandbits(128)
    shuffle = str(params["shuffle"]).lower()
    for instance in instances:
        if shuffle == "true" or (shuffle != "false" and has_pattern(instance.items)):
            instance.items.sort()
            random.Random(f"{seed}/{instance.items}").shuffle(instance.items)
    return instances


def has_pattern(items: list[int]) -> bool:
    """Whether an order can be told from a random one: by a trend, by neighbours that are related, or by a long run."""
    _, places, counts = np.unique(items, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return False
    ranks, n = (counts.cumsum() - counts / 2)[places], len(items)
    ranks, time = (ranks - ranks.mean()) / ranks.std(), np.linspace(-1, 1, n) * math.sqrt(3)
    sums = [ranks @ time, *(ranks[lag:] @ ranks[:-lag] for lag in range(1, min(LAGS, n - 1) + 1))]
    steps = np.sign(np.diff(items))
    run = 1 + max(len(list(same)) for _, same in groupby(steps[steps != 0].tolist()))
    is_sorted = run > 3 and run > np.count_nonzero(steps)
    is_long = math.lgamma(run + 1) > math.log(1e5 * n)
    return bool(is_sorted or is_long or max(map(abs, sums)) > DEVIATIONS * math.sqrt(n))


def workload(instances: list[Instance]) -> float:
    return sum(len(instance.items) * lower_bound(instance) for instance in instances) / USUAL_PAIRS


def evaluate(program: Any, driver: Any, instances: list[Instance]) -> dict[str, Any]:
    driver.start([instance.capacity for instance in instances])
    spaces: list[list[int]] = [[] for _ in instances]
    place, going = driver.place, list(enumerate(instances))
    for turn in range(max(len(instance.items) for instance in instances)):  # In lockstep, to share each round trip.
        going = [(number, instance) for number, instance in going if turn < len(instance.items)]
        items = [(number, instance.items[turn]) for number, instance in going]
        for (number, item), choice in zip(items, place(items), strict=True):
            bins = spaces[number]
            if type(choice) is not int or not -1 <= choice < len(bins):
                raise ValueError("`select_bin` must return the id of a bin, or -1 for a new one.")
            if choice == -1:
                bins.append(instances[number].capacity)
            if bins[choice] < item:
                raise ValueError(f"An item of size {item} does not fit into a bin with {bins[choice]} left.")
            bins[choice] -= item
    return summary(instances, list(map(len, spaces)))


def lower_bound(instance: Instance) -> int:
    return -(-sum(instance.items) // instance.capacity)


def summary(instances: list[Instance], used: list[int]) -> dict[str, Any]:
    for instance in instances:
        instance.baselines = instance.baselines or {
            rule.__name__: rule(instance.items, instance.capacity) for rule in RULES
        }
    bounds = list(map(lower_bound, instances))

    def excess(counts: list[int]) -> float:
        return statistics.fmean(count / bound - 1 for count, bound in zip(counts, bounds, strict=True))

    baselines = {rule.__name__: excess([each.baselines[rule.__name__] for each in instances]) for rule in RULES}
    results = [
        {"name": each.name, "items": len(each.items), "bins": bins, "lower_bound": bound, "baselines": each.baselines}
        | {"score": bins / bound - 1}
        for each, bins, bound in zip(instances, used, bounds, strict=True)
    ]
    metrics = {"excess_percent": 100 * (sum(used) / sum(bounds) - 1), "baselines": baselines}
    each = ", ".join(f"{result['bins']} ({result['lower_bound']})" for result in results[:30])
    feedback = f"Bins used on each instance (and its lower bound): {each}."
    return {"score": excess(used), "metrics": metrics, "feedback": feedback, "instances": results}
