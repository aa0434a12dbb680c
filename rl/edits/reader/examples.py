"""Tells the code of a program from the examples, tests and prints that a model writes around it."""

from collections.abc import Collection, Sequence

from upslope.rl.edits.reader.units import Kind, Unit, names_of, reached, uses_of

SHOWING = {"print", "pprint", "console", "__name__", "plt", "input"}


def without_examples(units: Sequence[Unit], program: Sequence[Unit], wanted: Collection[str]) -> list[Unit]:
    """The units less those that only try the code out. `wanted` are names that the rest of the program needs."""
    definitions = [unit for unit in units if unit.kind is Kind.DEFINITION]
    functions = names_of(unit for unit in [*definitions, *program] if unit.kind is Kind.DEFINITION)
    modules = names_of(unit for unit in [*units, *program] if unit.kind is Kind.IMPORT)
    last = max((at for at, unit in enumerate(units) if unit.kind is Kind.DEFINITION), default=-1)
    certain, doubtful = set(), {}
    for at, unit in enumerate(units):
        if unit.kind in (Kind.IMPORT, Kind.DEFINITION):
            certain.add(at)
        elif unit.kind is Kind.STATEMENT and _shows(unit):
            continue
        elif at < last and not unit.uses & functions:
            certain.add(at)
        else:
            doubtful[at] = unit._replace(writes=_filled(unit, definitions) - modules - functions)
    needed = uses_of(units[at] for at in certain).union(wanted)
    positions = list(doubtful)
    certain.update(positions[at] for at in reached(list(doubtful.values()), needed))
    kept = [unit for at, unit in enumerate(units) if at in certain]
    # What only the examples imported, such as a plotting library, may not even be installed.
    idle = uses_of(unit for at, unit in enumerate(units) if at not in certain) - uses_of([*kept, *program])
    return [unit for unit in kept if not (unit.kind is Kind.IMPORT and unit.names and idle.issuperset(unit.names))]


def drivers(units: Sequence[Unit], program: Sequence[Unit]) -> list[Unit]:
    """The statements that run a program, as opposed to those that set it up."""
    functions = names_of(unit for unit in program if unit.kind is Kind.DEFINITION)
    state = uses_of(unit for unit in program if unit.kind is Kind.DEFINITION)
    statements = [unit for unit in units if unit.kind is Kind.STATEMENT]
    return [unit for unit in statements if _shows(unit) or (unit.uses & functions and not unit.writes & state)]


def _shows(unit: Unit) -> bool:
    return bool(unit.uses & SHOWING) or unit.text.lstrip().startswith("assert")


def _filled(unit: Unit, definitions: Sequence[Unit]) -> frozenset[str]:
    """A bare call such as `build_table()` changes whatever that function changes."""
    if unit.kind is not Kind.STATEMENT or len(definitions) > 200:
        return unit.writes
    called = [each for each in definitions if unit.text.startswith(f"{each.names[0]}(") and "return " not in each.text]
    return unit.writes.union(*(each.writes for each in called))
