"""Runs the benchmarks named on the command line, or all of them. The last line holds the ratios against the peers."""

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable

import scale
import searches
import steps

COMPARISONS: dict[str, Callable[[], float]] = {
    "step": steps.step,
    "step_long": steps.step_long,
    "score": searches.score,
    "search": searches.search,
    "search_10k": searches.search_10k,
}
OTHERS: dict[str, Callable[[], object]] = {"bf16": lambda: steps.step("bfloat16"), "growth": steps.growth}
OTHERS |= {
    function.__name__: function
    for function in (scale.million, scale.watch, scale.steering, scale.commands, scale.cache, scale.stragglers)
}

ON_REQUEST: dict[str, Callable[[], object]] = {"step_gpu": steps.step_gpu, "step_vllm": steps.step_vllm}

if __name__ == "__main__":
    everything, results = COMPARISONS | OTHERS | ON_REQUEST, {}
    if unknown := set(sys.argv[1:]) - everything.keys():
        sys.exit(f"There is no benchmark {', '.join(unknown)}. Known: {', '.join(everything)}.")
    # Stragglers only sleep, so in a full run they take their ten minutes beside the rest.
    beside = None if sys.argv[1:] else subprocess.Popen([sys.executable, __file__, "stragglers"])
    for name in sys.argv[1:] or [name for name in COMPARISONS | OTHERS if name != "stragglers"]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            results[name] = everything[name]()
    if beside and beside.wait():
        sys.exit(1)
    if ratios := {name: results[name] for name in COMPARISONS if name in results}:
        print(json.dumps(ratios))
