"""The verifier. It runs outside the sandbox and trusts nothing that the program returns."""

from typing import Any

import numpy as np
from scipy.spatial.distance import pdist


def evaluate(program: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Each call of one of the program's functions runs in the sandbox, and brings back plain data."""
    return verify(program.place(params["n"]), params)


def verify(solution: Any, params: dict[str, Any]) -> dict[str, Any]:
    """A failed assertion makes the attempt invalid, and its message is the feedback."""
    points = np.asarray(solution, dtype=float)
    assert points.shape == (params["n"], 2), f"Expected {params['n']} rows of x, y; got shape {points.shape}."
    # Say what must hold, not what must not: NaN fails every comparison.
    assert ((points >= 0) & (points <= 1)).all(), "Every point must lie in the unit square."
    return {"score": pdist(points).min(), "solution": points}
