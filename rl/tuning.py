"""Tuning a program's numeric constants, which an optimiser does far better than a small model."""

import ast
import math
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import differential_evolution

from upslope.envs import blocks

POPULATION, GENERATIONS = 12, 2  # Short rounds, each from a new start, did better than long ones.
DIGITS = 4  # Longer numbers cost prompt tokens, and a model imitates them.
Scorer = Callable[[Sequence[str]], Sequence[float | None]]  # The fitness of each program, or None where it fails.


class Constant(NamedTuple):
    start: int
    end: int
    value: float
    whole: bool


def tune(source: str, seed: int, score: Scorer) -> None:
    """Call `score` on populations of variants of the program. The same answers lead to the same calls."""
    if not (found := constants(source)):
        return
    random, start = np.random.default_rng(seed), np.array([constant.value for constant in found])
    reach = np.where(start == 0, 0.5, np.abs(start))
    # Each member starts by moving one constant, by anything from a hair to a multiple. Evolution combines what works.
    population = np.tile(start, (POPULATION, 1))
    for member, index in zip(population[1:], np.resize(random.permutation(len(found)), POPULATION - 1), strict=True):
        member[index] += reach[index] * random.choice([-1, 1]) * 10 ** random.uniform(-1.5, 0.3)

    def losses(columns: np.ndarray) -> list[float]:
        fitnesses = score([with_values(source, found, values) for values in columns.T])
        return [1e300 if fitness is None else -fitness for fitness in fitnesses]

    with np.errstate(all="ignore"):
        differential_evolution(
            losses,
            list(zip(start - 4 * reach, start + 4 * reach, strict=True)),
            init=population,
            maxiter=GENERATIONS - 1,
            recombination=0.9,
            rng=random,
            tol=0,
            polish=False,
            vectorized=True,
            updating="deferred",
        )


def constants(source: str) -> list[Constant]:
    """The numbers in the editable blocks, less those that index."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
    nodes, spans, extent = list(ast.walk(tree)), blocks.editable_spans(source), blocks.extents(source)
    indices = {part for node in nodes if isinstance(node, ast.Subscript) for part in ast.walk(node.slice)}
    # An integer may turn into a float as an operand of ordinary arithmetic. Elsewhere it probably counts something.
    arithmetic = [
        n for n in nodes if isinstance(n, ast.BinOp) and isinstance(n.op, ast.Add | ast.Sub | ast.Mult | ast.Div)
    ]
    operands = {operand for node in arithmetic for operand in (node.left, node.right)}
    found = []
    for node in nodes:
        if isinstance(node, ast.Constant) and type(node.value) in (int, float) and node not in indices:
            (start, end), value = extent(node), node.value
            assert isinstance(value, int | float)
            if abs(value) < 1e15 and any(start in span for span in spans) and source[start] in ".0123456789":
                found.append(Constant(start, end, value, isinstance(value, int) and node not in operands))
    return sorted(found)


def with_values(source: str, found: Sequence[Constant], values: Sequence[float]) -> str:
    for constant, value in reversed(list(zip(found, values, strict=True))):
        number = round(value) if constant.whole else float(f"{value:.{DIGITS}g}")
        if not math.isclose(value, constant.value, abs_tol=1e-12) and number != constant.value:
            source = source[: constant.start] + (f"({number})" if number < 0 else str(number)) + source[constant.end :]
    return source
