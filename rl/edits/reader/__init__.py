"""Reads a reply as the model meant it, whichever format it was asked for. docs/replies.md has the rules."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise

from upslope.envs import blocks, fileset
from upslope.envs.task import Task
from upslope.rl.edits.reader import choosing, imports, merging, routing
from upslope.rl.edits.reader.changes import Change, changes_of
from upslope.rl.edits.reader.docstrings import with_docstrings
from upslope.rl.edits.reader.filling import filled
from upslope.rl.edits.reader.fixed import OUTSIDE
from upslope.rl.edits.reader.lines import IMPORT, essence, indented, without_markers, words
from upslope.rl.edits.reader.merging import Parent
from upslope.rl.edits.reader.outlines import canonical, defined, outline, units_of
from upslope.rl.edits.reader.patching import NotFound, patched
from upslope.rl.edits.reader.pieces import Form, Piece, pieces_of
from upslope.rl.edits.reader.reasoning import plain_newlines, without_reasoning
from upslope.rl.edits.reader.units import Kind, names_of, uses_of
from upslope.rl.types import Edit, NoEdit

# These bound the work on a reply that repeats itself without end.
MOST_PIECES, MOST_DRAFTS, MOST_STEPS = 500, 20, 20
TOO_MANY = f"The reply has more than {MOST_PIECES} pieces of code."
NO_CODE = "The reply has no SEARCH/REPLACE block and no fenced code block."
NAME_THE_FILE = "\nPut the name of the file on the line before each block."
BOM = "\ufeff"
MORE_TO_COME = re.compile(r"^(?:However|Wait|But|Actually|Then|Next|Now|Alternatively)\b", re.MULTILINE)
NAMED_IN_STATEMENT = re.compile(r"`(\w+)|\b(\w+)\(")


def edit_for(task: Task, code: str, instructions: str, asked_for: str = "") -> Edit:
    """An edit of `code` whose replies this module reads. `asked_for` is the file that the instructions name, if any."""
    if task.files:
        instructions += NAME_THE_FILE if len(task.files) > 1 and not asked_for else ""
        return Edit(instructions, partial(apply_to_files, task, code, asked_for=asked_for))
    language = task.spec.language
    read = partial(apply, code, language=language, entry_points=entry_points(task))
    return Edit(instructions, read, is_complete=partial(is_complete, code, language=language))


def entry_points(task: Task) -> frozenset[str] | None:
    """The names that a task's verifier may use: those that its statement names, or that its seed never uses."""
    if not task.seed:  # Nothing shows which they are.
        return None
    return _entry_points(task.seed, task.statement, canonical(task.spec.language))


@lru_cache(maxsize=64)
def _entry_points(seed: str, statement: str, language: str) -> frozenset[str]:
    units = units_of(seed, language)
    named = {quoted or called for quoted, called in NAMED_IN_STATEMENT.findall(statement)}
    return frozenset(named | (names_of(units) - uses_of(units)))


def apply(parent_code: str, reply: str, language: str, entry_points: Collection[str] | None = None) -> str:
    """The child's code. Without `entry_points`, a function that the parent never uses is kept for the verifier."""
    parent = Parent(parent_code, canonical(language), entry_points)
    reply = plain_newlines(reply)
    pieces = pieces_of(reply) or choosing.unfenced(reply, parent_code, parent.language)
    return _with_pieces(parent, pieces)


def apply_to_files(task: Task, patch: str, reply: str, asked_for: str = "") -> str:
    """The child's patch. Each file is edited as a program of its own, in which other files may need any name."""
    files, reply = fileset.files_of(task, patch), plain_newlines(reply)
    texts = {path: text.removeprefix(BOM).replace("\r\n", "\n") for path, text in files.items()}
    first = asked_for or next(iter(files))
    pieces = pieces_of(reply) or choosing.unfenced(reply, texts[first], fileset.language_of(first))
    if not 0 < len(pieces) <= MOST_PIECES:
        raise NoEdit(TOO_MANY if pieces else NO_CODE)
    for path, own in routing.routed(texts, reply, pieces, asked_for).items():
        text = texts[path] if texts[path].endswith("\n") or not texts[path] else texts[path] + "\n"
        parent = Parent(text, fileset.language_of(path), routing.names_in(path, text) or None)
        try:
            child = _with_pieces(parent, own)
        except NoEdit as reason:
            raise NoEdit(f"{path}: {reason}") from None
        if (child := with_docstrings(child, text) if parent.language == "python" else child) != text:
            child = child.replace("\n", "\r\n") if fileset.has_crlf(files[path]) else child
            files[path] = BOM * files[path].startswith(BOM) + child
    return fileset.source_of(task, files)


def _with_pieces(parent: Parent, pieces: Sequence[Piece]) -> str:
    if len(pieces) > MOST_PIECES:
        raise NoEdit(TOO_MANY)
    changes, code = _sorted(pieces, parent)
    if len(changes) > MOST_PIECES:
        raise NoEdit(TOO_MANY)
    if changes:
        child = _with_changes(parent, changes, code, after=_last_diff(pieces))
    elif code:
        child = _with_code(parent, code)
    else:
        raise NoEdit(NO_CODE)
    if parent.language != "python" or child == parent.source:
        return child
    written = "".join(line for change in changes for line in change.new) + "".join(piece.text for piece in code)
    return imports.with_imports(child, written, imports.stated(written) if "import " in written else {})


def is_complete(parent_code: str, reply: str, language: str) -> bool:
    """Whether only the explanation was cut off. A diff never counts, since any number of blocks may have followed."""
    language, lines = canonical(language), blocks.lines_of(without_reasoning(reply))
    pieces = pieces_of("".join(lines))
    if not pieces or any(piece.form is not Form.CODE or not piece.closed for piece in pieces):
        return False
    ending = "".join(lines[pieces[-1].end :]).strip()
    known = choosing.digest(parent_code)
    code = [piece for piece in choosing.in_language(pieces, language) if choosing.digest(piece.text) not in known]
    if not code or ending.endswith((":", "`")) or MORE_TO_COME.search(ending):
        return False
    editable = blocks.split(parent_code)[1::2]
    functions = {name for block in editable for name in defined(block, language)}
    return (len(code) == 1 and len(editable) == 1) or bool(functions and functions <= defined(code[-1].text, language))


def _last_diff(pieces: Sequence[Piece]) -> int:
    return max((piece.start for piece in pieces if piece.form is not Form.CODE), default=-1)


def _sorted(pieces: Sequence[Piece], parent: Parent) -> tuple[list[Change], list[Piece]]:
    """The changes that a reply asks for, and its whole code. Quotations of the parent are neither."""
    changes = [change for piece in pieces if piece.form is not Form.CODE for change in changes_of(piece, parent.source)]
    code = [piece for piece in pieces if piece.form is Form.CODE]
    if code and not code[-1].text.strip():
        if not code[-1].label and len(pieces) > 1:  # It is a closing fence too many.
            code.pop()
        else:
            raise NoEdit("The reply stops before its code.")
    if not code:
        return changes, code
    code = [replace(piece, lines=blocks.lines_of(choosing.tidied(piece.text, parent.language))) for piece in code]
    known = choosing.digest(parent.source)
    quoted = {piece.start for piece in code if choosing.digest(piece.text) in known}
    for old, new in pairwise(code) if not changes else ():
        if old.start in quoted and new.start not in quoted and _is_pair(old, new, known, parent.language):
            changes.append(Change(old.lines, new.lines))
            quoted.add(new.start)
    fresh = choosing.in_language([piece for piece in code if piece.start not in quoted], parent.language)
    if fresh or changes:
        return changes, fresh
    return [], choosing.in_language(code, parent.language)[-1:]


def _is_pair(old: Piece, new: Piece, known: str, language: str) -> bool:
    """Whether some lines of the parent are followed by the lines that are to replace just them."""
    if not choosing.REVISION.search(new.heading) or choosing.has_marker(old.text + new.text):
        return False
    if defined(old.text, language) or defined(new.text, language) or new.label != old.label:
        return False
    others = set(known.split("\n")) - set(map(essence, old.lines))
    return not any(words(key) and key in others for key in map(essence, new.lines))


def _with_changes(parent: Parent, changes: list[Change], code: list[Piece], after: int) -> str:
    """Whole code may stand beside a diff. Where both change one function, the later of the two counts."""
    language = parent.language
    whole = [change for change in changes if not "".join(change.old).strip() and _redefines(change, parent)]
    try:
        child = _patched(parent, [change for change in changes if change not in whole] if whole else changes)
    except NotFound:
        # A model often misquotes the function that it replaces. Its name is enough to find it.
        whole += [change for change in changes if _swaps_functions(change, parent)]
        if not whole or len(changes) > MOST_STEPS:
            raise
        child = _patched(parent, [change for change in changes if change not in whole])
    if not code and not whole:
        return child
    names = [name for change in whole for name in defined("".join(change.new), language)]
    if len(names) > len(set(names)):
        raise NoEdit("Several blocks replace the same function. Give one version of each change.")
    shapes = {unit.shape for unit in units_of(parent.source, language)}
    edited = names_of(unit for unit in units_of(child, language) if unit.shape not in shapes)
    mentioned = words(child)
    code = [
        piece
        for piece in code
        if (given := defined(piece.text, language)) & mentioned and (piece.start > after or not given & edited)
    ]
    code += [Piece(Form.CODE, after, lines=change.new, closed=True) for change in whole]
    return _with_code(parent._replace(source=child), sorted(code, key=lambda piece: piece.start)) if code else child


def _redefines(change: Change, parent: Parent) -> bool:
    return bool(defined("".join(change.new), parent.language) & defined(parent.source, parent.language))


def _swaps_functions(change: Change, parent: Parent) -> bool:
    """Whether both halves are whole functions of the same names, and not just their first lines."""
    old, new = (without_markers("".join(half)) for half in (change.old, change.new))
    names = defined(old, parent.language)
    endings = [choosing.digest(half).rstrip("\n").rpartition("\n")[2] for half in (old, new)]
    are_whole = all(ending.startswith(("return", "pass", "}")) for ending in endings)
    return are_whole and bool(names) and names <= defined(new, parent.language) and _redefines(change, parent)


def _patched(parent: Parent, changes: list[Change]) -> str:
    if not changes:
        return parent.source
    try:
        child = patched(parent.source, changes, parent.language)
    except NotFound as error:
        child = _step_by_step(parent, changes, error)
    return child if _keeps_fixed_code(parent.source, child) else _within_blocks(parent, child)


def _keeps_fixed_code(parent: str, child: str) -> bool:
    fixed = _fixed_parts(parent)
    if len(fixed) == 2 and child.startswith(fixed[0]) and child.endswith(fixed[1]):
        # The usual case is settled without reading every line, which would double the time of an exact edit.
        block = child[len(fixed[0]) : len(child) - len(fixed[1])]
        if block.endswith("\n") and "EVOLVE-BLOCK-" not in block:
            return True
    try:
        return blocks.split(child)[::2] == fixed
    except ValueError:
        return False


@lru_cache(maxsize=16)
def _fixed_parts(parent: str) -> list[str]:
    return blocks.split(parent)[::2]


def _step_by_step(parent: Parent, changes: list[Change], error: NotFound) -> str:
    """A block whose SEARCH text is nowhere in the parent can only mean what the blocks before it wrote."""
    if not 1 < len(changes) <= MOST_STEPS:
        raise error
    found, later = [], []
    for change in changes:
        try:
            patched(parent.source, [change], parent.language)
            found.append(change)
        except NotFound:
            later.append(change)
    try:
        child = patched(parent.source, found, parent.language) if found else parent.source
        for change in later:
            child = patched(child, [change], parent.language)
    except (NoEdit, ValueError):
        raise error from None
    return child


def _within_blocks(parent: Parent, child: str) -> str:
    """Move into the blocks what a diff put beside them, such as an import. Fixed lines must all be still there."""
    parts = blocks.split(parent.source)
    bare = without_markers(child)
    remaining = iter(choosing.digest(bare).split("\n"))
    for line in without_markers("".join(parts[::2])).split("\n"):
        if essence(line) and not IMPORT.match(line) and essence(line) not in remaining:
            raise NoEdit(OUTSIDE)
    if not any(parts[::2]) and _keeps_fixed_code(parent.source, bare):
        return bare
    result = _with_code(parent, [Piece(Form.CODE, 0, lines=blocks.lines_of(bare), closed=True)])
    # Whatever the diff added has to be in the child, or else only a part of it would be scored.
    kept = set(choosing.digest(result).split("\n"))
    if any(essence(line) not in kept and not IMPORT.match(line) for line in bare.split("\n")):
        raise NoEdit(OUTSIDE)
    return result


def _with_code(parent: Parent, code: list[Piece]) -> str:
    language, parts = parent.language, blocks.split(parent.source)
    if not code[-1].closed and language in choosing.PARSED and not _parses(code[-1].text, parent):
        raise NoEdit("The reply stops in the middle of its code.")
    choosing.refuse_alternatives(code, language)
    has_functions = any(defined(block, language) for block in parts[1::2])
    if parent.source.strip() and merging.can_merge(parent) and (drafts := _drafts(parent, code, has_functions)):
        child = merging.merged(parent, drafts)
    else:
        child = filled(parent, choosing.only_one(code, len(parts) // 2, language))
    if not _keeps_fixed_code(parent.source, child):
        raise NoEdit(OUTSIDE)
    return child


def _parses(code: str, parent: Parent) -> bool:
    """Whether code is whole, or could be so once the fixed lines follow it."""
    return merging.draft_of(code, parent) is not None or choosing.has_marker(code.rpartition("START")[2])


def _drafts(parent: Parent, code: list[Piece], has_functions: bool) -> list[merging.Draft]:
    """The pieces to merge by name. There are none if the reply has to be taken as lines."""
    drafts: list[merging.Draft] = []
    broken = ""
    for piece in code[-MOST_DRAFTS:]:
        draft = merging.draft_of(indented(piece.text, ""), parent)
        if draft is None:
            broken = piece.text if choosing.looks_whole(piece.text) else broken
        elif any(unit.kind is Kind.DEFINITION for unit in draft.units):
            drafts, broken = [*drafts, draft], ""
        elif _only_settings(draft, parent):
            drafts.append(draft)
    if broken:
        _require_whole_block(broken, parent)
        return []
    if not has_functions:
        return drafts if any(blocks.split(parent.source)[::2]) else []
    if not drafts and not _is_new_program(code[-1].text, parent):
        raise NoEdit("The reply's code is only a fragment. Write whole functions, or a SEARCH/REPLACE block.")
    return drafts


def _require_whole_block(code: str, parent: Parent) -> None:
    """Code that does not parse cannot be merged. If it can stand for the block, the verifier will name its fault."""
    parts, language = blocks.split(parent.source), parent.language
    editable = {name for part in parts[1::2] for name in defined(part, language)}
    repeats_fixed = any(f"def {name}(" in code for part in parts[::2] for name in defined(part, language))
    if repeats_fixed or not editable <= words(code):
        fault = blocks.syntax_fault(indented(code, "")) if language == "python" else "its brackets do not balance"
        raise NoEdit(f"The reply's code cannot be read: {fault}.")


def _only_settings(draft: merging.Draft, parent: Parent) -> bool:
    """Whether a piece without functions imports something, or sets variables that the blocks set."""
    blocks_text = blocks.split(parent.source)[1::2]
    known = names_of(unit for block in blocks_text for unit in units_of(block, parent.language))
    return bool(draft.units) and all(
        unit.kind is Kind.IMPORT or (unit.kind is Kind.VARIABLE and known.issuperset(unit.names))
        for unit in draft.units
    )


def _is_new_program(code: str, parent: Parent) -> bool:
    """Statements can replace functions only if they say so with markers, or owe nothing to the file they replace."""
    found = outline(code, parent.language)
    if not found or any(blocks.split(parent.source)[::2]):
        return choosing.has_marker(code)
    is_inner = any(unit.text.lstrip().startswith("return") or unit.kind is Kind.VARIABLE for unit in found.units)
    return not is_inner and not uses_of(found.units) & defined(parent.source, parent.language)
