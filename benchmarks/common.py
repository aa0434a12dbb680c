"""What the benchmarks share: where things are, and how a comparison is repeated and reported."""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent
OURS = Path(sys.executable).parent
PEERS = HERE.parent / ".venv-peers" / "bin"


class Result(NamedTuple):
    """What came of one reply."""

    tokens: int
    is_applied: bool
    gain: float | None  # Over the parent, for a valid child. A copy of an earlier program gains nothing.
    score: float | None
    of_seed: bool  # Whether its parent is the seed.
    round: int  # The replies of one round are written together, so all of their tokens are spent before any is scored.


def output_of(*command: object, check_status: bool = True, **options: Any) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode and check_status:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout


def result_of(*command: object, **options: Any) -> Any:
    """The JSON on a command's last line."""
    return json.loads(output_of(*command, **options).splitlines()[-1])


def spread(values: Sequence[float], unit: str = "s") -> str:
    scale = {"s": 1, "ms": 1e3, "/s": 1}[unit]
    low, middle, high = (scale * value for value in (min(values), statistics.median(values), max(values)))
    digits = ",.0f" if middle >= 1000 else ".3g"
    return f"{middle:{digits}} {unit} ({low:{digits}} to {high:{digits}})"


def ratio(name: str, ours: Sequence[float], peer: Sequence[float], unit: str = "s", note: str = "") -> float:
    """Print the medians of two sets of times, with their ranges, and return how many times faster we are."""
    times = round(statistics.median(peer) / statistics.median(ours), 1)
    print(f"{name}: {times}x. Upslope {spread(ours, unit)}, peer {spread(peer, unit)}. {note}".rstrip(), flush=True)
    return times


def in_turn(ours: Callable[[], float], peer: Callable[[], float], repeats: int = 3) -> tuple[list[float], list[float]]:
    """Alternately, so that a change in the machine's load falls on both."""
    pairs = [(ours(), peer()) for _ in range(repeats)]
    return [first for first, _ in pairs], [second for _, second in pairs]
