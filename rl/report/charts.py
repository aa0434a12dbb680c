"""The report's charts, as SVG."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from upslope.envs.pictures import STYLE
from upslope.rl.analysis.measures import Curve

POINTS = 400
AXES = {"attempts": "attempts", "tokens": "generated tokens", "seconds": "seconds"}
COLOURS = {"ok": "#009e73", "duplicate": "#b8c0c8", "invalid": "#e69f00", "error": "#d55e00", "no_edit": "#56b4e9"}
COLOURS |= {"timeout": "#cc79a7", "memory": "#000000", "malformed": "#0072b2"}


def chart[**P](draw: Callable[P, Figure]) -> Callable[P, bytes]:
    @wraps(draw)
    def svg(*args: P.args, **kwargs: P.kwargs) -> bytes:
        with matplotlib.rc_context(STYLE | {"svg.hashsalt": "", "figure.constrained_layout.use": False}):
            draw(*args, **kwargs).savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
        return image.getvalue()

    return svg


@chart
def best(arms: Mapping[str, Sequence[Curve]], axis: str) -> Figure:
    """The best score so far. Over several seeds: their mean, in a band from the worst to the best."""
    axes = _axes(AXES[axis], "best score")
    for number, (name, lines) in enumerate(arms.items()):
        ends = min(getattr(line, axis)[-1] for line in lines)
        spent = np.unique(np.concatenate([getattr(line, axis) for line in lines]))
        spent = spent[spent <= ends] if len(spent) <= POINTS else np.linspace(spent[0], ends, POINTS)
        places = [np.maximum(np.searchsorted(getattr(line, axis), spent, "right") - 1, 0) for line in lines]
        scores, colour = (
            np.array([np.array(line.best)[at] for line, at in zip(lines, places, strict=True)]),
            f"C{number}",
        )
        if len(spent) > 1:
            axes.step(spent, scores.mean(0), where="post", color=colour, lw=1.5, label=name[:30])
            axes.fill_between(spent, scores.min(0), scores.max(0), step="post", color=colour, alpha=0.13, lw=0)
    if len(arms) > 1 and axes.lines:
        axes.legend(fontsize=8)
    return axes.figure


@chart
def shares(steps: Sequence[float], counts: Mapping[str, Sequence[int]]) -> Figure:
    axes, totals = _axes("step", "share of replies"), np.sum(list(counts.values()), axis=0)
    names = [name for name in COLOURS if name in counts]
    edges, layers = [0, *steps], [[*(share := np.divide(counts[name], totals))[:1], *share] for name in names]
    axes.stackplot(edges, layers, labels=names, colors=[COLOURS[name] for name in names], step="pre", lw=0)
    axes.set(xlim=(0, edges[-1]), ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.figure.subplots_adjust(top=0.84)
    axes.legend(loc="lower center", bbox_to_anchor=(0.45, 1), ncols=4, fontsize=7.5, handlelength=1, columnspacing=0.8)
    return axes.figure


@chart
def series(steps: Sequence[float], values: Sequence[float], label: str) -> Figure:
    axes = _axes("step", label)
    axes.plot(steps, values, ".-" if len(steps) < 30 else "-", lw=1.3)
    return axes.figure


@chart
def front(
    points: Sequence[Sequence[float]], seed: Sequence[float], names: Sequence[str], pair: tuple[int, int]
) -> Figure:
    """Two of the objectives, against each other."""
    across, up = pair
    axes = _axes(names[across], names[up])
    axes.xaxis.set(major_locator=MaxNLocator(4), major_formatter="{x:.4g}")
    axes.plot([each[across] for each in points], [each[up] for each in points], "o", ms=4, label="front")
    axes.plot(seed[across], seed[up], "x", color="0.3", label="seed")
    axes.legend(fontsize=8)
    return axes.figure


def _axes(across: str, up: str) -> Any:
    figure = Figure((3.7, 2.7))
    figure.subplots_adjust(left=0.19, right=0.96, bottom=0.17, top=0.95)
    axes = figure.add_subplot(xlabel=across, ylabel=up)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=across != "seconds"))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_major_locator(MaxNLocator(5))
    axes.set_axisbelow(True)
    axes.grid(axis="y", color="0.92")
    return axes
