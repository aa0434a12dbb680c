"""Finds where each change of a diff belongs in a program, and makes all of them or none."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from upslope.envs import blocks
from upslope.rl.edits.reader.changes import Change
from upslope.rl.edits.reader.lines import essence, indent_of, margin, marker, refuse_placeholders, shifted
from upslope.rl.types import NoEdit

MOST_PLACES = 50  # The search for a text ends once it is plainly ambiguous.
LONGEST_INDENT = 200


class NotFound(NoEdit):
    """A SEARCH text is nowhere in the program."""


class Splice(NamedTuple):
    start: int
    end: int
    lines: tuple[str, ...]


class View:
    """The lines that count in one way of comparing, joined so that a search runs at the speed of `str.find`."""

    def __init__(self, lines: Sequence[str], key: Callable[[str], str]) -> None:
        self.key = key
        keys = list(map(key, lines))
        self.numbers = [number for number, text in enumerate(keys) if text]
        self.text = "\n" + "".join(text + "\n" for text in keys if text)
        self.offsets = [0, *accumulate(len(text) + 1 for text in keys if text)]

    def find(self, lines: Sequence[str]) -> list[range]:
        wanted = [text for text in map(self.key, lines) if text]
        needle = "\n" + "\n".join(wanted) + "\n"
        found: list[range] = []
        offset = self.text.find(needle) if wanted else -1
        while offset >= 0 and len(found) < MOST_PLACES:
            at = bisect_left(self.offsets, offset)
            found.append(range(self.numbers[at], self.numbers[at + len(wanted) - 1] + 1))
            offset = self.text.find(needle, offset + 1)
        return found


class Listing:
    """A program's lines, with the means to search them."""

    def __init__(self, source: str) -> None:
        self.source, self.lines = source, blocks.lines_of(source)
        self.views: dict[Callable[[str], str], View] = {}

    @cached_property
    def editable(self) -> list[range]:
        ends = [0, *accumulate(len(blocks.lines_of(part)) for part in blocks.split(self.source))]
        return [range(start, end) for start, end in zip(ends[1::2], ends[2::2], strict=False)]

    def find(self, lines: Sequence[str], key: Callable[[str], str]) -> list[range]:
        if key not in self.views:
            self.views[key] = View(self.lines, key)
        return self.views[key].find(lines)

    def is_editable(self, place: range) -> bool:
        at = bisect_left(self.editable, place.start, key=lambda block: block.stop - 1)
        return at < len(self.editable) and self.editable[at].start < place.stop


def patched(parent: str, changes: Sequence[Change], language: str) -> str:
    """The program after the changes, which may have touched its fixed code. The caller sees to that."""
    if len(changes) == 1 and (child := _exactly(parent, changes[0])):
        return child
    listing = Listing(parent if parent.endswith("\n") or not parent else parent + "\n")
    splices: dict[Splice, int] = {}
    for number, change in enumerate(changes, 1):
        refuse_placeholders("".join(change.new), parent)
        splices.setdefault(_splice(listing, change, number, language, len(changes)), number)
    ordered = sorted(splices, key=lambda splice: splice[:2])
    for first, second in pairwise(ordered):
        if second.start < first.end:
            one, other = sorted([splices[first], splices[second]])
            raise NoEdit(f"Blocks {one} and {other} change the same lines. Give one version of each change.")
    child = _spliced(listing.lines, ordered)
    return child if listing.source == parent or listing.editable[-1].stop == len(listing.lines) else child[:-1]


def _exactly(parent: str, change: Change) -> str | None:
    """The commonest edit, made without splitting the program into lines."""
    old, new = "\n" + "".join(change.old), "\n" + "".join(change.new)
    at = parent.find(old)
    if at < 0 or not old.strip() or parent.find(old, at + 1) >= 0 or parent.startswith(old[1:]):
        return None
    if change.new and indent_of(change.new[0]) != indent_of(change.old[0]):
        return None
    refuse_placeholders(new, parent)
    return parent[:at] + new + parent[at + len(old) :]


def _spliced(lines: list[str], splices: Sequence[Splice]) -> str:
    result, at = [], 0
    for splice in splices:
        result += [*lines[at : splice.start], *splice.lines]
        at = splice.end
    return "".join(result + lines[at:])


def _splice(listing: Listing, change: Change, number: int, language: str, count: int) -> Splice:
    if not "".join(change.old).strip():
        return _addition(listing, change)
    place, key = _place(listing, change, number)
    old, new, found = change.old, change.new, listing.lines[place.start : place.stop]
    if key is not _verbatim:
        old, new = _without_unmatched_ends(old, new, key)
    options = _indentations(old, new, found, key)
    new = options[0]
    if language == "python" and len(options) > 1 and count * len(listing.source) < 10**6:
        trials = {
            _spliced(listing.lines, [Splice(place.start, place.stop, tuple(option))]): option for option in options
        }
        new = next((option for trial, option in trials.items() if not blocks.syntax_fault(trial)), new)
    # Lines of context are no part of the change, so two changes may share them.
    head = _shared(found, new, key)
    tail = _shared(found[head:][::-1], new[head:][::-1], key)
    return Splice(place.start + head, place.stop - tail, tuple(new[head : len(new) - tail]))


def _shared(found: list[str], new: list[str], key: Callable[[str], str]) -> int:
    for at, (one, other) in enumerate(zip(found, new, strict=False)):
        if one.rstrip() != other.rstrip() or (key is _verbatim and one != other):
            return at
    return min(len(found), len(new))


def _addition(listing: Listing, change: Change) -> Splice:
    """Lines with no context go where a hunk's number puts them, or else at the end of the block."""
    if change.line is not None and listing.lines:
        at = min(change.line, len(listing.lines))
        return Splice(at, at, tuple(change.new))
    block = listing.editable[-1]
    lines = listing.lines[block.start : block.stop]
    end = block.stop - next((at for at, line in enumerate(reversed(lines)) if line.strip()), 0)
    return Splice(end, end, tuple(shifted(change.new, margin(change.new), margin(lines))))


def _verbatim(line: str) -> str:
    return line.removesuffix("\n") + "|"  # The bar makes an empty line count.


def _trimmed(line: str) -> str:
    return line.rstrip()


def _unindented(line: str) -> str:
    return "" if marker(line) else line.strip()


def _place(listing: Listing, change: Change, number: int) -> tuple[range, Callable[[str], str]]:
    """The strictest comparison that finds the text in editable code decides."""
    in_fixed_code = None
    for key in (_verbatim, _trimmed, _unindented, essence):
        places = listing.find(change.old, key)
        editable = [place for place in places if listing.is_editable(place)]
        if editable:
            return _settled(listing, editable, change, number), key
        if places and not in_fixed_code:
            in_fixed_code = places[0], key
    if in_fixed_code:
        return in_fixed_code
    raise NotFound(f"The SEARCH text of block {number} is not in the program. Copy whole lines from it exactly.")


def _settled(listing: Listing, places: list[range], change: Change, number: int) -> range:
    if len(places) == 1:
        return places[0]
    for place in places:
        if place.start + 1 == change.line:
            return place
    sections = listing.find([change.section], _unindented)
    if len(sections) == 1:
        start, depth = sections[0].start, len(indent_of(listing.lines[sections[0].start]))
        end = start + 1
        while end < len(listing.lines) and not listing.lines[end][: depth + 1].strip():
            end += 1
        within = [place for place in places if start <= place.start < end]
        if len(within) == 1:
            return within[0]
    raise NoEdit(f"The SEARCH text of block {number} stands more than once in the program. Add the lines around it.")


def _without_unmatched_ends(old: list[str], new: list[str], key: Callable[[str], str]) -> tuple[list[str], list[str]]:
    """Lines that the comparison passed over at either end are still in the program, and must not come twice."""
    for _ in range(2):
        skipped = next(at for at, line in enumerate(old) if key(line))
        repeated = _shared([line.strip() for line in old[:skipped]], [line.strip() for line in new], key)
        old, new = old[skipped:][::-1], new[repeated:][::-1]
    return old, new


def _indentations(old: list[str], new: list[str], found: list[str], key: Callable[[str], str]) -> list[list[str]]:
    """The ways in which the new lines may have been meant to be indented, the likeliest first."""
    pairs = zip(filter(key, old), filter(key, found), strict=False)
    true_indent: dict[str, str] = {}
    for written, actual in pairs:
        if written.strip():
            true_indent.setdefault(indent_of(written), indent_of(actual))
    options = [_translated(new, true_indent), new, shifted(new, margin(new), margin(found))]
    if margin(new) == margin(found) != margin(old):
        options.insert(0, new)
    if margin(new) == margin(old) == margin(found) and options[0] == new:
        return [new]
    return [option for at, option in enumerate(options) if option not in options[:at]]


def _translated(lines: list[str], true_indent: dict[str, str]) -> list[str]:
    """Indent lines as the SEARCH text had to be. A depth that it lacks keeps its distance from the nearest one."""
    known = sorted(true_indent, key=len)
    result = []
    for line in lines:
        indent = indent_of(line)
        nearest = known[max(bisect_left(known, len(indent) + 1, key=len) - 1, 0)]
        actual = true_indent[nearest]
        if len(indent) >= len(nearest):
            actual += indent[len(nearest) :]
        else:
            actual = actual[: max(len(actual) - len(nearest) + len(indent), 0)]
        result.append(actual[:LONGEST_INDENT] + line[len(indent) :] if line.strip() else line)
    return result
