"""Reading users' traces: one key a line, a table, or libCacheSim's oracleGeneral, each also compressed."""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from xopen import xopen

RECORD = np.dtype([("time", "<u4"), ("key", "<u8"), ("size", "<u4"), ("next", "<i8")])
MAX_REQUESTS = 200_000_000
SAMPLE_LINES = 500
KEY_NAME = re.compile(
    r"(cache|obj|object|item|page|block|content)?(key|id)s?|lbn|lba|url|uri|obj|object|item|page|block|addr(ess)?"
)
SIZE_NAME = re.compile(r"(obj|object|value)?(size|bytes|length)(bytes)?")
OTHER_NAME = re.compile(r"time(stamp)?|ts|date|op(eration)?")
NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?")
TIME = re.compile(r"\d{4}-\d\d-\d\d|\d+[.,]\d+$|1\d{9}(\d{3})*$")
Requests = tuple[np.ndarray, np.ndarray | None]  # Keys, and sizes if they are wanted.


class Fault(Exception):
    """What is wrong with a file, and on which line, if on one."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(f", line {line}: {cause}" if line else f": {cause}")


class Layout(NamedTuple):
    skip: int  # Rows above the data.
    width: int
    key: int
    size: int | None


def read(path: Path, params: dict[str, Any]) -> Requests:
    try:
        keys, sizes = (_binary if re.search(r"oraclegeneral|\.bin\b", path.name.lower()) else _text)(path, params)
        if not len(keys):
            raise Fault("it holds no request")
        return keys, sizes
    except Fault as fault:
        raise ValueError(f"{path}{fault}.") from None
    except Exception as error:  # Each kind of compression has errors of its own.
        raise ValueError(f"{path}: it cannot be read ({error}).") from None


def _binary(path: Path, params: dict[str, Any]) -> Requests:
    with xopen(path, "rb", threads=0) as file:
        content = b"".join(islice(iter(lambda: file.read(RECORD.itemsize * 10**6), b""), MAX_REQUESTS // 10**6 + 1))
    count, rest = divmod(len(content), RECORD.itemsize)
    if count > MAX_REQUESTS or rest:
        raise Fault(
            f"it holds more than {MAX_REQUESTS:,} requests"
            if count > MAX_REQUESTS
            else f"record {count + 1:,} is cut short"
        )
    records = np.frombuffer(content, RECORD)  # The next-access field is the future, and goes no further than here.
    return records["key"].copy(), np.maximum(records["size"], 1) if params["sizes"] else None


def _text(path: Path, params: dict[str, Any]) -> Requests:
    with xopen(path, "rt", encoding="utf-8-sig", errors="surrogateescape", threads=0) as file:
        head = list(islice(file, SAMPLE_LINES))
        if any("\0" in line for line in head):
            raise Fault(
                "it is not UTF-8 text. Save it as that, or give a binary trace a name with `oracleGeneral` in it"
            )
        separator = None if params["key_column"].lower() == "line" else _separator(head)
        layout = _layout([row for _, row in _rows(head, separator)], params)
        numbers: dict[str, int] = {}
        keys, sizes = array("i"), array("q")
        for line, row in islice(_rows(chain(head, file), separator), layout.skip, None):
            key = row[layout.key].strip() if len(row) > layout.key else ""
            if not key or len(row) != layout.width:
                _check_ragged(row, key, layout, line)
            keys.append(numbers.setdefault(key, len(numbers)))
            if layout.size is not None:
                sizes.append(_size(row[layout.size], line))
            if line > MAX_REQUESTS:
                raise Fault(f"it holds more than {MAX_REQUESTS:,} requests")
    return np.frombuffer(keys, np.int32), np.frombuffer(sizes, np.int64) if params["sizes"] else None


def _separator(lines: list[str]) -> str | None:
    """The separator that cuts nearly every line into the same number of fields."""
    for separator in "\t;,| ":
        widths = [len(row) for _, row in _rows(lines, separator)]
        usual, count = Counter(reversed(widths)).most_common(1)[0] if widths else (0, 0)
        if usual > 1 and count >= max(0.9 * len(widths) - 3, len(widths) / 2):
            return separator
    return None


def _rows(lines: Iterable[str], separator: str | None) -> Iterator[tuple[int, list[str]]]:
    """Rows that hold something, with their line numbers."""
    if separator is None:
        yield from ((n, [key]) for n, line in enumerate(lines, 1) if (key := line.strip().strip('"')))
    elif separator == " ":
        yield from ((n, row) for n, line in enumerate(lines, 1) if (row := line.split()))
    else:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            yield from ((reader.line_num, row) for row in reader if row and (row[0].strip() or "".join(row).strip()))
        except csv.Error as error:
            raise Fault(str(error), reader.line_num) from None


def _layout(rows: list[list[str]], params: dict[str, Any]) -> Layout:
    if not rows:
        raise Fault("it holds no request")
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    skip = _first_data_row(rows, width, {_plain(params["key_column"]), _plain(params["size_column"])})
    if skip == len(rows):
        raise Fault("it holds no request")
    columns = [[row[n].strip() for row in rows[skip:] if len(row) == width] for n in range(width)]
    used = [n for n in range(width) if any(columns[n])]
    # Empty columns at the end may be written in the header alone, or in the rows alone.
    above = rows[skip - 1] if skip and len(rows[skip - 1]) > max(used, default=0) else []
    header = [_plain(cell) for cell in (above + [""] * width)[:width]] if above else []
    if width == 1 or params["key_column"]:
        key = 0 if params["key_column"].lower() in ("", "line") else _column(params["key_column"], header, width)
    else:
        named = [n for n in used if header and header[n] == "key"] or [
            n for n in used if header and KEY_NAME.fullmatch(header[n])
        ]
        # An `id` column may hold row numbers, but keys in a scan look the same. So the user must choose.
        if len(named) == 1 and header[named[0]] == "id" and len(set(columns[named[0]])) == len(columns[named[0]]):
            named = [n for n in used if _may_be_key(columns[n], header[n : n + 1])]
        plausible = named or (
            used if len(used) == 1 else [n for n in used if _may_be_key(columns[n], header[n : n + 1])]
        )
        key = _only(plausible, "key", header, width)
    if not params["sizes"]:
        return Layout(skip, width, key, None)
    if params["size_column"]:
        return Layout(skip, width, key, _column(params["size_column"], header, width))
    sized = [n for n in used if n != key and (SIZE_NAME.fullmatch(header[n]) if header else len(used) == 2)]
    return Layout(skip, width, key, _only(sized, "size", header, width))


def _first_data_row(rows: list[list[str]], width: int, names: set[str]) -> int:
    """Skip any titles and the header, which has a known column name, or words where later rows have numbers."""
    body = [row for row in rows[min(5, len(rows) // 2) :] if len(row) == width]
    numeric = [n for n in range(width) if body and all(NUMBER.fullmatch(row[n].strip()) for row in body)]
    filled = min((sum(bool(cell.strip()) for cell in row) for row in body), default=0)
    patterns, first = (KEY_NAME, SIZE_NAME, OTHER_NAME), 0
    for number, row in enumerate(rows[:5]):
        cells = [_plain(cell) for cell in row if cell.strip() and not NUMBER.fullmatch(cell.strip())]
        if len(row) == width and any(
            cell in names - {""} or any(p.fullmatch(cell) for p in patterns) for cell in cells
        ):
            return number + 1
        title = len(row) != width or sum(bool(cell.strip()) for cell in row) < filled or row[0].startswith("# ")
        if (
            cells
            and first == number
            and (title or (numeric and not any(NUMBER.fullmatch(row[n].strip()) for n in numeric)))
        ):
            first = number + 1
    return first


def _may_be_key(column: list[str], name: list[str]) -> bool:
    described = any(pattern.fullmatch(word) for word in name for pattern in (SIZE_NAME, OTHER_NAME))
    times = all(map(TIME.match, column)) and column == sorted(
        column, key=lambda cell: (len(re.split("[.,]", cell)[0]), cell)
    )
    return len(set(column)) > 1 and not described and not times


def _only(candidates: list[int], what: str, header: list[str], width: int) -> int:
    if len(candidates) != 1:
        choices = ", ".join(header) if header else f"a number from 1 to {width}"
        whole = ", or `line` for the whole line" if what == "key" else ""
        raise Fault(
            f"it is not clear which column holds the {what}. Name it with `--param {what}_column=...`: {choices}{whole}"
        )
    return candidates[0]


def _column(choice: str, header: list[str], width: int) -> int:
    if _plain(choice) in header:
        return header.index(_plain(choice))
    if choice.isdecimal() and 1 <= int(choice) <= width:
        return int(choice) - 1
    raise Fault(
        f"it has no column '{choice}'. It has {', '.join(header) if header else f'columns 1 to {width}, without names'}"
    )


def _check_ragged(row: list[str], key: str, layout: Layout, line: int) -> None:
    if not key:
        raise Fault("the key is missing", line)
    if any(cell.strip() for cell in row[layout.width :]) or len(row) <= max(layout.key, layout.size or 0):
        raise Fault(f"it has {len(row)} fields, and the others have {layout.width}", line)


def _size(cell: str, line: int) -> int:
    if not (whole := re.fullmatch(r"\s*(\d{1,12})([.,]0{1,2})?\s*", cell)):
        raise Fault(f"the size '{cell[:40]}' is not a whole number of bytes", line)
    return max(int(whole[1]), 1)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
