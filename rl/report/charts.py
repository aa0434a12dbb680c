"""The report's charts, as SVG, each with the exact values that the page shows under the pointer."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from upslope.envs.pictures import STYLE
from upslope.rl.analysis.measures import Curve

POINTS = 400
AXES = {"steps": "steps", "attempts": "attempts", "tokens": "generated tokens", "seconds": "seconds"}
COLOURS = {"ok": "#009e73", "duplicate": "#b8c0c8", "invalid": "#e69f00", "error": "#d55e00", "no_edit": "#56b4e9"}
COLOURS |= {"timeout": "#cc79a7", "memory": "#000000", "malformed": "#0072b2"}
Point = tuple[float, float, str]  # Across, up or down, and its values in words.
Arms = Mapping[str, Sequence[Curve]]


class Chart(NamedTuple):
    svg: bytes
    about: str
    points: list[Point]  # Their places are shares of the picture, from its top left.


def chart[**P](draw: Callable[P, tuple[Any, str, Iterable[Point]]]) -> Callable[P, Chart]:
    """`draw` returns its axes, a description, and points in the units of its data."""

    @wraps(draw)
    def drawn(*args: P.args, **kwargs: P.kwargs) -> Chart:
        with matplotlib.rc_context(STYLE | {"svg.hashsalt": "", "figure.constrained_layout.use": False}):
            axes, about, points = draw(*args, **kwargs)
            axes.figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None, "Title": about})
        places = [
            ((axes.transData + axes.figure.transFigure.inverted()).transform((x, y)), words) for x, y, words in points
        ]
        return Chart(
            image.getvalue(), about, [(round(float(x), 4), round(1 - float(y), 4), words) for (x, y), words in places]
        )

    return drawn


def axes_of(arms: Arms) -> list[str]:
    """Those along which every search has got somewhere. Without a model there are no tokens."""
    return [
        axis for axis in AXES if all(line.best[1:] and getattr(line, axis)[-1] for arm in arms.values() for line in arm)
    ]


@chart
def best(arms: Arms, axis: str, task: str, marks: Sequence[int] = ()) -> tuple[Any, str, list[Point]]:
    """The best score so far. Over several seeds: their mean, in a band from the worst to the best.

    `marks` are the steps before which the user has intervened.
    """
    axes, points = _axes(AXES[axis], "best score"), []
    for number, (name, lines) in enumerate(arms.items()):
        ends = min(getattr(line, axis)[-1] for line in lines)
        spent = np.unique(np.concatenate([getattr(line, axis) for line in lines]))
        spent = spent[spent <= ends]
        spent = spent[np.unique(np.linspace(0, len(spent) - 1, POINTS).astype(int))]
        places = [np.maximum(np.searchsorted(getattr(line, axis), spent, "right") - 1, 0) for line in lines]
        scores = np.array([np.array(line.best)[at] for line, at in zip(lines, places, strict=True)])
        axes.step(spent, scores.mean(0), where="post", color=f"C{number}", lw=1.5, label=name[:30])
        axes.fill_between(spent, scores.min(0), scores.max(0), step="post", color=f"C{number}", alpha=0.13, lw=0)
        arm = f"{name}: " if len(arms) > 1 else ""
        points += [
            (x, y, f"{arm}{y:.10g} after {x:,.10g} {AXES[axis]}")
            for x, y in zip(spent.round(1), scores.mean(0), strict=True)
        ]
        for at in (getattr(lines[0], axis)[step - 1] for step in marks if step <= len(lines[0].best)):
            axes.axvline(at, color="0.4", ls=":", lw=1)
    if len(arms) > 1:
        axes.legend(fontsize=8)
    return axes, f"The best score of {task} so far, by {AXES[axis]}", points


@chart
def shares(steps: Sequence[float], counts: Mapping[str, Sequence[int]]) -> tuple[Any, str, list[Point]]:
    axes, totals = _axes("step", "share of replies"), np.sum(list(counts.values()), axis=0)
    names = [name for name in COLOURS if name in counts]
    edges, layers = [0, *steps], [[*(share := np.divide(counts[name], totals))[:1], *share] for name in names]
    axes.stackplot(edges, layers, labels=names, colors=[COLOURS[name] for name in names], step="pre", lw=0)
    axes.set(xlim=(0, edges[-1]), ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.figure.subplots_adjust(top=0.84)
    axes.legend(loc="lower center", bbox_to_anchor=(0.45, 1), ncols=4, fontsize=7.5, handlelength=1, columnspacing=0.8)
    told = [", ".join(f"{counts[name][n]:,} {name}" for name in names if counts[name][n]) for n in range(len(steps))]
    points = [((edges[n] + step) / 2, 0.5, f"Up to step {step}: {told[n]}") for n, step in enumerate(steps)]
    return axes, "The replies' statuses, by step", points


@chart
def series(steps: Sequence[float], values: Sequence[float], label: str) -> tuple[Any, str, list[Point]]:
    axes = _axes("step", label)
    axes.plot(steps, values, ".-" if len(steps) < 30 else "-", lw=1.3)
    points = [(step, value, f"Up to step {step}: {value:.6g}") for step, value in zip(steps, values, strict=True)]
    return axes, f"{label.capitalize()}, by step", points


@chart
def front(
    members: Sequence[Sequence[float]], seed: Sequence[float], names: Sequence[str], pair: tuple[int, int]
) -> tuple[Any, str, list[Point]]:
    """Two of the objectives, against each other."""
    across, up = pair
    axes, places = _axes(names[across], names[up]), sorted((each[across], each[up]) for each in members)
    axes.xaxis.set(major_locator=MaxNLocator(4), major_formatter="{x:.4g}")
    axes.plot(*zip(*places, strict=True), "o", ms=4, label="front")
    axes.plot(seed[across], seed[up], "x", color="0.3", label="seed")
    axes.legend(fontsize=8)
    points = [(x, y, f"{names[across]} {x:.10g}, {names[up]} {y:.10g}") for x, y in places]
    return axes, f"The Pareto front: {names[up]} against {names[across]}", points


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
