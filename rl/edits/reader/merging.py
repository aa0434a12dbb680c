"""Merges whole functions, classes and constants into the editable blocks, in place of those of the same name."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from upslope.envs import blocks
from upslope.rl.edits.reader import examples, fixed, members
from upslope.rl.edits.reader.lines import margin, marker, placeholders, refuse_placeholders, without_markers
from upslope.rl.edits.reader.omissions import is_stub, without_omissions
from upslope.rl.edits.reader.outlines import outline, units_of
from upslope.rl.edits.reader.units import Kind, Unit, keys_of, names_of, reached, uses_of
from upslope.rl.edits.reader.weaving import replaced, woven
from upslope.rl.types import NoEdit

ALWAYS_USED = {"main", "exports", "operator", "__all__"}


class Parent(NamedTuple):
    source: str
    language: str
    entry_points: Collection[str] | None  # The names that the verifier may use, if they are known.


class Draft(NamedTuple):
    """One piece of code from a reply."""

    units: list[Unit]
    marked: bool  # It has a marker, and so claims to be the whole block.
    partial: bool  # It has a placeholder between its units.


def can_merge(parent: Parent) -> bool:
    """Whether every block is a run of whole statements at the top level of the file."""
    parts = blocks.split(parent.source)
    if parent.language == "python" and any(margin(blocks.lines_of(part)) for part in parts):
        return False
    return all(outline(part, parent.language) for part in parts)


def draft_of(code: str, parent: Parent) -> Draft | None:
    """None if the code does not parse."""
    bare = without_markers(code)
    text, partial = without_omissions(bare, parent.source, parent.language)
    found = outline(text, parent.language)
    marked = bare != code and any(map(marker, blocks.lines_of(code)))
    return Draft(list(found.units), marked and not partial, partial) if found else None


def merged(parent: Parent, drafts: Sequence[Draft]) -> str:
    parts, language = blocks.split(parent.source), parent.language
    old = [unit for part in parts[1::2] for unit in units_of(part, language)]
    outside = [unit for part in parts[::2] for unit in units_of(part, language)]
    is_script = _is_script(drafts[-1], old, outside)
    written = _latest(parent, drafts, old, outside, is_script)
    new, changed = _apart_from_fixed(written, old, outside, parent)
    new = _completed(new, old, outside, parent)

    gone = replaced(old, new) | _superseded(old, new, outside, drafts[-1], is_script, language)
    code = [*new, *(unit for at, unit in enumerate(old) if at not in gone)]
    copies = fixed.private_copies(changed, code, outside, language)
    new = [*new, *copies]
    roots = _roots(parent, old, new, outside, drafts[-1])
    new = _without_idle(new, old, roots, drafts, is_script)
    gone |= _unused(old, new, gone, roots)
    if not copies:
        _require_effect(new, old, changed, roots, is_script or bool(gone - replaced(old, new)))
    parts[1::2] = woven(parts[1::2], new, gone, language, ends_block=is_script)
    return "".join(fixed.renamed(parts, copies))


def _is_script(draft: Draft, old: list[Unit], outside: list[Unit]) -> bool:
    """Where the block itself runs the program, the reply's own statements may be the new way to run it."""
    functions = names_of(unit for unit in old if unit.kind is Kind.DEFINITION)
    before = examples.drivers(old, [*old, *outside])
    after = examples.drivers(draft.units, [*draft.units, *old, *outside])
    if not functions and not draft.partial:
        return any(unit.kind is Kind.STATEMENT for unit in old) or not uses_of(outside) & names_of(draft.units)
    if not before or not after:
        return False
    given = names_of(draft.units)
    is_script = draft.marked or not functions & given or uses_of(before) & functions <= given | uses_of(after)
    if is_script and draft.partial and len(after) < len(before):
        raise NoEdit("A placeholder stands for statements that would be deleted. Write that code out.")
    return is_script


def _latest(
    parent: Parent, drafts: Sequence[Draft], old: list[Unit], outside: list[Unit], is_script: bool
) -> list[Unit]:
    """The units of all drafts. The last version of each counts, but a mere quotation never undoes a change."""
    program = [*old, *outside]
    shapes = {unit.shape for unit in program}
    wanted = uses_of(program) | names_of(program) | set(parent.entry_points or ())
    wanted |= uses_of(unit for draft in drafts for unit in draft.units if unit.kind is Kind.DEFINITION)
    result: list[Unit] = []
    for draft in drafts:
        units = members.wrapped(draft.units, old, outside, parent.language)
        if not (is_script and draft is drafts[-1]):
            units = examples.without_examples(units, program, wanted)
        units = _without_redefinitions(units, shapes)
        changed = {key for unit in result if unit.shape not in shapes for key in keys_of(unit)}
        units = [unit for unit in units if unit.shape not in shapes or changed.isdisjoint(keys_of(unit))]
        given = {key for unit in units for key in keys_of(unit)}
        result = [unit for unit in result if given.isdisjoint(keys_of(unit))] + units
    return result


def _without_redefinitions(units: list[Unit], shapes: set[str]) -> list[Unit]:
    last: dict[tuple[str, str], Unit] = {}
    for unit in units:
        if unit.kind is Kind.DEFINITION and not unit.variant.startswith(("impl", "namespace")):
            key = "".join(unit.names), unit.variant
            if key not in last or unit.shape not in shapes:
                last[key] = unit
    return [
        unit
        for unit in units
        if unit.kind is not Kind.DEFINITION or last.get(("".join(unit.names), unit.variant), unit) is unit
    ]


def _apart_from_fixed(
    units: list[Unit], old: list[Unit], outside: list[Unit], parent: Parent
) -> tuple[list[Unit], list[Unit]]:
    """The units that belong in the blocks, and those that are changed versions of fixed code."""
    editable_keys = {key for unit in old for key in keys_of(unit)}
    editable_shapes = {unit.shape for unit in old}
    fixed_keys = {key for unit in outside for key in keys_of(unit)}
    fixed_shapes = {unit.shape for unit in outside}
    new, changed = [], []
    for unit in units:
        keys = keys_of(unit)
        if unit.shape in fixed_shapes and unit.shape not in editable_shapes:
            continue
        if fixed_keys.isdisjoint(keys) or not editable_keys.isdisjoint(keys):
            new.append(unit)
        elif unit.kind is not Kind.STATEMENT and not placeholders(unit.text, parent.source):
            changed.append(unit)
    return new, changed


def _completed(new: list[Unit], old: list[Unit], outside: list[Unit], parent: Parent) -> list[Unit]:
    """The units with nothing left out: a class keeps its other members, and a stub stands for the old function."""
    originals = {key: unit for unit in old for key in keys_of(unit)}
    given = {key for unit in new for key in keys_of(unit)}
    others = [*new, *outside, *(unit for unit in old if given.isdisjoint(keys_of(unit)))]
    usage = members.Usage(parent.source, others, parent.entry_points)
    result = []
    for unit in new:
        original = originals.get(keys_of(unit)[0]) if unit.kind is Kind.DEFINITION else None
        if original and is_stub(unit, parent.source):
            unit = original
        elif original and unit.text != original.text:
            unit = members.with_members(unit, original, usage, parent.language)
        refuse_placeholders(unit.text, parent.source)
        result.append(unit)
    return result


def _superseded(
    old: list[Unit], new: list[Unit], outside: list[Unit], draft: Draft, is_script: bool, language: str
) -> set[int]:
    """The old statements and imports that the reply does away with, although it has nothing of the same name."""
    kinds = {unit.kind for unit in draft.units}
    is_file = language != "python" and not draft.partial and Kind.IMPORT in kinds and "main" in names_of(new)
    variables = names_of(unit for unit in new if unit.kind is Kind.VARIABLE)
    imported = names_of(unit for unit in new if unit.kind is Kind.IMPORT)
    running = {unit.shape for unit in examples.drivers(old, [*old, *outside])}
    declared = uses_of(new) - names_of(new)
    gone = set()
    for at, unit in enumerate(old):
        if unit.kind is Kind.STATEMENT:
            is_gone = is_script or bool(unit.writes & variables) or (draft.marked and unit.shape not in running)
            is_gone = is_gone and (unit.shape in running or not draft.partial)
        elif unit.kind is Kind.IMPORT:
            is_gone = is_file or (bool(unit.names) and imported.issuperset(unit.names))
        else:  # A macro may be named like a word of the language, so that it always seems to be used.
            is_gone = (
                is_file and unit.kind is Kind.VARIABLE and (unit.text[0] == "#" or declared.isdisjoint(unit.names))
            )
        if is_gone:
            gone.add(at)
    return gone


def _roots(parent: Parent, old: list[Unit], new: list[Unit], outside: list[Unit], draft: Draft) -> set[str]:
    """The names that must stay. One that the parent defines and never uses may be there for the verifier."""
    used = uses_of(outside) | ALWAYS_USED | set(parent.entry_points or ())
    functions = names_of(unit for unit in old if unit.kind is Kind.DEFINITION)
    is_whole = not draft.partial and (draft.marked or functions & used <= names_of(new))
    if is_whole and (parent.entry_points is not None or not functions):
        return used
    return used | (names_of(old) - uses_of(old))


def _without_idle(
    new: list[Unit], old: list[Unit], roots: set[str], drafts: Sequence[Draft], is_script: bool
) -> list[Unit]:
    """A new function goes if it only served an example, an earlier draft or a change to fixed code."""
    served = uses_of(drafts[-1].units) | names_of(unit for draft in drafts[:-1] for unit in draft.units)
    served -= names_of(old)
    if not is_script:
        served |= {name for name in names_of(new) - names_of(old) if name == "main" or name.startswith("test_")}
    suspects = [unit for unit in new if unit.kind is Kind.DEFINITION and served.issuperset(unit.names)]
    suspected = {id(unit) for unit in suspects}
    needed = uses_of([*old, *(unit for unit in new if id(unit) not in suspected)]) | (roots - {"main"})
    alive = {id(suspects[at]) for at in reached(suspects, needed)}
    return [unit for unit in new if id(unit) not in suspected or id(unit) in alive or "operator" in unit.names]


def _unused(old: list[Unit], new: list[Unit], gone: set[int], roots: set[str]) -> set[int]:
    """The old units that nothing needs any more."""
    left = {at: unit for at, unit in enumerate(old) if at not in gone}
    variables = names_of(unit for unit in old if unit.kind is Kind.VARIABLE)
    # A statement that only fills a variable lives and dies with it. An import with no known names always stays.
    certain = {
        at
        for at, unit in left.items()
        if (unit.kind is Kind.STATEMENT and not unit.writes & variables)
        or (unit.kind is Kind.IMPORT and (not unit.names or "*" in unit.names or "__future__" in unit.text))
        or (unit.kind is Kind.DEFINITION and unit.text.startswith("@") and "register" in unit.text.partition("\n")[0])
    }
    needed = roots | uses_of([*new, *(left[at] for at in certain)])
    needed |= names_of(unit for unit in new if unit.kind is Kind.DEFINITION)  # Such as the `impl` of a new `struct`.
    positions = list(left)
    return set(left) - certain - {positions[at] for at in reached(list(left.values()), needed)}


def _require_effect(new: list[Unit], old: list[Unit], changed: list[Unit], roots: set[str], has_effect: bool) -> None:
    """A reply that meant to change something must not pass for a copy of its parent."""
    shapes = {unit.shape for unit in old}
    fresh = [unit for unit in new if unit.shape not in shapes and unit.kind is not Kind.IMPORT]
    known = names_of(old) | uses_of(old) | roots
    if has_effect or any(unit.kind is Kind.STATEMENT or known.intersection(unit.names) for unit in fresh):
        return
    if changed:
        raise NoEdit(f"The edit only changes `{changed[0].names[0]}`, which is outside the EVOLVE-BLOCK markers.")
    if fresh and old:
        raise NoEdit(f"Nothing in the program uses `{fresh[-1].names[0]}`. Write the functions that change, in full.")
    if not new:
        raise NoEdit("The reply's code changes nothing that may be edited. Write the functions that change, in full.")
