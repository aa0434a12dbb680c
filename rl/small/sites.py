"""The places in a Python program where a `line` edit can cut it."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from upslope.envs import blocks
from upslope.rl.small.focus import Focus, spans_in_focus

CONTAINERS = (ast.Dict, ast.Set, ast.List, ast.Tuple, ast.DictComp, ast.SetComp, ast.ListComp, ast.GeneratorExp)


class Site(NamedTuple):
    """An expression that can be replaced, cut short or extended, by its offsets in the source."""

    start: int
    end: int
    joints: tuple[int, ...]  # Where the right-hand operands of its own operators begin.
    extensible: bool
    nested: bool  # An argument of a call, not the whole value of a statement.
    weight: int
    target: str | None  # The variable that it is assigned to, by a statement that has its lines to itself.
    names: tuple[str, ...]  # The variables of its function that have a value by then.


@lru_cache(maxsize=256)
def sites(source: str, focus: Focus = ()) -> list[Site]:
    tree, spans, extent = blocks.parse(source), spans_in_focus(source, focus), blocks.extents(source)
    found = []
    for statement, node, nested, names in _expressions(tree, []):
        start, end = extent(node) if nested else _with_brackets(source, *extent(node))
        if any(start in span and end <= span.stop for span in spans):
            joints = [_with_brackets(source, *extent(operand))[0] for operand in _right_operands(node)]
            open_ended = [at for at in joints if source.count("(", start, at) == source.count(")", start, at)]
            extensible = not isinstance(node, CONTAINERS) and not isinstance(statement, ast.If | ast.While)
            head, rest = source[source.rfind("\n", 0, start) + 1 : start], source[end:].partition("\n")[0]
            alone = re.fullmatch(r"\s*(\w+) *= *", head) if not nested and not rest.strip() else None
            details = _weight(statement, node), alone[1] if alone else None, _variables(names)
            found.append(Site(start, end, tuple(open_ended), extensible, nested, *details))
    return sorted(found, key=lambda site: site[:2])


def _expressions(node: ast.AST, names: list[str]) -> Iterator[tuple[ast.AST, ast.expr, bool, list[str]]]:
    """Yield the editable expressions in the order of the source. `names` grows as the statements assign variables."""
    if isinstance(node, ast.FunctionDef):
        names = [argument.arg for argument in node.args.args] + [""]  # The empty name marks where the arguments end.
    if isinstance(node, ast.If | ast.While):
        yield node, node.test, False, names
    elif isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return) and node.value:
        yield node, node.value, False, names
        for call in ast.walk(node.value):
            for argument in call.args if isinstance(call, ast.Call) else []:
                if not isinstance(argument, (*CONTAINERS, ast.Starred, ast.Lambda)):
                    yield node, argument, True, names
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id not in ("_", *names):
        names.append(node.id)
    for child in [] if isinstance(node, ast.ListComp | ast.GeneratorExp) else ast.iter_child_nodes(node):
        yield from _expressions(child, names)


def _right_operands(node: ast.expr) -> Iterator[ast.expr]:
    while isinstance(node, ast.BinOp):
        yield node.right
        node = node.left


def _weight(statement: ast.AST, node: ast.expr) -> int:
    """How often a site is chosen. Formulas and constants hold a program's choices, and an edit breaks the rest."""
    whole = getattr(statement, "value", node)
    chooses = any(isinstance(part, ast.BinOp | ast.UnaryOp | ast.Compare | ast.Constant) for part in ast.walk(whole))
    return 1 if not chooses else 15 if node is whole else 6


def _variables(names: list[str]) -> tuple[str, ...]:
    """The variables to offer.

    If a function has several of its own, its arguments are mostly sizes, and are left out.
    """
    own = names[names.index("") + 1 :] if "" in names else names
    return tuple(own if len(own) > 2 else filter(None, names))


def _with_brackets(source: str, start: int, end: int) -> tuple[int, int]:
    """Widen an expression to the brackets around it, which `ast` leaves out."""
    while (before := source[:start].rstrip()).endswith("(") and (after := re.match(r"\s*\)", source[end:])):
        start, end = len(before) - 1, end + after.end()
    return start, end
