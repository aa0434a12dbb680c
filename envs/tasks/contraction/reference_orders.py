"""What cotengra's own search achieves on a network. It is worked out once, and kept in the user's cache folder."""

import hashlib
import importlib.util
import os
import random
import sys
import tempfile
import warnings
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from networks import Network

SEARCHES = {
    "cheap": {"methods": ["greedy"], "max_repeats": 32, "optlib": "random"},
    "cmaes": {"methods": ["greedy", "kahypar"], "max_repeats": 1024, "optlib": "cmaes"},
    "optuna": {"methods": ["greedy", "kahypar"], "max_repeats": 1024, "optlib": "optuna"},
}


def baseline_flops(networks: list[Network], baseline: str) -> list[int]:
    folder = Path(
        os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache",
        "upslope",
        f"cotengra-{version('cotengra')}-{baseline}",
    )
    paths = [folder / hashlib.sha256(ascii(network[1:]).encode()).hexdigest() for network in networks]
    if missing := sum(not path.exists() for path in paths):
        print(f"Working out the {baseline} baseline for {missing} networks. It is kept for next time.", file=sys.stderr)
    return [
        _kept(path) or _keep(path, _search(network, baseline)) for network, path in zip(networks, paths, strict=True)
    ]


def _search(network: Network, baseline: str) -> int:
    import cotengra

    if baseline != "cheap" and not all(map(importlib.util.find_spec, ("kahypar", baseline))):
        raise ValueError(f"The baseline '{baseline}' needs two more packages: pip install kahypar {baseline}")
    symbol = {label: cotengra.get_symbol(n) for n, label in enumerate(network.sizes)}
    *inputs, output = (tuple(symbol[label] for label in labels) for labels in (*network.inputs, network.output))
    random.seed(0)  # cotengra's own `seed` argument does not make it repeat.
    with warnings.catch_warnings(action="ignore"):
        # Without reconfiguration this is the search of cotengra 0.7, which the published figures are relative to.
        optimizer = cotengra.HyperOptimizer(**SEARCHES[baseline], parallel=False, reconf_opts=None)
        return int(
            optimizer.search(inputs, output, {symbol[k]: size for k, size in network.sizes.items()}).total_flops()
        )


def _kept(path: Path) -> int | None:
    with suppress(OSError, ValueError):
        return int(path.read_text(), 16)
    return None


def _keep(path: Path, flops: int) -> int:
    with suppress(OSError):  # Without a cache folder it is only slower.
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            file.write(hex(flops))
        os.replace(file.name, path)
    return flops
