"""Edits that a very small model can make: it finishes one expression of the parent, and the rest is kept."""

import ast
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache, partial
from random import Random
from typing import NamedTuple

from upslope.envs import blocks
from upslope.rl.edits.plan import NoEdit, Plan

CONTAINERS = (ast.Dict, ast.Set, ast.List, ast.Tuple, ast.DictComp, ast.SetComp, ast.ListComp, ast.GeneratorExp)


class Site(NamedTuple):
    """An expression that can be replaced, cut short or extended, by its offsets in the source."""

    start: int
    end: int
    joints: tuple[int, ...]  # Where the right-hand operands of its own operators begin.
    extensible: bool
    nested: bool  # An argument of a call, not the whole value of a statement.
    weight: int


def plan(parent: str, random: Random) -> Plan:
    if not (choices := sites(parent)):
        raise NoEdit("it has no assignment, `return` or condition that may change")
    site = random.choices(choices, [site.weight for site in choices])[0]
    if site.extensible and random.random() < (0.8 if site.nested else 0.5):
        head = f"{parent[: site.end]} {random.choice('+-*')}"
    else:
        head = parent[: random.choice([site.start, *site.joints])].rstrip(" ")
    lead = "".join(line for line in blocks.lines_of(head) if not blocks.MARKER.match(line))
    finish = partial(apply, head, parent[site.end :], site.nested)
    return Plan(parent, "Write a program that scores well.", finish, lead, stop="\n#")


def apply(head: str, tail: str, nested: bool, reply: str) -> str:
    ending = re.split(r"[\n#]", reply)[0].strip()
    if nested:
        ending = _first_argument(ending)
    elif tail.lstrip(" ").startswith(":"):  # The condition's own colon is kept.
        ending = ending.removesuffix(":").rstrip()
    if not ending:
        raise NoEdit("The reply is empty.")
    return f"{head}{'' if head.endswith('(') else ' '}{ending}{tail}"


@lru_cache(maxsize=256)
def sites(source: str) -> list[Site]:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
    spans, extent = blocks.editable_spans(source), blocks.extents(source)
    found = []
    for node, extensible, nested in _expressions(tree):
        start, end = extent(node) if nested else _with_brackets(source, *extent(node))
        if any(start in span and end <= span.stop for span in spans):
            joints = [_with_brackets(source, *extent(operand))[0] for operand in _right_operands(node)]
            open_ended = [
                joint for joint in joints if source.count("(", start, joint) == source.count(")", start, joint)
            ]
            found.append(Site(start, end, tuple(open_ended), extensible, nested, _weight(node, nested)))
    return sorted(found)


def _expressions(tree: ast.AST) -> Iterator[tuple[ast.expr, bool, bool]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return) and node.value:
            yield node.value, not isinstance(node.value, CONTAINERS), False
            for call in ast.walk(node.value):
                for argument in call.args if isinstance(call, ast.Call) else []:
                    if not isinstance(argument, (*CONTAINERS, ast.Starred, ast.Lambda)):
                        yield argument, True, True
        elif isinstance(node, ast.If | ast.While):
            yield node.test, False, False


def _right_operands(node: ast.expr) -> Iterator[ast.expr]:
    while isinstance(node, ast.BinOp):
        yield node.right
        node = node.left


def _weight(node: ast.expr, nested: bool) -> int:
    """Formulas and constants are where a program's choices lie. The rest is mostly plumbing, which an edit breaks."""
    chooses = any(isinstance(part, ast.BinOp | ast.UnaryOp | ast.Compare | ast.Constant) for part in ast.walk(node))
    return 2 if nested else 5 if chooses else 1


def _with_brackets(source: str, start: int, end: int) -> tuple[int, int]:
    """Widen an expression to the brackets around it, which `ast` leaves out."""
    while (before := source[:start].rstrip()).endswith("(") and (after := re.match(r"\s*\)", source[end:])):
        start, end = len(before) - 1, end + after.end()
    return start, end


def _first_argument(text: str) -> str:
    """The model goes on to finish the whole line, but the parent's own rest of it is kept."""
    depth = 0
    for index, character in enumerate(text):
        depth += (character in "([{") - (character in ")]}")
        if depth < 0 or (depth == 0 and character == ","):
            return text[:index].rstrip()
    return text
