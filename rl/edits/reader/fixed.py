"""Decides what becomes of fixed code that a reply repeats with changes."""

import re
from collections.abc import Sequence
from itertools import count

from upslope.rl.edits.reader.lines import words
from upslope.rl.edits.reader.units import Kind, Unit, names_of, reached, uses_of
from upslope.rl.types import NoEdit

MOST_COPIES = 20
OUTSIDE = "The edit changes code outside the EVOLVE-BLOCK markers, or the markers themselves."


def private_copies(
    changed: Sequence[Unit], editable: Sequence[Unit], fixed: Sequence[Unit], language: str
) -> list[Unit]:
    """Those of the changed units that the editable code needs a copy of. It can do without the others."""
    if not changed:
        return []
    names = names_of(changed)
    code = [*changed, *editable, *(unit for unit in fixed if names.isdisjoint(unit.names))]
    needed = [changed[at] for at in sorted(reached(code, uses_of(editable))) if at < len(changed)]
    wanted = names_of(needed)
    shared = uses_of(unit for unit in fixed if not wanted.intersection(unit.names))
    originals = {name: unit for unit in fixed for name in unit.names}
    for unit in needed:
        # Fixed code would go on using the original, so a copy would not give the program that was meant.
        if language != "python" or unit.kind is not Kind.DEFINITION or shared.intersection(unit.names):
            raise _refusal(unit)
    if len(needed) > MOST_COPIES:
        raise _refusal(needed[0])
    provided = names_of(editable)
    for unit in changed:
        # The new code was written for the changed caller, which may pass other values or read the result otherwise.
        if not wanted.intersection(unit.names) and provided & uses_of([unit, originals.get(unit.names[0], unit)]):
            raise _refusal(unit)
    return needed


def renamed(parts: list[str], copies: Sequence[Unit]) -> list[str]:
    """Under their own names the copies would take the place of fixed code, or be replaced by it."""
    parts, taken = list(parts), words("".join(parts)) if copies else frozenset()
    for name in sorted(names_of(copies)):
        new = next(candidate for number in count(2) if (candidate := f"{name}_{number}") not in taken)
        parts[1::2] = [re.sub(rf"(?<![\w.'\"]){name}\b", new, block) for block in parts[1::2]]
    return parts


def _refusal(unit: Unit) -> NoEdit:
    return NoEdit(
        f"The edit changes `{unit.names[0]}`, which is outside the EVOLVE-BLOCK markers, and the new code depends on "
        "that. Change only the code between the markers."
    )
