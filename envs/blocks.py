"""The EVOLVE-BLOCK markers, which say what part of a program may change, and helpers for reading source code."""

import ast
import re
import warnings
from collections.abc import Callable
from itertools import accumulate

MARKER = re.compile(r"^(?:\W*|.*#\s*)EVOLVE-BLOCK-(START|END)\b")


def lines_of(text: str) -> list[str]:
    """Split text into lines, keeping their ends. Unlike in `str.splitlines`, only a newline ends a line."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def split(source: str) -> list[str]:
    """Split a program into parts that are alternately fixed and editable, starting and ending with a fixed one.

    The markers belong to the fixed parts. A program without markers is editable as a whole.
    """
    parts = [""]
    for number, line in enumerate(lines_of(source), 1):
        inside = len(parts) % 2 == 0
        marker = MARKER.match(line) if "EVOLVE-BLOCK-" in line else None
        if not marker:
            parts[-1] += line
        elif marker[1] == "START" and not inside:
            parts[-1:] = [parts[-1] + line, ""]
        elif marker[1] == "END" and inside:
            parts.append(line)
        else:
            raise ValueError(f"line {number} has an EVOLVE-BLOCK-{marker[1]} out of turn")
    if len(parts) % 2 == 0:
        raise ValueError("an EVOLVE-BLOCK-START has no EVOLVE-BLOCK-END")
    return parts if len(parts) > 1 else ["", source, ""]


def without_markers(text: str) -> str:
    return "".join(line for line in lines_of(text) if "EVOLVE-BLOCK-" not in line or not MARKER.match(line))


def parse(source: str) -> ast.Module:
    """Parse a program without printing warnings about it, which would clutter the user's terminal."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


def syntax_fault(source: str) -> str | None:
    """Why a program does not compile, or None if it does."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "program.py", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return f"{type(error).__name__}: {getattr(error, 'msg', error)} (line {getattr(error, 'lineno', '?')})"
    return None


def editable_spans(source: str) -> list[range]:
    """The character offsets of each editable block."""
    spans, start = [], 0
    for index, part in enumerate(split(source)):
        if index % 2:
            spans.append(range(start, start + len(part)))
        start += len(part)
    return spans


def extents(source: str) -> Callable[[ast.expr | ast.stmt], tuple[int, int]]:
    """A function that gives the character offsets at which a node of the source starts and ends."""
    lines = lines_of(source)
    starts = [0, *accumulate(map(len, lines))]

    def offset(line: int, column: int) -> int:
        return starts[line - 1] + len(lines[line - 1].encode()[:column].decode())  # `ast` counts bytes.

    return lambda node: (offset(node.lineno, node.col_offset), offset(node.end_lineno or 1, node.end_col_offset or 0))
