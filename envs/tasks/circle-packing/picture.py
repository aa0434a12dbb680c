from typing import Any

from matplotlib.collections import PatchCollection
from matplotlib.patches import Circle


def draw(figure: Any, solution: list[list[float]]) -> None:
    figure.set_size_inches(4.6, 4.6)
    axes, radii = figure.subplots(), [r for _, _, r in solution]
    circles = PatchCollection([Circle((x, y), r) for x, y, r in solution], cmap="Blues", edgecolor="#1f3a5f", lw=0.8)
    circles.set(array=radii, clim=(0, 1.5 * max(radii)))
    axes.add_collection(circles)
    axes.set(xlim=(0, 1), ylim=(0, 1), aspect="equal", xticks=[0, 1], yticks=[0, 1])
    axes.spines[:].set_visible(True)
