"""Splits Python into units, with the standard parser."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from upslope.envs import blocks
from upslope.rl.edits.reader.lines import margin
from upslope.rl.edits.reader.units import Class, Kind, Outline, Unit

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
SCOPES = (*DEFINITIONS, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
UNSHAPED = {"ctx", "kind", "type_comment"}
ANNOTATIONS = {"annotation", "returns"}


class Scope(NamedTuple):
    bound: set[str]
    used: set[str]
    written: set[str]
    shared: set[str]  # The names that it declares `global`.
    outer: "Scope | None"


def parse(source: str) -> ast.Module | None:
    try:
        return blocks.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def outline(source: str) -> Outline | None:
    """The units of some code, which may be indented as a whole, or None if it does not parse."""
    lines = blocks.lines_of(source)
    wrapped = bool(margin(lines))
    tree = None if "\r" in source.replace("\r\n", "") else parse("if 1:\n" * wrapped + source)
    if not tree or (wrapped and len(tree.body) > 1):
        return None
    first = tree.body[0] if wrapped else None
    units, at = [], 0
    for nodes in _by_line(first.body if isinstance(first, ast.If) else tree.body):
        start, end = first_line(nodes[0]) - wrapped - 1, (nodes[-1].end_lineno or 0) - wrapped
        units.append(_unit(nodes, "".join(lines[at:start]), "".join(lines[start:end])))
        at = end
    return Outline(tuple(units), "".join(lines[at:]))


def as_class(unit: Unit) -> Class | None:
    tree = parse(unit.text) if "class" in unit.text else None
    if not tree or not isinstance(node := tree.body[0], ast.ClassDef):
        return None
    lines, start = blocks.lines_of(unit.text), first_line(node.body[0]) - 1
    if lines[start].encode()[: node.body[0].col_offset].strip(b" \t@"):  # The body shares a line with the head.
        return None
    while lines[start - 1].strip()[:1] in ("", "#"):
        start -= 1
    return Class("".join(lines[:start]), "".join(lines[start:]), "")


def first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])


def _by_line(body: list[ast.stmt]) -> Iterator[list[ast.stmt]]:
    """Statements that semicolons join stay together, since units are whole lines."""
    group: list[ast.stmt] = []
    for node in body:
        if group and node.lineno != group[-1].end_lineno:
            yield group
            group = []
        group.append(node)
    if group:
        yield group


def _unit(nodes: list[ast.stmt], lead: str, text: str) -> Unit:
    scope, shape = survey(nodes)
    node, variant = nodes[0], ""
    if isinstance(node, DEFINITIONS):
        kind, names = Kind.DEFINITION, [node.name]
        for decorator in node.decorator_list:
            if isinstance(decorator, ast.Attribute) and decorator.attr in ("setter", "deleter"):
                variant = decorator.attr
        if node.name == "_" or "overload" in scope.used:
            variant = shape
    else:
        names = sorted(scope.bound)
        if all(isinstance(each, ast.Import | ast.ImportFrom) for each in nodes):
            kind = Kind.IMPORT
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.TypeAlias) and names:
            kind = Kind.VARIABLE
        else:
            kind = Kind.STATEMENT
    return Unit(kind, tuple(names), lead, text, shape, frozenset(scope.used), frozenset(scope.written), variant)


def survey(nodes: list[ast.stmt]) -> tuple[Scope, str]:
    """The names that statements bind and use, and their shape. It does not recurse, as trees may be very deep."""
    scopes = [Scope(set(), set(), set(), set(), None)]
    shape: list[str] = []
    stack: list[tuple[ast.AST, Scope, list[str]]] = [(node, scopes[0], shape) for node in nodes]
    while stack:
        node, scope, marks = stack.pop()
        if isinstance(node, ast.Name):
            (scope.used if isinstance(node.ctx, ast.Load) else scope.bound).add(node.id)
            marks.append(node.id)
            continue
        if isinstance(node, ast.Constant):
            marks.append(hex(node.value) if isinstance(node.value, int) else repr(node.value))
            continue
        _note(node, scope)
        inner = scope
        if isinstance(node, SCOPES):
            inner = Scope(set(), set(), set(), set(), scope)
            scopes.append(inner)
        marks.append(type(node).__name__)
        for name in node._fields:
            value = getattr(node, name, None)
            if isinstance(value, list):
                items = [item for item in value if not _is_docstring(item)] if name == "body" else value
                marks.append(str(len(items)))
                # Default values are worked out before the parameters exist, as in `def f(n=n)`.
                where = (scope.outer or scope) if name in ("defaults", "kw_defaults") else inner
                stack += [(item, where, marks) for item in items if isinstance(item, ast.AST)]
            elif isinstance(value, ast.AST):
                if name not in UNSHAPED:
                    stack.append((value, inner, [] if name in ANNOTATIONS else marks))
            elif isinstance(value, str):
                marks.append(value)
    for scope in reversed(scopes):
        if scope.outer:
            local = scope.bound - scope.shared
            scope.outer.used.update(scope.used - local)
            scope.outer.written.update((scope.written - local) | scope.shared)
    return scopes[0], " ".join(shape)


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _note(node: ast.AST, scope: Scope) -> None:
    match node:
        case ast.Call(func=ast.Attribute(value=target)) | ast.AugAssign(target=target):
            _note_change(target, scope)
        case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
            _note_change(node, scope)
        case ast.arg(arg=name) | ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            scope.bound.add(name)
        case ast.alias(name=name, asname=alias):
            scope.bound.add(alias or name.partition(".")[0])
        case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
            scope.bound.add(name)
        case ast.Global(names=names):
            scope.shared.update(names)


def _note_change(target: ast.AST, scope: Scope) -> None:
    while isinstance(target, ast.Subscript | ast.Attribute):
        target = target.value
    if isinstance(target, ast.Name):
        scope.used.add(target.id)
        scope.written.add(target.id)
