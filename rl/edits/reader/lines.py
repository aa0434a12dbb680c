"""What can be told from lines of text alone, in any language: markers, placeholders, prose and indentation."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from upslope.envs import blocks
from upslope.rl.types import NoEdit

WORD = re.compile(r"[^\W\d]\w*")
MARKER = re.compile(r"\W{0,80}EVOLVE[-_ ]?BLOCK[-_ :]{0,2}(START|BEGIN|END|STOP)S?\b", re.IGNORECASE)
COMMENT = re.compile(r"(?:^|\s)(?:#(?![a-z\[])|//|/\*)")
IMPORT = re.compile(r"\s*(?:import\s|from\s+[\w.]+\s+import\b|#\s*include\b|using\s+namespace\s|use\s+\w+::)")
PROSE = re.compile(r"(?:[-*>] |\d+\. |\*\*)|[A-Z][a-z']*,? (?:[^\s=]+ )*[^\s=]*[^\s;{]$|[A-Z][a-z]+[:.!]$")
_CODE = r"(?:code|functions?|methods?|class|program|file|implementation|logic|body|imports|helpers|lines)"
_SAME = r"(?:unchanged|(?:the )?same(?: as (?:before|above))?|as (?:before|above|is)|omitted(?: for brevity)?)"
OMISSION = re.compile(
    rf"^(?:\.\.\.|…)(?! ?(?:and|then|but|so|or)\b)|\b(?:rest|remainder) of (?:the |your )?(?:\w+ )?{_CODE}\b"
    rf"|^(?:\w+ )?(?:existing|previous|original|other|remaining) {_CODE}(?: here| goes here|\W*$)"
    rf"|\b(?:{_CODE}|rest|else) (?:(?:is|are|remains?|stays?) )?{_SAME}\W*$|^(?:{_SAME}|no changes?(?: here)?)\W*$",
    re.IGNORECASE,
)
NO_MARGIN = {"", "public:", "private:", "protected:"}
HINT = re.compile(r"[#/…]|\.\.\.")  # Every placeholder has one of these.
LONGEST_REMARK = 300  # A longer line is neither a marker nor a placeholder, which bounds the work on each line.


def words(text: str) -> frozenset[str]:
    return frozenset(WORD.findall(text))


def marker(line: str) -> str:
    """START or END if the line is an EVOLVE-BLOCK marker, however it is spelt, and otherwise nothing."""
    if "evolve" not in line.lower():
        return ""
    found = MARKER.match(line) or blocks.MARKER.match(line[:LONGEST_REMARK])
    if not found:
        return ""
    return "START" if found[1].upper() in ("START", "BEGIN") else "END"


def without_markers(text: str) -> str:
    if "evolve" not in text.lower():
        return text
    return "".join(line for line in blocks.lines_of(text) if not marker(line))


def essence(line: str) -> str:
    """A line without its comment and its spaces, for telling whether a model repeated it."""
    comment = COMMENT.search(line) if "#" in line or "/" in line else None
    return "".join((line[: comment.start()] if comment else line).split())


def is_prose(line: str) -> bool:
    return bool(PROSE.match(line[:LONGEST_REMARK].rstrip()))


def is_placeholder(line: str) -> bool:
    """Whether the line stands for code that the model did not write out."""
    text = line.strip()
    if len(text) > LONGEST_REMARK:
        return False
    comment = COMMENT.search(text)
    code = text[: comment.start()].strip() if comment else text
    if code.startswith(("...", "…")) and (code in ("...", "…") or code.endswith(" ...")):
        return True
    if not comment or code not in ("", "pass"):
        return False
    return bool(OMISSION.search(text[comment.end() :].strip(" #/*([<")))


def placeholders(text: str, parent: str) -> list[str]:
    """The placeholders of a text. A line that the parent has too was copied from it, and stands for nothing."""
    suspects = [line for line in blocks.lines_of(text) if HINT.search(line)]
    return [line for line in suspects if line.strip() not in _stripped_lines(parent) and is_placeholder(line)]


@lru_cache(maxsize=16)
def _stripped_lines(text: str) -> frozenset[str]:
    return frozenset(line.strip() for line in text.split("\n"))


def refuse_placeholders(text: str, parent: str) -> None:
    if found := placeholders(text, parent):
        raise NoEdit(f"The line `{found[0].strip()}` stands for code that would be deleted. Write that code out.")


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def margin(lines: Iterable[str]) -> str:
    """The indent of the first line of code. Comments and labels are passed over, because they may stand anywhere."""
    return next((indent_of(line) for line in lines if essence(line) not in NO_MARGIN), "")


def shifted(lines: Sequence[str], old: str, new: str) -> list[str]:
    """Move lines from one indent to another. Those that are indented less, as within a string, stay."""
    if old == new:
        return list(lines)
    if len(lines) * (len(new) - len(old)) > 10**6:
        raise NoEdit("The edit is too long once it is indented.")
    return [new + line[len(old) :] if line.startswith(old) and line.strip() else line for line in lines]


def indented(text: str, indent: str) -> str:
    lines = blocks.lines_of(text)
    return "".join(shifted(lines, margin(lines), indent))
