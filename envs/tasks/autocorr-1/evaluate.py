"""The autocorrelation inequalities and Erdős's overlap, for a step function, in exact arithmetic.

Heights become integers, so no tolerance or underflow can matter.
"""

import decimal
import math
from fractions import Fraction
from typing import Any

import numpy as np

MAX_STEPS = 1_000_000
BITS = 80  # Heights are rounded this far below the largest one; the rounded ones are scored and stored.
ONE = 1 << 53  # For the overlap. Every multiple of 1 / ONE in [0, 1] is a float.
TOLERANCE = 1e-6  # For the overlap. A smaller violation is repaired, so it earns nothing.


def evaluate(program: Any, params: dict[str, Any]) -> dict[str, Any]:
    return verify(program.construct(), params)


def verify(solution: Any, params: dict[str, Any]) -> dict[str, Any]:
    form = params["form"]
    if form == "overlap":
        return overlap(as_heights(solution, signed=True))
    heights = as_heights(solution, signed=form in ("max-abs", "abs-max"))
    shift = BITS - math.frexp(np.abs(heights).max())[1]  # These forms are unchanged by scaling.
    rounded = np.rint(np.ldexp(heights, shift))
    h = [int(height) for height in rounded]
    if (total := sum(h)) == 0:
        raise ValueError("The heights must not sum to zero.")
    c = convolve(h, h)
    if form == "norms":  # f*f is piecewise linear between these values and zero at both ends.
        squares = sum(a * a + a * b + b * b for a, b in zip([0, *c], [*c, 0], strict=True))
        score = rounded_towards(Fraction(squares, 3 * sum(c) * max(c)), -math.inf)
    else:
        peak = max(map(abs, c)) if form == "max-abs" else abs(max(c))
        score = rounded_towards(Fraction(2 * len(h) * peak, total**2), math.inf)
    return {"score": score, "metrics": {"steps": len(h)}, "solution": np.ldexp(rounded, -shift)}


def overlap(heights: np.ndarray) -> dict[str, Any]:
    n = len(heights)
    if heights.min() < -TOLERANCE or heights.max() > 1 + TOLERANCE:
        raise ValueError(f"The heights must lie in [0, 1]; they run from {heights.min():.9g} to {heights.max():.9g}.")
    if abs(math.fsum(heights) - n / 2) > TOLERANCE:
        raise ValueError(f"The {n} heights must sum to {n / 2}; they sum to {math.fsum(heights):.12g}.")
    h = [round(height * ONE) for height in np.clip(heights, 0, 1).tolist()]
    lacking = n * ONE // 2 - sum(h)
    # Shared out as evenly as [0, 1] allows: those with the least room go first.
    for done, index in enumerate(sorted(range(n), key=h.__getitem__, reverse=lacking > 0)):
        share = min(max(lacking // (n - done), -h[index]), ONE - h[index])
        h[index], lacking = h[index] + share, lacking - share
    peak = max(convolve(h, [ONE - height for height in reversed(h)]))
    score = rounded_towards(Fraction(2 * peak, n * ONE**2), math.inf)
    return {"score": score, "metrics": {"steps": n}, "solution": [height / ONE for height in h]}


def as_heights(solution: Any, signed: bool) -> np.ndarray:
    heights = np.asarray(solution)
    if heights.dtype.kind not in "iuf" or heights.ndim != 1 or not 1 <= len(heights) <= MAX_STEPS:
        got = f"shape {heights.shape} of {heights.dtype}"
        raise ValueError(f"Expected a flat list of 1 to {MAX_STEPS:,} real heights; got {got}.")
    if not np.isfinite(heights).all():
        raise ValueError("Every height must be finite.")
    if not signed and heights.min() < 0:
        raise ValueError(f"Height {heights.argmin()} is negative ({heights.min():.3g}).")
    return heights.astype(float)


def convolve(a: list[int], b: list[int]) -> list[int]:
    """Exact, and close to linear in time: multiply two long numbers whose groups of digits are the heights.

    `decimal` multiplies long numbers by a number-theoretic transform, which `int` does not.
    """
    width = len(str(len(a) * max(map(abs, a + b)) ** 2)) + 1
    count, offset = len(a) + len(b) - 1, 5 * 10 ** (width - 1)  # The offset keeps every group positive and apart.

    def number(groups: list[int]) -> decimal.Decimal:
        raised = decimal.Decimal("".join(f"{group + offset:d}" for group in groups))
        return raised - decimal.Decimal(str(offset) * len(groups))

    with decimal.localcontext(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX) as context:
        context.traps[decimal.Inexact] = True
        first = number(a)
        digits = str(first * (first if b is a else number(b)) + decimal.Decimal(str(offset) * count))
    return [int(digits[k * width : (k + 1) * width]) - offset for k in range(count)]


def rounded_towards(value: Fraction, worse: float) -> float:
    nearest = float(value)
    flatters = nearest > value if worse < 0 else nearest < value
    return math.nextafter(nearest, worse) if flatters else nearest
