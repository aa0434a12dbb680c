"""Draws a picture of an outcome for the report. This runs in the verifier's process."""

import io
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "0.35",
    "axes.prop_cycle": cycler(
        color=["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f7f7f", "#000000"]
    ),
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # Labels come from users' files, where a dollar sign is not meant as TeX.
}


def png(draw: Callable[[Figure], Any]) -> bytes | None:
    """Let `draw` fill a figure, and return that as a PNG. Return None if it drew nothing."""
    with matplotlib.rc_context(STYLE):
        draw(figure := Figure((6.6, 3.4)))
        if not figure.axes:
            return None
        figure.savefig(image := io.BytesIO(), format="png", dpi=200, bbox_inches="tight")
    return image.getvalue()


def draw(figure: Figure, solution: Any, vector: list[float]) -> None:
    """The picture for a task without a picture.py: the solution if its shape allows, or else the instances' scores."""
    with suppress(TypeError, ValueError):
        if (values := np.array(solution, float)).ndim == 1 and values.size:
            figure.add_subplot(xlabel="position", title="the solution").plot(values, "o" if values.size < 50 else "-")
        elif values.ndim == 2 and values.shape[1] == 2:
            figure.add_subplot(aspect="equal", title="the solution").plot(*values.T, "o")
        elif values.ndim == 2 and values.size:
            figure.colorbar(figure.add_subplot(title="the solution").imshow(values, aspect="auto"))
    if not figure.axes and len(vector) > 1:
        figure.add_subplot(xlabel="instance", ylabel="score").plot(range(1, len(vector) + 1), vector, "o")
