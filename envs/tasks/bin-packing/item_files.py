"""Reading instances in the formats of the OR-Library and BPPLIB, and from JSON. Sizes become exact integers."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

from xopen import xopen

MAX_ITEMS, MAX_BYTES = 1_000_000, 256 << 20
NUMBER = re.compile(r"[-+]?(\d{1,30}[.,]?\d{0,30}|\.\d{1,30})([eE][-+]?\d\d?)?")
Word = tuple[str, str]  # A word's place in the file, and its text.


@dataclass
class Instance:
    name: str
    capacity: int
    items: list[int]
    baselines: dict[str, int] = field(default_factory=dict)  # The bins that each baseline uses, once known.


class Fault(Exception):
    """A mistake in a file. Its arguments are the place and what is wrong there."""


def read(path: Path) -> list[Instance]:
    try:
        with xopen(path, "rt", encoding="utf-8-sig", threads=0) as file:
            text = file.read(MAX_BYTES + 1)
    except Exception as error:  # Each kind of compression has errors of its own.
        raise ValueError(f"{path}: it cannot be read as UTF-8 text ({error}).") from None
    try:
        if len(text) > MAX_BYTES:
            raise Fault("all of it", f"it is larger than {MAX_BYTES >> 20} MB")
        is_json = ".json" in path.name.lower() or text.lstrip().startswith(("{", "["))
        return list((_from_json if is_json else _from_text)(path.name, text))
    except Fault as fault:
        raise ValueError(f"{path}, {fault.args[0]}: {fault.args[1]}.") from None


def _from_text(file: str, text: str) -> Iterator[Instance]:
    """BPPLIB: count, capacity, sizes. OR-Library: instances; then for each a name, capacity, count, best, sizes."""
    lines = [(f"line {n}", row) for n, line in enumerate(text.split("\n"), 1) if (row := re.findall(r'[^\s;"]+', line))]
    while lines and not all(map(NUMBER.fullmatch, lines[0][1])):  # Titles.
        del lines[0]
    if len(lines) < 2:
        raise Fault("line 1", "it is neither an OR-Library file nor a BPPLIB one, which both start with a count")
    words = iter([(where, word) for where, row in lines for word in row])

    def take(count: int, what: str) -> list[Word]:
        if len(taken := [word for _, word in zip(range(count), words, strict=False)]) < count:
            raise Fault(lines[-1][0], f"the file ends after {len(taken):,} of {count:,} {what}")
        return taken

    count = _count(next(words))
    if not NUMBER.fullmatch(lines[1][1][0]):  # An instance's name, where BPPLIB has the capacity.
        for _ in range(count):
            name, capacity, items, _best = take(4, "fields that start an instance")
            yield _instance(name[1], capacity, take(_count(items), f"sizes of {name[1]}"))
    else:
        yield _instance(file, take(1, "capacities")[0], take(count, "sizes"))
    for where, _ in words:
        raise Fault(where, "the file goes on past the count that it gives")


def _from_json(file: str, text: str) -> Iterator[Instance]:
    """One instance, a list of them, or an object of them by name. An instance has `capacity` and `items`."""
    try:
        value = json.loads(text, parse_float=str, object_pairs_hook=_any_case)
    except json.JSONDecodeError as error:
        raise Fault(f"line {error.lineno}", error.msg) from None
    if isinstance(value, list):
        value = {f"{file}[{n}]": each for n, each in enumerate(value)}
    for name, each in ({file: value} if "items" in value or not value else value).items():
        if not (isinstance(each, dict) and "capacity" in each and isinstance(items := each.get("items"), list)):
            raise Fault(name, "an instance is an object with `capacity` and a list of `items`")
        if _count((name, str(len(items)))) != each.get("num_items", len(items)):
            raise Fault(name, f"`num_items` is {each['num_items']}, and there are {len(items):,} items")
        yield _instance(
            name, (name, str(each["capacity"])), [(f"{name}, item {n}", str(v)) for n, v in enumerate(items, 1)]
        )


def _any_case(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key.lower() if key.lower() in ("capacity", "items", "num_items") else key: value for key, value in pairs}


def _instance(name: str, capacity: Word, items: list[Word]) -> Instance:
    """Decimal sizes are scaled to integers, all by one factor: in floats an exact fit can look like an overflow."""
    values = {
        text: _positive(where, text)
        for text, where in {text: where for where, text in reversed([capacity, *items])}.items()
    }
    for where, text in items:
        if values[text] > values[capacity[1]]:
            raise Fault(where, f"the size {text} is larger than the capacity, {capacity[1]}")
    scale = math.lcm(*(value.denominator for value in values.values()))
    whole = {text: int(value * scale) for text, value in values.items()}
    return Instance(name, whole[capacity[1]], [whole[text] for _, text in items])


def _positive(where: str, text: str) -> Fraction:
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise Fault(where, f"the comma in {text} could mark decimals or thousands. Write it with a point, or without")
    if not NUMBER.fullmatch(text) or (value := Fraction(text.replace(",", "."))) <= 0:
        raise Fault(where, f"'{text[:40]}' is not a positive number")
    return value


def _count(word: Word) -> int:
    if (value := _positive(*word)).denominator != 1 or value > MAX_ITEMS:
        raise Fault(word[0], f"a count must be a whole number from 1 to {MAX_ITEMS:,}, not {word[1]}")
    return int(value)
