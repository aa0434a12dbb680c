"""Decides which file each piece of a reply is meant for."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

from upslope.envs import blocks, fileset
from upslope.rl.edits.reader import choosing
from upslope.rl.edits.reader.changes import changes_of
from upslope.rl.edits.reader.lines import LONGEST_REMARK, words
from upslope.rl.edits.reader.outlines import WITH_BRACES, as_class, defined, units_of
from upslope.rl.edits.reader.pieces import Form, Piece
from upslope.rl.edits.reader.units import Kind, names_of, reached, uses_of
from upslope.rl.types import NoEdit

PATH = re.compile(r"[\w./\\@+-]*\w\.[A-Za-z]\w*|\bMakefile\b")
# A line that holds nothing but a file's name, as a heading, a comment, a fence's label or a diff's header.
TITLE = re.compile(
    r"(?:```[\w+]*[: ])?\W*?(?:(?:file(?:name)?|path|title)\W+?)?([\w.][\w./\\@+ -]*\w)\W*(?:\t.*)?", re.I
)


def routed(files: Mapping[str, str], reply: str, pieces: Sequence[Piece], asked_for: str) -> dict[str, list[Piece]]:
    """A file that the reply names wins. Otherwise a piece goes to the one file that has its functions or its lines."""
    lines, hint, end = blocks.lines_of(reply), asked_for, 0
    placed: list[tuple[str | None, Piece]] = []
    for whole in pieces:
        before = [line for line in lines[end : whole.start + (whole.form is Form.CODE)] if line.strip()]
        mentioned = [{_known(name, files) for name in PATH.findall(line)} - {None} for line in before]
        hint = next((found.pop() or "" for found in reversed(mentioned) if len(found) == 1), hint)
        title, end = next(filter(None, (_title(line, files) for line in reversed(before[-2:]))), None), whole.end
        for named, piece in _by_title(whole, title, files):
            if named and named not in files:
                raise NoEdit(f"The reply changes {named}, which is not among the files that may be edited.")
            hint = named or hint
            placed += [(named, piece)] if named else _by_content(piece, files, hint)
    # What belongs to no file by itself, such as a new helper or an example, goes with the code that follows it.
    known = [path for path, _ in placed if path] or [hint or (next(iter(files)) if len(files) == 1 else "")]
    if not known[0]:
        raise NoEdit("It is not clear which file the reply changes. Name it on the line before the code.")
    result: dict[str, list[Piece]] = {}
    following = known[-1]
    for path, piece in reversed(placed):
        result.setdefault(following := path or following, []).insert(0, piece)
    return result


@lru_cache(maxsize=4096)
def names_in(path: str, text: str) -> frozenset[str]:
    """All that a file defines, the members of its classes included."""
    units = units_of(text, language := fileset.language_of(path))
    bodies = [found.body for unit in units if (found := as_class(unit, language))]
    return frozenset(names_of([*units, *(member for body in bodies for member in units_of(body, language))]))


def _known(name: str, files: Mapping[str, str]) -> str | None:
    name = name.replace("\\", "/").removeprefix("./")
    for each in (name, re.sub(r"^[ab]/", "", name)):
        if len(found := [each] if each in files else [path for path in files if path.endswith(f"/{each}")]) == 1:
            return found[0]
    return None


def _title(line: str, files: Mapping[str, str]) -> str | None:
    """The file that a line names and nothing more. It may be one that cannot be edited."""
    if len(line) > LONGEST_REMARK or not (found := TITLE.fullmatch(line.strip())):
        return None
    is_source = PATH.fullmatch(found[1]) and fileset.language_of(found[1]) in {"python", *WITH_BRACES}
    is_ambiguous = sum(path.endswith(f"/{found[1]}") for path in files) > 1
    return _known(found[1], files) or (found[1].removeprefix("b/") if is_source and not is_ambiguous else None)


def _by_title(piece: Piece, title: str | None, files: Mapping[str, str]) -> Iterator[tuple[str | None, Piece]]:
    """One fence may hold several files, each after a diff's header or a comment with its name."""
    titles = {0: title}
    for at, line in enumerate(piece.lines):
        if piece.form is Form.UNIFIED and line.startswith("+++ ") and (named := _title(line[4:], files)):
            titles[max(at - 1, 0)] = named
        elif piece.form is Form.CODE and line.startswith(("# ", "// ", "/* ")) and (named := _title(line, files)):
            titles[at] = named
    for start, stop in pairwise([*titles, len(piece.lines)]):
        lines = piece.lines[start:stop]
        if piece.form is Form.CODE and lines and _title(lines[0], files) and lines[0][0] in "#/":
            lines = lines[1:]
        if len(titles) == 1 or "".join(line for line in lines if not line.startswith(("diff --git", "index "))).strip():
            yield titles[start], replace(piece, lines=lines, closed=piece.closed or stop < len(piece.lines))


def _by_content(piece: Piece, files: Mapping[str, str], hint: str) -> list[tuple[str | None, Piece]]:
    def one_of(paths: list[str], what: str) -> str | None:
        if len(paths) > 1 and hint not in paths:
            raise NoEdit(f"Both {paths[0]} and {paths[1]} have {what}. Name the file on the line before the code.")
        return hint if hint in paths else next(iter(paths), None)

    if piece.form is not Form.CODE:
        old = "".join(line for change in changes_of(piece, "")[:1] for line in change.old)
        likely = [path for path, text in files.items() if old.strip() and all(word in text for word in words(old))]
        quoting = [path for path in likely if choosing.digest(old) in choosing.digest(files[path])]
        return [(one_of(quoting or likely, "those lines"), piece)]
    for language in dict.fromkeys(map(fileset.language_of, files)):
        owners = {
            name: [path for path, text in files.items() if name in text and name in names_in(path, text)]
            for name in sorted(defined(piece.text, language) - {"main"})
        }
        if not (owners := {name: _defining(name, paths, files) for name, paths in owners.items() if paths}):
            continue
        if common := [path for path in files if all(path in paths for paths in owners.values())]:
            return [(one_of(common, f"`{next(iter(owners))}`"), piece)]
        return _divided(piece, {name: one_of(paths, f"`{name}`") for name, paths in owners.items()}, language)
    return [(None, piece)]


def _defining(name: str, paths: list[str], files: Mapping[str, str]) -> list[str]:
    """The other files merely import the name, or declare it in a header."""
    own = [path for path in paths if name in defined(files[path], fileset.language_of(path))]
    own = [path for path in own if not path.endswith((".h", ".hpp"))] or own
    imports = {
        path: names_of(unit for unit in units_of(files[path], fileset.language_of(path)) if unit.kind is Kind.IMPORT)
        for path in paths
    }
    return own or [path for path in paths if name not in imports[path]] or paths


def _divided(piece: Piece, owners: Mapping[str, str | None], language: str) -> list[tuple[str | None, Piece]]:
    """Each file gets its own functions, and those of the other statements that they need."""
    units = units_of(piece.text, language)
    homes = [next((owners[name] for name in unit.names if name in owners), None) for unit in units]
    spare = [unit for unit, home in zip(units, homes, strict=True) if not home]
    parts = []
    for path in dict.fromkeys(filter(None, homes)):
        own = [unit for unit, home in zip(units, homes, strict=True) if home == path]
        wanted = [*own, *(spare[at] for at in reached(spare, uses_of(own)))]
        text = "".join(unit.lead + unit.text for unit in units if unit in wanted)
        parts.append((path, replace(piece, lines=blocks.lines_of(text))))
    return list(parts)
