"""The autocorrelation inequalities, for a step function on [-1/4, 1/4], in exact arithmetic.

Every form is unchanged by scaling, so heights become integers, and no tolerance or underflow can matter.
"""

import decimal
import math
from fractions import Fraction
from typing import Any

import numpy as np

MAX_STEPS = 1_000_000
BITS = 80  # Heights are rounded this far below the largest one; the rounded ones are scored and stored.
FORMS = ("peak", "norms", "max-abs", "abs-max")


def evaluate(program: Any, params: dict[str, Any]) -> dict[str, Any]:
    return verify(program.construct(), params)


def verify(solution: Any, params: dict[str, Any]) -> dict[str, Any]:
    form = params["form"]
    if form not in FORMS:
        raise ValueError(f"The parameter `form` must be one of {', '.join(FORMS)}.")
    heights = as_heights(solution, signed=form in ("max-abs", "abs-max"))
    shift = BITS - math.frexp(np.abs(heights).max())[1]
    rounded = np.rint(np.ldexp(heights, shift))
    h = [int(height) for height in rounded]
    if (total := sum(h)) == 0:
        raise ValueError("The heights must not sum to zero.")
    c = autoconvolution(h)
    if form == "norms":  # f*f is piecewise linear between these values and zero at both ends.
        squares = sum(a * a + a * b + b * b for a, b in zip([0, *c], [*c, 0], strict=True))
        score = rounded_towards(Fraction(squares, 3 * sum(c) * max(c)), -math.inf)
    else:
        peak = max(map(abs, c)) if form == "max-abs" else abs(max(c))
        score = rounded_towards(Fraction(2 * len(h) * peak, total**2), math.inf)
    return {"score": score, "metrics": {"steps": len(h)}, "solution": np.ldexp(rounded, -shift)}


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


def autoconvolution(h: list[int]) -> list[int]:
    """Exact, and close to linear in time: square one long number whose groups of digits are the heights.

    `decimal` multiplies long numbers by a number-theoretic transform, which `int` does not.
    """
    width = len(str(len(h) * max(map(abs, h)) ** 2)) + 1
    count, offset = 2 * len(h) - 1, 5 * 10 ** (width - 1)  # The offset keeps every group positive and apart.

    def number(groups: list[int]) -> decimal.Decimal:
        return decimal.Decimal("".join(f"{group + offset:d}" for group in groups))

    with decimal.localcontext(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX) as context:
        context.traps[decimal.Inexact] = True
        packed = number(h) - decimal.Decimal(str(offset) * len(h))
        digits = str(packed * packed + decimal.Decimal(str(offset) * count))
    return [int(digits[k * width : (k + 1) * width]) - offset for k in range(count)]


def rounded_towards(value: Fraction, worse: float) -> float:
    nearest = float(value)
    flatters = nearest > value if worse < 0 else nearest < value
    return math.nextafter(nearest, worse) if flatters else nearest
