"""Circles in the unit square. The packing that is scored is valid in exact arithmetic."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

TOLERANCE = 1e-6  # A smaller violation is repaired by shrinking, so it earns nothing.


def evaluate(program: Any, params: dict[str, Any]) -> dict[str, Any]:
    return verify(program.pack(params["n"]), params)


def verify(solution: Any, params: dict[str, Any]) -> dict[str, Any]:
    circles = as_circles(solution, params["n"])
    x, y, r = circles.T
    with np.errstate(over="ignore"):
        outside = r - np.minimum(np.minimum(x, 1 - x), np.minimum(y, 1 - y))
    if outside.max() > TOLERANCE:
        raise ValueError(f"Circle {outside.argmax()} sticks out of the square by {outside.max():.3g}.")
    first, second = np.triu_indices(len(r), 1)
    overlap = r[first] + r[second] - np.hypot(x[first] - x[second], y[first] - y[second])
    if overlap.max(initial=0) > TOLERANCE:
        worst = overlap.argmax()
        raise ValueError(f"Circles {first[worst]} and {second[worst]} overlap by {overlap[worst]:.3g}.")

    rows = [inside_walls(*row) for row in circles.tolist()]
    close = overlap > -4 * TOLERANCE  # The others are too far apart for rounding or a repair to matter.
    for i, j in zip(first[close], second[close], strict=True):
        separate(rows[i], rows[j])
    return {"score": round_down(sum(Fraction(row[2]) for row in rows)), "solution": rows}


def as_circles(solution: Any, n: int) -> np.ndarray:
    circles = np.asarray(solution)
    if circles.dtype.kind not in "iuf" or circles.shape != (n, 3) or n < 1:
        raise ValueError(f"Expected {n} rows of x, y, r as real numbers; got shape {circles.shape} of {circles.dtype}.")
    if not np.isfinite(circles).all():
        raise ValueError("Every x, y and r must be finite.")
    if circles[:, 2].min() < 0:
        raise ValueError(f"Circle {circles[:, 2].argmin()} has a negative radius.")
    return circles.astype(float)


def inside_walls(x: float, y: float, r: float) -> list[float]:
    x, y = min(max(x, 0.0), 1.0), min(max(y, 0.0), 1.0)
    # 1 - x is exact whenever it is the nearer wall, that is for x of at least a half.
    return [x, y, min(r, x, 1 - x, y, 1 - y)]


def separate(a: list[float], b: list[float]) -> None:
    """Shrink two circles in proportion until they do not overlap, judged exactly."""
    squared = (Fraction(a[0]) - Fraction(b[0])) ** 2 + (Fraction(a[1]) - Fraction(b[1])) ** 2
    while (Fraction(a[2]) + Fraction(b[2])) ** 2 > squared:
        scale = min(1.0, math.hypot(a[0] - b[0], a[1] - b[1]) / (a[2] + b[2]))
        a[2], b[2] = math.nextafter(a[2] * scale, 0), math.nextafter(b[2] * scale, 0)


def round_down(value: Any) -> float:
    nearest = float(value)
    return nearest if nearest <= value else math.nextafter(nearest, -math.inf)
