"""Splits a language with braces, such as C++, Rust or JavaScript, into units by counting brackets."""

import re
from collections.abc import Iterator
from itertools import pairwise

from upslope.envs import blocks
from upslope.rl.edits.reader.lines import WORD
from upslope.rl.edits.reader.units import TYPE_WORDS, Class, Kind, Outline, Unit

# Each string or comment may end at the end of its line or of the text, so no failed match is ever tried again.
_TOKEN = r"""//.*|/\*(?s:.*?)(?:\*/|\Z)|"(?:\\(?s:.)|[^"\\\n])*+"?|{quoted}|\w+|::|=>|\S|\n"""
TOKEN = re.compile(_TOKEN.format(quoted=r"'(?:\\.\w{0,8}|[^'\\\n])'|^[ \t]*+#[ \t]*+[a-z](?:\\\n|.)*+"), re.MULTILINE)
SCRIPT_TOKEN = re.compile(_TOKEN.format(quoted=r"'(?:\\.|[^'\\\n])*+'?|`(?:\\.|[^`])*+`?"))
SCRIPTS = {"javascript", "typescript", "go"}  # Their statements need no semicolons, and strings have other quotes.
NOT_FUNCTIONS = {"if", "for", "while", "switch", "do", "try", "return", "match", "loop", "else"}
DEFINE = re.compile(r"\s*#\s*define\s+(\w+)")


def outline(source: str, language: str) -> Outline | None:
    """The units of some code, or None if its brackets do not balance."""
    lines, units = blocks.lines_of(source), []
    tokens: list[str] = []
    depth = start = at = 0
    rows = list(_rows(source, language))
    for (first, last, row), (_, _, following) in pairwise([*rows, (0, 0, [""])]):
        if not tokens:
            start = first
        tokens += row
        for token in row:
            depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
            if depth < 0:
                return None
        if depth == 0 and _ends(tokens, following[0], language):
            units.append(_unit(tokens, "".join(lines[at:start]), "".join(lines[start : last + 1])))
            tokens, at = [], last + 1
    return None if tokens else Outline(tuple(units), "".join(lines[at:]))


def as_class(unit: Unit) -> Class | None:
    lines = blocks.lines_of(unit.text)
    start = next((at + 1 for at, line in enumerate(lines) if "{" in line), len(lines))
    if unit.variant.partition(" ")[0] not in {"impl", *TYPE_WORDS} - {"enum"} or start >= len(lines):
        return None
    if not lines[start - 1].rstrip().endswith("{") or lines[-1].strip() not in ("}", "};"):
        return None
    return Class("".join(lines[:start]), "".join(lines[start:-1]), lines[-1])


def _rows(source: str, language: str) -> Iterator[tuple[int, int, list[str]]]:
    """The tokens of each line that has any, with the numbers of its first and last line."""
    first = number = 0
    row: list[str] = []
    for token in (SCRIPT_TOKEN if language in SCRIPTS else TOKEN).findall(source + "\n"):
        if token == "\n":
            if row:
                yield first, number, row
            row, first = [], number + 1
        elif not token.startswith(("//", "/*")):
            row.append(token.strip())
        number += token.count("\n")
    if row:
        yield first, number, row


def _ends(tokens: list[str], following: str, language: str) -> bool:
    last = tokens[-1]
    if following in ("else", "catch", "finally", ";", ".", "{") and last != ";":
        return False
    if last in (";", "}") or not following or (len(tokens) == 1 and last.startswith("#")):
        return True
    if len(tokens) == 2 and last == ":":
        return True
    return language in SCRIPTS and (last[-1].isalnum() or last[-1] in ")]'\"`") and following[0] not in "?:+-*/|&"


def _outermost(tokens: list[str]) -> list[str]:
    """The tokens outside all brackets, with the opening brackets. Those of templates count until a value begins."""
    result: list[str] = []
    depth = angles = 0
    in_head = "operator" not in tokens
    for token in tokens:
        if depth == 0 and in_head and token in ("<", ">"):
            angles = max(angles + (1 if token == "<" else -1), 0)
        elif depth == 0 and angles == 0:
            result.append(token)
            in_head = in_head and token not in ("=", "{")
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
    return result


def _unit(tokens: list[str], lead: str, text: str) -> Unit:
    kind, names, variant = _identify(tokens)
    code = tokens[0] if tokens[0].startswith("#") and len(tokens) == 1 else ""
    uses = frozenset(filter(str.isidentifier, tokens)) | frozenset(WORD.findall(code))
    return Unit(kind, tuple(names), lead, text, " ".join(tokens), uses - set(names), frozenset(), variant)


def _identify(tokens: list[str]) -> tuple[Kind, list[str], str]:
    if macro := DEFINE.match(tokens[0]):
        return Kind.VARIABLE, [macro[1]], ""
    if tokens[:4] == ["module", ".", "exports", "="]:
        return Kind.VARIABLE, ["exports"], ""
    outer = _outermost(tokens) or [""]
    if tokens[0] in ("import", "use", "package") or re.match(r"#\s*(?:include|pragma)", tokens[0]):
        return Kind.IMPORT, [], ""
    if tokens[0] == "using" and "=" not in outer:
        return Kind.IMPORT, [], ""
    start = 0
    while outer[start : start + 2] in (["#", "["], ["pub", "("], ["func", "("]):  # These brackets hold no parameters.
        start += 2
    outer = outer[start:]
    stop = next((at for at, token in enumerate(outer) if token in ("(", "{", "=", ";")), len(outer))
    head, opener = outer[:stop], "".join(outer[stop : stop + 1])
    named = [token for token in head if token.isidentifier()]
    if not named or head[0] in NOT_FUNCTIONS:
        return Kind.STATEMENT, [], ""
    if "operator" in head:
        return Kind.DEFINITION, ["operator"], " ".join(tokens[: tokens.index("{")] if "{" in tokens else tokens)
    if opener == "{" and "impl" in head:
        return Kind.DEFINITION, [named[-1]], " ".join(named[named.index("impl") :])
    if opener == "{":
        for keyword, name in pairwise(named):
            if keyword in TYPE_WORDS and name not in TYPE_WORDS:
                return Kind.DEFINITION, [name], keyword
    if opener == "(" and "{" in outer:
        return Kind.DEFINITION, [named[-1]], "function " + " ".join(tokens[: tokens.index("{")])
    if len(named) < 2 or "." in head:
        return Kind.STATEMENT, [], ""
    if opener == "(":
        return Kind.VARIABLE, [named[-1]], "prototype"
    names = _declared(outer)
    is_function = "=>" in outer or "function" in outer
    return Kind.DEFINITION if is_function else Kind.VARIABLE, names, ""


def _declared(outer: list[str]) -> list[str]:
    """The names in a declaration such as `int n, a[9] = {}` or `const N: usize = 9`."""
    names, name, waiting = [], "", True
    for token in [*outer, ";"]:
        if token in ("=", ":", "[", "{", "(", ",", ";"):
            if waiting and name:
                names.append(name)
            name, waiting = "", token in (",", ";")
        elif token.isidentifier():
            name = token
    return names
