"""Makes shorter variants of a program. Edits add terms that do nothing, and this is how they are removed again."""

import ast
from collections.abc import Iterator

from upslope.envs import blocks
from upslope.rl.small.focus import Focus, spans_in_focus


def variants(source: str, focus: Focus = ()) -> list[str]:
    """Variants that each lack one reassignment or one operand of the editable blocks."""
    spans, cuts = spans_in_focus(source, focus), _cuts(source)
    inside = [cut for cut in cuts if any(cut[0] in span and cut[1] <= span.stop for span in spans)]
    return list(dict.fromkeys(source[:start] + kept + source[end:] for start, end, kept in inside))


def _cuts(source: str) -> Iterator[tuple[int, int, str]]:
    extent, nodes = blocks.extents(source), list(ast.walk(blocks.parse(source)))
    stores = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    bodies = [getattr(node, name, None) for node in nodes for name in ("body", "orelse", "finalbody")]
    operands = {child: node for node in nodes for child in ast.iter_child_nodes(node) if isinstance(child, ast.BinOp)}
    for node in nodes:
        if isinstance(node, ast.BinOp):
            start, end = extent(node)
            bracketed = source[:start].endswith("(") and source[end:].startswith(")")
            for kept in (node.left, node.right):
                # Without brackets of its own, a sum that stays within a product would change its meaning.
                binds = not isinstance(kept, ast.BinOp | ast.Compare | ast.IfExp | ast.BoolOp | ast.UnaryOp)
                free = binds or bracketed or not isinstance(operands[node], ast.expr) or _is_sum(operands[node], node)
                yield start, end, ast.unparse(kept) if free else f"({ast.unparse(kept)})"
        elif (
            isinstance(node, ast.Assign)
            and [node] not in bodies
            and stores.count(getattr(node.targets[0], "id", "")) > 1
        ):
            start, end = extent(node)
            line = source.rfind("\n", 0, start) + 1
            if source[line:start].isspace() and source[end:].startswith("\n"):
                yield line, end + 1, ""


def _is_sum(outer: ast.AST, node: ast.BinOp) -> bool:
    """Whether `node` starts a sum, and both its operands bind at least as tightly as that."""
    arithmetic = not any(isinstance(side, ast.Compare | ast.IfExp | ast.BoolOp) for side in (node.left, node.right))
    return (
        isinstance(outer, ast.BinOp) and isinstance(outer.op, ast.Add | ast.Sub) and outer.left is node and arithmetic
    )
