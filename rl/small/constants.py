"""The numbers in a Python program's editable blocks, and the program with other numbers in their place."""

import ast
import math
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from upslope.envs import blocks
from upslope.rl.small.focus import Focus, spans_in_focus

DIGITS = 4  # Longer numbers cost prompt tokens, and a model imitates them.


class Constant(NamedTuple):
    start: int
    end: int
    value: float
    whole: bool


def find(source: str, focus: Focus = ()) -> list[Constant]:
    """The constants that may be tuned. Numbers that are used as indices are left out."""
    nodes, spans, extent = list(ast.walk(blocks.parse(source))), spans_in_focus(source, focus), blocks.extents(source)
    indices = {part for node in nodes if isinstance(node, ast.Subscript) for part in ast.walk(node.slice)}
    negated = {node.operand: node for node in nodes if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)}
    # An integer may turn into a float as an operand of ordinary arithmetic. Elsewhere it probably counts something.
    arithmetic = [
        n
        for n in nodes
        if isinstance(n, ast.BinOp) and isinstance(n.op, ast.Add | ast.Sub | ast.Mult | ast.Div | ast.Pow)
    ]
    operands = {operand for node in arithmetic for operand in (node.left, node.right)}
    # So may an integer that something is compared with.
    operands |= {
        part
        for n in nodes
        if isinstance(n, ast.Compare) and isinstance(n.ops[0], ast.Lt | ast.Gt)
        for part in n.comparators
    }
    found = []
    for node in nodes:
        if isinstance(node, ast.Constant) and type(node.value) in (int, float) and node not in indices:
            (start, end), value = extent(node), node.value
            assert isinstance(value, int | float)
            if abs(value) < 1e15 and any(start in span for span in spans) and source[start] in ".0123456789":
                whole = isinstance(value, int) and negated.get(node, node) not in operands
                signed = node in negated and source[start - 1] == "-"
                found.append(Constant(start - signed, end, -value if signed else value, whole))
    return sorted(found)


def with_values(source: str, found: Sequence[Constant], values: Sequence[float]) -> str:
    for constant, value in reversed(list(zip(found, values, strict=True))):
        number = round(value) if constant.whole else float(f"{value:.{DIGITS}g}")
        if not math.isclose(value, constant.value, abs_tol=1e-12) and number != constant.value:
            source = _put(source[: constant.start], number, source[constant.end :])
    return source


def moved(value: float, random: Random) -> float:
    """A value that is moved up or down by between 3% and 200% of its size."""
    return value + (abs(value) or 0.5) * random.choice([-1, 1]) * 10 ** random.uniform(-1.5, 0.3)


def _put(head: str, number: float, tail: str) -> str:
    """Put a number between two texts. A negative one turns `a + 2` into `a - 2`, as a person would write it."""
    if number < 0 and tail.lstrip().startswith("**"):
        return f"{head}({number}){tail}"
    binary = head.endswith((" + ", " - ")) and head[:-3].rstrip()[-1:] not in "(,=*/%<>+-"
    if number < 0 and binary and not any(mark in tail.partition("\n")[0] for mark in ("%", "//")):
        return f"{head[:-2]}{'-' if head[-2] == '+' else '+'} {-number}{tail}"
    return f"{head}{number}{tail}"
