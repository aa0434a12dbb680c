"""The determinant of a matrix of +1 and -1, as an exact integer."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

DIVISOR_29 = 2**28 * 7**12 * 342  # The convention of the papers for this size. Other sizes use Hadamard's bound.


def evaluate(program: Any, params: dict[str, Any]) -> dict[str, Any]:
    return verify(program.construct(params["n"]), params)


def verify(solution: Any, params: dict[str, Any]) -> dict[str, Any]:
    n, matrix = params["n"], np.asarray(solution)
    if matrix.dtype.kind not in "iuf" or matrix.shape != (n, n):
        raise ValueError(f"Expected {n} rows of {n} numbers; got shape {matrix.shape} of {matrix.dtype}.")
    if not np.isin(matrix, (1, -1)).all():
        raise ValueError("Every entry must be exactly +1 or -1.")
    rows = matrix.astype(int).tolist()
    size = abs(determinant(rows))
    ratio = size / DIVISOR_29 if n == 29 else math.sqrt(Fraction(size**2, n**n))
    return {"score": ratio, "metrics": {"determinant": str(size)}, "solution": rows}


def determinant(rows: list[list[int]]) -> int:
    """Up to its sign, by Bareiss's elimination, in which every division is exact."""
    previous = 1
    while rows:
        pivot = next((row for row in rows if row[0]), None)
        if pivot is None:
            return 0
        rows = [
            [(value * pivot[0] - row[0] * above) // previous for value, above in zip(row[1:], pivot[1:], strict=True)]
            for row in rows
            if row is not pivot
        ]
        previous = pivot[0]
    return previous
