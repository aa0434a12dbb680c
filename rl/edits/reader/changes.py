"""Reads both kinds of diff as one list of changes, each of some old lines into new ones."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from upslope.rl.edits.reader.lines import indent_of, shifted
from upslope.rl.edits.reader.pieces import HUNK, Form, Piece, is_divider
from upslope.rl.types import NoEdit

LINE_NUMBER = re.compile(r"@@ -(\d{1,9})\b")
NEW_LENGTH = re.compile(r" \+\d{1,9}(?:,(\d{1,9}))? @@")
FILE_HEADER = re.compile(r"diff --git |index \w+\.\.|\*\*\* |(?:---|\+\+\+) \S+(?:\t.*)?$")


class Change(NamedTuple):
    old: list[str]
    new: list[str]
    line: int | None = None  # Where a hunk says that it starts, counted from 1.
    section: str = ""  # The line that a hunk says it comes under, such as the head of a function.


def changes_of(piece: Piece, parent: str) -> list[Change]:
    if piece.form is Form.UNIFIED:
        if not piece.closed and _stops_early(piece.lines):
            raise NoEdit("The diff stops in the middle of a hunk.")
        return [change for change in _hunks(piece.lines) if change.old != change.new]
    dividers = [at for at, line in enumerate(piece.lines) if is_divider(line)]
    if not piece.closed or not dividers:
        raise NoEdit(
            "A SEARCH/REPLACE block is not whole. It needs <<<<<<< SEARCH, then =======, then >>>>>>> REPLACE."
        )
    lines = piece.lines
    if len(dividers) > 1 and dividers[-1] == len(lines) - 1:  # Models often repeat the divider at the end.
        lines = lines[: dividers.pop()]
    at = dividers[0] if len(dividers) == 1 else _true_divider(lines, dividers, parent)
    return [Change(_unfenced(lines[:at], parent), _unfenced(lines[at + 1 :], parent))]


def _stops_early(lines: list[str]) -> bool:
    """Whether a diff ends after a header, or after old lines although its last hunk does not claim to be complete."""
    last = next((line.strip() for line in reversed(lines) if line.strip()), "")
    start = max((at for at, line in enumerate(lines) if HUNK.match(line.lstrip())), default=0)
    if not last.startswith("-"):
        return bool(HUNK.match(last))
    promised = NEW_LENGTH.search(lines[start])
    written = sum(not line.lstrip().startswith("-") for line in lines[start + 1 :])
    return not promised or int(promised[1] or 1) > written


def _true_divider(lines: list[str], dividers: list[int], parent: str) -> int:
    """The other rows of equals signs must be part of the text, as those under a title are."""
    for view in (_is_standard, _is_no_underline):
        found = [at for at in dividers if view(lines, at)]
        if len(found) > 1:
            found = [at for at in found[:20] if at == 0 or lines[at - 1] + lines[at] not in parent]
        if len(found) == 1:
            return found[0]
    raise NoEdit("A SEARCH/REPLACE block has more than one ======= line. Give each change a block of its own.")


def _is_standard(lines: list[str], at: int) -> bool:
    return lines[at] == "=======\n"


def _is_no_underline(lines: list[str], at: int) -> bool:
    return at == 0 or len(lines[at - 1]) != len(lines[at])


def _unfenced(half: list[str], parent: str) -> list[str]:
    """Some models put a fence around each half. In a parent that has fences, they may be the text to change."""
    fences = [at for at, line in enumerate(half) if line.lstrip().startswith("```")]
    if not fences or "```" in parent:
        return half
    edges = {at for at in (fences[0], fences[-1]) if not "".join(half[:at]).strip() or at == len(half) - 1}
    return [line for at, line in enumerate(half) if at not in edges]


def _hunks(lines: list[str]) -> Iterator[Change]:
    indent = next((indent_of(line) for line in lines if HUNK.match(line.lstrip())), "")
    lines = shifted(lines, indent, "")
    header, body = "", list[str]()
    for line in lines:
        if HUNK.match(line):
            yield _hunk(header, body)
            header, body = line, []
        elif not line.startswith("\\ No newline") and not FILE_HEADER.match(line):
            body.append(line)
    yield _hunk(header, body)


def _hunk(header: str, body: list[str]) -> Change:
    """The counts in the header are not used, because models seldom get them right."""
    while body and not body[-1].strip():
        body.pop()
    has_gutter = all(line[0] in "+- \n" for line in body)
    old, new = [], []
    for line in body:
        text = line[1:] if line[0] in "+-" or (has_gutter and line[0] == " ") else line
        if line[0] != "+":
            old.append(text)
        if line[0] != "-":
            new.append(text)
    number = LINE_NUMBER.match(header)
    return Change(old, new, int(number[1]) if number else None, header.rpartition("@@")[2].strip())
