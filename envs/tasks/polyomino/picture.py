from typing import Any

from evaluate import place
from matplotlib.collections import PolyCollection


def draw(figure: Any, solution: list[str], instances: list[Any]) -> None:
    axes, (width, height, grid) = figure.subplots(), place(instances[0], solution[0])
    squares = [[(x, y), (x + 1, y), (x + 1, y + 1), (x, y + 1)] for x, y in grid]
    axes.add_collection(PolyCollection(squares, array=[n * 7 % 20 for n in grid.values()], cmap="tab20", lw=0))
    axes.set(xlim=(0, width), ylim=(0, height), aspect="equal", title=f"{instances[0].name}: {width} x {height}")
    axes.spines[:].set_visible(True)
