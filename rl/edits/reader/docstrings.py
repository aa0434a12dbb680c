"""Keeps a repository's documentation, which a model tends to leave out when it rewrites a function."""

import ast
from collections.abc import Iterator

from upslope.envs import blocks
from upslope.rl.edits.reader.lines import indent_of
from upslope.rl.edits.reader.python_units import first_line, parse

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def with_docstrings(child: str, parent: str) -> str:
    """The child, in which each function and class that has lost its docstring has it again."""
    if not (old := parse(parent)) or not (new := parse(child)):
        return child
    old_lines, lines = blocks.lines_of(parent), blocks.lines_of(child)
    documented = {name: node.body[0] for name, node in _definitions(old) if ast.get_docstring(node)}
    for name, node in reversed(list(_definitions(new))):
        if (docstring := documented.get(name)) and ast.get_docstring(node) is None:
            text, at = old_lines[docstring.lineno - 1 : docstring.end_lineno], first_line(node.body[0]) - 1
            if at >= node.lineno and len(indent_of(text[0])) == docstring.col_offset:
                while lines[at - 1].strip()[:1] in ("", "#"):
                    at -= 1
                lines[at:at] = [indent_of(lines[first_line(node.body[0]) - 1]) + text[0].lstrip(), *text[1:]]
    return result if parse(result := "".join(lines)) else child


def _definitions(parent: ast.Module | Definition, prefix: str = "") -> Iterator[tuple[str, Definition]]:
    for node in parent.body:
        if isinstance(node, Definition):
            yield prefix + node.name, node
            yield from _definitions(node, f"{prefix}{node.name}.")
