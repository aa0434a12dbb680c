"""Takes a reply apart into its pieces of code: fenced blocks, SEARCH/REPLACE blocks and unified diffs."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto

from upslope.envs import blocks
from upslope.rl.edits.reader.lines import LONGEST_REMARK, indent_of

FENCE = re.compile(r"\s*(`{3,}|~{3,})\s*([^`]*)$")
FENCE_AFTER_PROSE = re.compile(r"[^`]*[:.] ?(```)([\w+]+)\s*$")
DECORATION = " \t\n#*`/:"
SEARCH = re.compile(r"<{5,} ?[\w ]*|(?:<{2,}|-{3,}|>{5,}) ?(?:SEARCH|ORIGINAL|FIND)\b.*|[\[<]SEARCH[\]>]", re.I)
DIVIDER = re.compile(r"={3,} ?(?:REPLACE(?: WITH)?|WITH)?[ =]*", re.IGNORECASE)
REPLACE = re.compile(r">{5,} ?[\w ]*|(?:>{2,}|\+{3,}|<{5,}) ?(?:REPLACED?|UPDATED)\b[^(=.]*|\[/?REPLACE\]", re.I)
OPTION = re.compile(
    r"^\W*(?:or[,: ]|(?:option|alternative|variant|suggestion|approach|idea) (?:\d|[A-D]\b))"
    r"|\b(?:alternatively|an alternative|another option)\b",
    re.IGNORECASE,
)
HUNK = re.compile(r"@@(?: |@|$)")


class Form(Enum):
    CODE = auto()
    SEARCH_REPLACE = auto()
    UNIFIED = auto()


@dataclass
class Piece:
    form: Form
    start: int  # The number of its first line in the reply. `end` is that of the line after it.
    end: int = 0
    lines: list[str] = field(default_factory=list)
    label: str = ""  # The language that its fence names.
    heading: str = ""  # The last line of prose before it.
    is_option: bool = False  # The prose before it offers it as one choice among several.
    closed: bool = False

    @property
    def text(self) -> str:
        return "".join(self.lines)


def is_divider(line: str) -> bool:
    return "===" in line and _is(DIVIDER, line)


def pieces_of(reply: str) -> list[Piece]:
    lines = blocks.lines_of(reply if reply.endswith("\n") else reply + "\n")
    pieces: list[Piece] = []
    at, heading, is_option = 0, "", False
    while at < len(lines):
        line = lines[at]
        if _opens_search(line):
            found = [_search_replace(lines, at, fenced=False)]
        elif fence := _fence(line) or FENCE_AFTER_PROSE.match(line):
            found = _fenced(lines, at, fence)
        elif HUNK.match(line.lstrip()) or _names_files(lines, at):
            found = [_bare_diff(lines, at)]
        elif _is_stray_end(line) and not (pieces and pieces[-1].form is Form.SEARCH_REPLACE and pieces[-1].end == at):
            found = [Piece(Form.SEARCH_REPLACE, at, at + 1)]
        else:
            at, heading = at + 1, line.strip()[-LONGEST_REMARK:] or heading
            is_option = is_option or bool(OPTION.search(line[:LONGEST_REMARK]))
            continue
        found[0].heading, found[0].is_option = heading, is_option
        heading, is_option = "", False
        pieces += found
        at = found[-1].end
    return [piece for piece in pieces if piece.form is not Form.CODE or piece.text.strip() or not piece.closed]


def _is(pattern: re.Pattern[str], line: str) -> bool:
    text = line.strip(DECORATION)
    return text[:1] in "<>=-+[" and len(text) < LONGEST_REMARK and bool(pattern.fullmatch(text))


def _opens_search(line: str) -> bool:
    return _is(SEARCH, line) and not _is(REPLACE, line)


def _is_stray_end(line: str) -> bool:
    """Outside a block, its closing marker shows that the opening one was lost."""
    return line.lstrip().startswith(">>>>>") and "REPLACE" in line and _is(REPLACE, line)


def _fence(line: str) -> re.Match[str] | None:
    is_likely = ("```" in line or "~~~" in line) and len(line) < LONGEST_REMARK
    return FENCE.match(line.rstrip()) if is_likely else None


def _names_files(lines: list[str], at: int) -> bool:
    return lines[at].startswith("--- ") and "".join(lines[at + 1 : at + 2]).startswith("+++ ")


def _search_replace(lines: list[str], start: int, fenced: bool) -> Piece:
    """The block that opens at `start`. Where the fence around it closes, the block is over too."""
    piece = Piece(Form.SEARCH_REPLACE, start, len(lines))
    divided = inner_fence = False
    for at in range(start + 1, len(lines)):
        line = lines[at]
        if _is(REPLACE, line):
            piece.end, piece.closed = at + 1, True
            break
        fence = _fence(line)
        if fence and fenced and divided and not inner_fence and not fence[2] and not is_divider(lines[at - 1]):
            piece.end, piece.closed = at, True
            break
        if _opens_search(line):
            piece.end = at
            break
        inner_fence ^= bool(fence)
        divided = divided or is_divider(line)
        piece.lines.append(line)
    return piece


def _fenced(lines: list[str], start: int, opening: re.Match[str]) -> list[Piece]:
    """The code within a fence, or the SEARCH/REPLACE blocks if it holds any."""
    label = opening[2].lower().replace(":", " ").split()
    code = Piece(Form.CODE, start, label=label[0] if label else "")
    changes: list[Piece] = []
    indent, at, in_string = indent_of(lines[start]), start + 1, False
    while at < len(lines):
        line = lines[at]
        if _opens_search(line):
            changes.append(_search_replace(lines, at, fenced=True))
            at = changes[-1].end
            continue
        fence = _fence(line)
        # An example within a docstring has fences of its own, which are indented with it.
        if fence and fence[1].startswith(opening[1]) and not (in_string and len(indent_of(line)) > len(indent)):
            code.closed = not fence[2]  # A fence that names a language opens the next piece.
            at += code.closed
            break
        at += 1
        if line.rstrip().endswith(opening[1]) and opening[1] not in line.rstrip()[: -len(opening[1])] and not fence:
            code.lines.append(line.rstrip().removesuffix(opening[1]).removeprefix(indent) + "\n")
            code.closed = True
            break
        in_string ^= line.count('"""') % 2 == 1
        code.lines.append(line)
    if changes and not any(map(_is_stray_end, code.lines)):
        changes[-1].end = at
        return changes
    code.end = at
    if not code.closed and code.lines and not code.lines[-1].strip("` \n"):  # A stop may leave a part of the fence.
        code.lines.pop()
    if all(line.startswith(indent) or not line.strip() for line in code.lines[:-1]):
        code.lines = [line.removeprefix(indent) for line in code.lines]
    if any(map(_is_stray_end, code.lines)):
        code.form, code.closed = Form.SEARCH_REPLACE, False
    elif _is_diff(code):
        code.form = Form.UNIFIED
    return [code]


def _is_diff(piece: Piece) -> bool:
    if any(HUNK.match(line.lstrip()) for line in piece.lines) or _names_files(piece.lines + [""], 0):
        return True
    signs = {line[0] for line in piece.lines}
    if piece.label in ("diff", "patch", "udiff"):
        return bool(signs & {"+", "-"})
    return {"+", "-"} <= signs <= set("+- \n") and piece.label not in ("text", "txt", "markdown", "md")


def _bare_diff(lines: list[str], start: int) -> Piece:
    """A diff without a fence ends where the prose begins, which may be with a list after an empty line."""
    end = start + 1
    while end < len(lines) and lines[end][0] in "+- @\\\n":
        if lines[end - 1] == "\n" and re.match(r"- (?:\*\*|[A-Z][a-z]+ [a-z`])", lines[end]):
            break
        end += 1
    return Piece(Form.UNIFIED, start, end, lines[start:end], closed=end < len(lines))
