"""Writes blocks anew, with new units in the places of those that they replace."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from upslope.rl.edits.reader.outlines import outline, units_of
from upslope.rl.edits.reader.units import Kind, Unit, keys_of


def counterparts(old: Sequence[Unit], new: Sequence[Unit]) -> list[list[int]]:
    """For each new unit, the positions of the old ones that it replaces. Of overloads, that is only the same one."""
    by_key, by_signature = defaultdict(list), defaultdict(list)
    for at, unit in enumerate(old):
        by_signature[unit.variant].append(at)
        for key in keys_of(unit):
            by_key[key].append(at)
    result = []
    for unit in new:
        if unit.variant.startswith("function ") and len(by_key.get(unit.names[0], ())) > 1:
            result.append(by_signature.pop(unit.variant, []))
        else:
            result.append([at for key in keys_of(unit) for at in by_key.pop(key, ())])
    return result


def replaced(old: Sequence[Unit], new: Sequence[Unit]) -> set[int]:
    return {at for positions in counterparts(old, new) for at in positions}


def woven(
    texts: Sequence[str], new: Sequence[Unit], gone: Collection[int], language: str, ends_block: bool = False
) -> list[str]:
    """The blocks with the new units and without those that are gone. `ends_block` puts the last new ones at the end."""
    old = [unit for text in texts for unit in units_of(text, language)]
    homes = [number for number, text in enumerate(texts) for _ in units_of(text, language)]
    matches = counterparts(old, new)
    entries: list[list[tuple[float, Unit]]] = [[] for _ in texts]
    for unit, match, place in zip(new, matches, _places(old, new, matches, homes, ends_block), strict=True):
        home = homes[min(max(round(place), 0), len(old) - 1)] if old else 0
        entries[home].append((place, _led(unit, old[match[0]] if match else None)))
    for at, unit in enumerate(old):
        if at not in gone:
            entries[homes[at]].append((at, unit))
    return [
        _joined(text, [unit for _, unit in sorted(placed, key=lambda entry: entry[0])], language)
        for text, placed in zip(texts, entries, strict=True)
    ]


def _places(
    old: Sequence[Unit], new: Sequence[Unit], matches: list[list[int]], homes: list[int], ends_block: bool
) -> list[float]:
    """Where each new unit goes among the old ones. Within a block, the reply's own order is kept."""
    first_user: dict[str, int] = {}
    for at, unit in enumerate(old):
        for name in unit.uses:
            first_user.setdefault(name, at)
    preamble = next((at for at, unit in enumerate(old) if not _is_preamble(unit)), len(old))
    last = max((match[0] for match in matches if match), default=len(old))
    following: float = len(old) if ends_block else last + 0.25
    places: list[float] = []
    for unit, match in zip(reversed(new), reversed(matches), strict=True):
        if match:
            following = match[0]
        elif unit.kind is Kind.IMPORT:
            following = min(following, preamble - 0.25)
        elif unit.kind is Kind.DEFINITION:
            following = min([following, *(first_user[name] for name in unit.names if name in first_user)])
        places.append(following)
    places.reverse()
    furthest: dict[int, float] = {}
    for at, place in enumerate(places):
        home = homes[min(max(round(place), 0), len(old) - 1)] if old else 0
        places[at] = furthest[home] = max(place, furthest.get(home, place))
    return places


def _is_preamble(unit: Unit) -> bool:
    return unit.kind is Kind.IMPORT or unit.text.startswith(('"', "'"))


def _led(unit: Unit, original: Unit | None) -> Unit:
    """A unit takes over the space before the one that it replaces, and its comments unless it brings its own."""
    if original is None:  # Where a marker stood, the empty lines on both sides of it have run together.
        return unit._replace(lead=_gap(unit.lead)[:2] + unit.lead.lstrip("\n"))
    if not unit.lead.strip():
        return unit._replace(lead=original.lead)
    return unit._replace(lead=_gap(original.lead) + unit.lead.lstrip("\n"))


def _gap(lead: str) -> str:
    return lead[: len(lead) - len(lead.lstrip("\n"))]


def _joined(text: str, units: Sequence[Unit], language: str) -> str:
    before = outline(text, language)
    neighbours = units_of(text, language)
    pieces = []
    for at, unit in enumerate(units):
        lead = unit.lead
        if at == 0:
            lead = (_gap(neighbours[0].lead) if neighbours else "") + lead.lstrip("\n")
        elif not _gap(lead) and _needs_gap(units[at - 1], unit, neighbours):
            lead = ("\n\n" if language == "python" and not unit.text[0].isspace() else "\n") + lead
        pieces.append(lead + unit.text.removesuffix("\n") + "\n")
    return "".join(pieces) + (before.tail if before else "")


def _needs_gap(previous: Unit, unit: Unit, neighbours: Sequence[Unit]) -> bool:
    """The unit that began the block has no space before it. A program that is written tightly stays so."""
    is_tight = len(neighbours) > 1 and not _gap(neighbours[-1].lead)
    return Kind.DEFINITION in (previous.kind, unit.kind) and not is_tight
