"""Chooses, among the pieces of code in a reply, those that are its answer."""

import re
from collections.abc import Sequence

from upslope.envs import blocks
from upslope.rl.edits.reader import python_units
from upslope.rl.edits.reader.lines import LONGEST_REMARK, essence, indent_of, indented, is_prose, margin, marker, words
from upslope.rl.edits.reader.outlines import WITH_BRACES, canonical, defined, outline
from upslope.rl.edits.reader.pieces import Form, Piece
from upslope.rl.types import NoEdit

NOT_CODE = {"text", "output", "console", "sh", "json", "markdown", "log", "math", "latex", "pycon", "yaml", "toml"}
EXAMPLE = re.compile(r"\b(?:output|prints|usage|to (?:run|use|call|test) (?:it|this|the))\W*(?:\w+\W+){0,3}$", re.I)
ORIGINAL = re.compile(r"^\W*(?:\w+\W+){0,3}(?:original|current|old|before|previous)\W+(?:\w+\W+){0,3}$", re.I)
REVISION = re.compile(
    r"\b(?:revis|correct|final|improv|updat|new|instead|fix|better|replac|propos|after|with|to)", re.I
)
PARSED = {"python", *WITH_BRACES}
DEFINITION = re.compile(r"\s*(?:def|class|fn|function) \w|\w[\w:<>*&]* [\w:<>*& ]+\(.*\{\s*$")
CODE_START = re.compile(r"\s*(?:(?:async )?def \w+\(|class \w+[(:]|import \w|from [\w.]+ import |#include|@\w+\s*$)")


def in_language(pieces: Sequence[Piece], language: str) -> list[Piece]:
    """The pieces that are neither output nor examples. If that leaves none, the label or heading was wrong."""
    labelled = any(canonical(piece.label) == language for piece in pieces)
    kept = [
        piece
        for piece in pieces
        if canonical(piece.label) == language
        or (canonical(piece.label) not in NOT_CODE and not labelled)
        or (piece.label in ("", "diff") and (defined(piece.text, language) or has_marker(piece.text)))
    ]
    kept = kept or [piece for piece in pieces if defined(piece.text, language) or has_marker(piece.text)]
    for pattern in (EXAMPLE, ORIGINAL):
        kept = [piece for piece in kept if not _is_aside(piece, pattern, language)] or kept
    return kept


def _is_aside(piece: Piece, pattern: re.Pattern[str], language: str) -> bool:
    if not pattern.search(piece.heading):
        return False
    return not REVISION.search(piece.heading) if pattern is ORIGINAL else not defined(piece.text, language)


def has_marker(code: str) -> bool:
    return "evolve" in code.lower() and any(map(marker, blocks.lines_of(code)))


def digest(code: str) -> str:
    """Code in a form in which a quotation can be searched for."""
    return "\n" + "".join(text + "\n" for line in code.split("\n") if not marker(line) and (text := essence(line)))


def refuse_alternatives(pieces: Sequence[Piece], language: str) -> None:
    """A later version of a function is a correction, unless the reply offers it as a choice."""
    names = [defined(piece.text, language) for piece in pieces]
    last = max((at for at, found in enumerate(names) if found), default=len(pieces) - 1)
    is_another = any(found & names[last] or not names[last] for found in names[:last])
    if pieces[last].is_option and is_another:
        raise NoEdit("The reply offers several versions of the code. Give only the one to use.")


def only_one(pieces: Sequence[Piece], count: int, language: str) -> str:
    """The one piece that is to fill the blocks, of which the program has `count`."""
    marked = [piece for piece in pieces if has_marker(piece.text)]
    starts = sum(marker(line) == "START" for piece in marked for line in piece.lines)
    if count > 1 and starts == count:
        return "".join(piece.text for piece in marked)
    pieces = marked or [piece for piece in pieces if defined(piece.text, language)] or pieces
    whole = digest(max((piece.text for piece in pieces), key=len))
    # An explanation may go through the code again, a few lines at a time.
    distinct = {text: piece for piece in pieces if (text := digest(piece.text)) == whole or text not in whole}
    *earlier, last = sorted(distinct.values(), key=lambda piece: piece.start)
    names = [defined(piece.text, language) for piece in [*earlier, last]]
    if earlier and all(names) and sum(map(len, names)) == len(set[str]().union(*names)):
        return "\n".join(piece.text for piece in [*earlier, last])
    if earlier and not (marked or names[-1] or REVISION.search(last.heading)):
        raise NoEdit("The reply has several pieces of code, and it is not clear which to use. Give only one.")
    return last.text


def unfenced(reply: str, parent: str, language: str) -> list[Piece]:
    """Code that a reply gives without a fence. It counts only if it has a marker or a function of the program."""
    lines = blocks.lines_of(reply if reply.endswith("\n") else reply + "\n")
    starts = (at for at, line in enumerate(lines) if marker(line) or _begins_code(line, language))
    start = next(starts, len(lines))
    kept = [line for line in lines[start:] if language not in PARSED or not is_prose(line)]
    code = tidied("".join(kept), language)
    names = defined(code, language)
    has_both = {marker(line) for line in kept} >= {"START", "END"}
    if has_both or (names and (names & words(parent) or not parent.strip())):
        return [Piece(Form.CODE, start, len(lines), blocks.lines_of(code), closed=True)]
    return []


def _begins_code(line: str, language: str) -> bool:
    if language in WITH_BRACES:
        return line.startswith("#include") or (line.rstrip().endswith(("{", ";", "}")) and not is_prose(line))
    return language == "python" and bool(CODE_START.match(line))


def tidied(code: str, language: str) -> str:
    """Python that does not parse, mended where that is safe: prose within the fence, and a stray first indent."""
    if language != "python":
        return code
    lines = [f"# EVOLVE-BLOCK-{kind}\n" if (kind := marker(line)) else line for line in blocks.lines_of(code)]
    code = "".join(lines)
    if outline(code, language):
        return code
    first = next((at for at, line in enumerate(lines) if essence(line)), 0)
    attempts = [
        "".join(line for line in lines if not is_prose(line) and not line.startswith(">>> ")),
        "".join(lines[: next((at for at, line in enumerate(lines) if is_prose(line) and at > first), 0)]),
        "".join([*lines[:first], *(line.lstrip() for line in lines[first : first + 1]), *lines[first + 1 :]]),
        "".join(indent_of(line).expandtabs(4) + line.lstrip(" \t") for line in lines),
    ]
    for attempt in attempts:
        flush = indented(attempt, "") if margin(blocks.lines_of(attempt)) else attempt
        if attempt.strip() and attempt.count("def ") == code.count("def ") and python_units.parse(flush):
            return attempt
    return code


def looks_whole(code: str) -> bool:
    """Whether code that does not parse was meant as a function, and not as a formula or a few lines of one."""
    return any(marker(line) or DEFINITION.match(line[:LONGEST_REMARK]) for line in blocks.lines_of(code))
