"""Keeps a small model's edits to the functions that a task names as its `formulas`. It would only break the rest."""

import ast

from upslope.envs import blocks

Focus = tuple[str, ...]  # The names of some functions. With none, all editable code is in focus.


def spans_in_focus(source: str, focus: Focus) -> list[range]:
    """The character offsets of the code that may be changed. A program without those functions is open everywhere."""
    editable = blocks.editable_spans(source)
    if not focus:
        return editable
    extent = blocks.extents(source)
    named = [
        extent(node) for node in blocks.parse(source).body if isinstance(node, ast.FunctionDef) and node.name in focus
    ]
    # A function's span includes the end of its last line, so that the line can be deleted.
    return [range(start, end + 1) for start, end in named if any(start in span for span in editable)] or editable
