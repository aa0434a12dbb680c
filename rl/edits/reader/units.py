"""The unit in which whole code is merged: one statement of a file or of a class, in any language."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

TYPE_WORDS = {"class", "struct", "enum", "union", "trait", "interface", "namespace", "mod"}


class Kind(Enum):
    IMPORT = auto()
    DEFINITION = auto()  # A function, a class or a type.
    VARIABLE = auto()
    STATEMENT = auto()


class Unit(NamedTuple):
    kind: Kind
    names: tuple[str, ...]  # Those that it defines.
    lead: str  # The empty lines and comments before it.
    text: str
    shape: str  # It is the same for two units that differ only in layout, comments, docstrings and annotations.
    uses: frozenset[str]  # The names that it takes from the code around it.
    writes: frozenset[str] = frozenset()  # Those among them whose values it may change.
    variant: str = ""  # What tells it from other units of the same name, such as an overload's parameters.


class Outline(NamedTuple):
    units: tuple[Unit, ...]
    tail: str  # The empty lines and comments after the last unit.


class Class(NamedTuple):
    head: str
    body: str
    foot: str


def keys_of(unit: Unit) -> list[str]:
    """What a unit is recognised by. A statement goes by its beginning, so `seed(1)` is a version of `seed(0)`."""
    if unit.kind is Kind.IMPORT:
        return [f"import {unit.shape}"]
    if unit.kind is Kind.STATEMENT:
        return ["run " + unit.text.partition("\n")[0].partition("(")[0].partition("=")[0].strip()]
    if unit.variant.startswith("function "):  # Its parameters may change, so they only settle overloads.
        return list(unit.names)
    return [f"{name} {unit.variant}".strip() if unit.variant not in TYPE_WORDS else name for name in unit.names]


def names_of(units: Iterable[Unit]) -> set[str]:
    return {name for unit in units for name in unit.names}


def uses_of(units: Iterable[Unit]) -> set[str]:
    return {name for unit in units for name in unit.uses if name not in unit.names or unit.kind is not Kind.DEFINITION}


def reached(units: Sequence[Unit], names: Iterable[str]) -> set[int]:
    """The positions of the units that define or fill these names, and of those that they need in turn."""
    sources = defaultdict(list)
    for at, unit in enumerate(units):
        for name in (*unit.names, *(unit.writes if unit.kind is not Kind.DEFINITION else ())):
            sources[name].append(at)
    found: set[int] = set()
    waiting = list(names)
    while waiting:
        for at in sources.pop(waiting.pop(), ()):
            if at not in found:
                found.add(at)
                waiting += units[at].uses
    return found
