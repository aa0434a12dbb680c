"""Orders of contraction, scored in exact FLOPs against cotengra's search."""

import math
import statistics
from pathlib import Path
from typing import Any

from networks import Contraction, Label, Network, generate, read
from reference_orders import baseline_flops

Instance = tuple[Network, int]  # With the baseline's FLOPs.
USUAL_LABELS = 20_000
BASELINES: dict[str, Any] = {"baselines": {"cotengra": 0.0}}  # Every score is a ratio to its search, as a logarithm.


def make_instances(seed: int, params: dict[str, Any]) -> list[Instance]:
    return _with_baseline([generate(params["family"], seed, n) for n in range(params["networks"])], params)


def load_instances(paths: list[Path], params: dict[str, Any]) -> list[Instance]:
    return _with_baseline([network for path in paths for network in read(path)], params)


def workload(instances: list[Instance]) -> float:
    return sum(len(network.sizes) for network, _ in instances) / USUAL_LABELS


def evaluate(program: Any, instances: list[Instance], params: dict[str, Any]) -> dict[str, Any]:
    results: list[dict[str, Any]] = []
    for network, baseline in instances:
        order = checked(program.find_edge_path(network.inputs, network.output, network.sizes), network)
        (cost := Contraction(network)).follow(order)
        speedup = math.log10(baseline) - math.log10(cost.flops)
        result = {"name": network.name, "flops": cost.flops, "largest_intermediate": cost.largest}
        results.append(result | {"baseline_flops": baseline, "log10_speedup": speedup, "score": speedup})
    speedups = [result["log10_speedup"] for result in results]
    totals = [math.log10(sum(result[key] for result in results)) for key in ("baseline_flops", "flops")]
    metrics = {
        "avg_log10_speedup": statistics.fmean(speedups),
        "median_log10_speedup": statistics.median(speedups),
        "max_log10_speedup": max(speedups),
        "min_log10_speedup": min(speedups),
        "log10_total_flops_reduction": totals[0] - totals[1],
        "log2_largest_intermediate": math.log2(max(result["largest_intermediate"] for result in results)),
    }
    feedback = _describe([network for network, _ in instances], metrics)
    return {
        "score": metrics[params["metric"]],
        "metrics": metrics | BASELINES,
        "feedback": feedback,
        "instances": results,
    }


def checked(answer: Any, network: Network) -> list[Label]:
    """A short order would leave the rest to some other optimiser, so only a permutation will do."""
    order = answer.tolist() if hasattr(answer, "tolist") else answer
    if not isinstance(order, list) or not all(type(label) in (str, int) for label in order):
        raise ValueError("`find_edge_path` must return a list of labels.")
    summed = network.sizes.keys() - set(network.output)
    if len(order) != len(summed) or set(order) != summed:
        faults = f"{len(summed - set(order))} missing, {len(set(order) - summed)} unknown or open"
        raise ValueError(
            f"The order must hold each summed label once: {faults}, {len(order) - len(set(order))} repeated."
        )
    return order


def _with_baseline(networks: list[Network], params: dict[str, Any]) -> list[Instance]:
    return list(zip(networks, baseline_flops(networks, params["baseline"]), strict=True))


def _describe(networks: list[Network], metrics: dict[str, float]) -> str:
    counts, sizes = [len(n.inputs) for n in networks], [size for n in networks for size in n.sizes.values()] or [1]
    return (
        f"{len(networks)} networks of {min(counts)} to {max(counts)} tensors, with dimensions from {min(sizes)} to "
        f"{max(sizes)}. log10(baseline FLOPs / FLOPs) runs from {metrics['min_log10_speedup']:.3f} to "
        f"{metrics['max_log10_speedup']:.3f}, with a median of {metrics['median_log10_speedup']:.3f}."
    )
