import math
from typing import Any


def draw(figure: Any, results: list[dict[str, Any]]) -> None:
    left, right = figure.subplots(1, 2)
    theirs, ours = ([math.log10(each[key]) for each in results] for key in ("baseline_flops", "flops"))
    left.plot(theirs, ours, "o", ms=3, alpha=0.7)
    left.axline((min(theirs), min(theirs)), slope=1, color="0.5", ls=":", lw=1)
    left.set(xlabel="the baseline's log10 FLOPs", ylabel="this program's")
    right.hist([each["log10_speedup"] for each in results], 20)
    right.axvline(0, color="0.5", ls=":", lw=1)
    right.set(xlabel="log10 FLOP reduction", ylabel="networks")
