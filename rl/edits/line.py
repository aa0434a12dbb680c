"""Edits that a very small model can make: it finishes one statement of the parent, and the rest is kept."""

import ast
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import accumulate
from random import Random
from typing import NamedTuple

from upslope.envs import blocks
from upslope.rl.edits.plan import NoEdit, Plan


class Site(NamedTuple):
    """An expression that can be replaced or extended, by its offsets in the source."""

    start: int
    end: int
    extensible: bool
    weight: int


def plan(parent: str, random: Random) -> Plan:
    if not (choices := sites(parent)):
        raise NoEdit("it has no assignment, `return` or condition that may change")
    start, end, extensible, _ = random.choices(choices, [site.weight for site in choices])[0]
    extend = extensible and random.random() < 0.5
    head = f"{parent[:end]} {random.choice('+-*')}" if extend else parent[:start].rstrip(" ")
    lead = "".join(line for line in blocks.lines_of(head) if not blocks.MARKER.match(line))
    return Plan(parent, "Write a program that scores well.", partial(apply, head, parent[end:]), lead, stop="\n#")


def apply(head: str, tail: str, reply: str) -> str:
    ending = re.split(r"[\n#]", reply)[0].strip()
    if tail.lstrip(" ").startswith(":"):  # The condition's own colon is kept.
        ending = ending.removesuffix(":").rstrip()
    if not ending:
        raise NoEdit("The reply is empty.")
    return f"{head} {ending}{tail}"


@lru_cache(maxsize=256)
def sites(source: str) -> list[Site]:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
    lines, spans = blocks.lines_of(source), blocks.editable_spans(source)
    starts = [0, *accumulate(map(len, lines))]

    def offset(line: int, column: int) -> int:
        return starts[line - 1] + len(lines[line - 1].encode()[:column].decode())  # `ast` counts bytes.

    found = []
    for node, extensible in _expressions(tree):
        start, end = offset(node.lineno, node.col_offset), offset(node.end_lineno or 1, node.end_col_offset or 0)
        start, end = _with_brackets(source, start, end)
        if any(start in span and end <= span.stop for span in spans):
            found.append(Site(start, end, extensible, _weight(node)))
    return sorted(found)


def _expressions(tree: ast.AST) -> Iterator[tuple[ast.expr, bool]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return) and node.value:
            container = isinstance(node.value, ast.Dict | ast.Set | ast.List | ast.Tuple | ast.DictComp | ast.ListComp)
            yield node.value, not container
        elif isinstance(node, ast.If | ast.While):
            yield node.test, False


def _weight(node: ast.expr) -> int:
    """Formulas and constants are where a program's choices lie. The rest is mostly plumbing, which an edit breaks."""
    chooses = any(isinstance(part, ast.BinOp | ast.UnaryOp | ast.Compare | ast.Constant) for part in ast.walk(node))
    return 5 if chooses else 1


def _with_brackets(source: str, start: int, end: int) -> tuple[int, int]:
    """Widen an expression to the brackets around it, which `ast` leaves out."""
    while (before := source[:start].rstrip()).endswith("(") and (after := re.match(r"\s*\)", source[end:])):
        start, end = len(before) - 1, end + after.end()
    return start, end
