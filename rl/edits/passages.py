"""A repository's files as passages, such as functions, each with its share of the benchmark's time."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import batched
from typing import NamedTuple

from upslope.buffers.records import Attempt
from upslope.envs import blocks, fileset
from upslope.envs.task import Task
from upslope.rl.edits.reader.lines import indent_of
from upslope.rl.edits.reader.outlines import as_class, outline
from upslope.rl.edits.reader.units import Kind, Unit

PLAIN_LINES = 40  # A file that cannot be parsed is cut into passages of this many lines.
SHORT_CHARS = 200  # An outline has imports and variables up to this length in full.
NEW_SHARE = 0.02  # The profile is the original's, so it has no figure for a function that an edit has added.


class Passage(NamedTuple):
    path: str
    name: str  # A function's, as `Class.method` for a method. Other passages have none.
    text: str
    brief: str  # What an outline shows of it.
    share: float = 0.0


def passages(task: Task, program: Attempt) -> list[Passage]:
    """In the order of the files."""
    profile: Mapping[str, float] = program.metrics.get("profile", {})
    symbols = dict[str, float]()  # A compiler's names, which say nothing of the file.
    for name, share in profile.items():
        if ".py:" not in name and (last := re.findall(r"\w+", re.sub(r"::(h\w{16}|\{.*)$|\.\w+\.\d+$|\(.*", "", name))):
            symbols[last[-1]] = symbols.get(last[-1], 0.0) + share
    found = []
    for path, text in fileset.files_of(task, program.source or "").items():
        old = {each.name for each in _of_file(path, task.files[path])}
        for each in _of_file(path, text):
            own_name = each.name.rpartition(".")[2]
            share = profile.get(f"{path}:{each.name}") or profile.get(f"{path}:{own_name}") or symbols.get(own_name, 0)
            found.append(each._replace(share=share if each.name in old else share or NEW_SHARE))
    return found


@lru_cache(maxsize=4096)
def _of_file(path: str, text: str) -> list[Passage]:
    text, language = text.removeprefix("\ufeff").replace("\r\n", "\n"), fileset.language_of(path)
    if not (found := outline(text, language)):
        return [Passage(path, "", "".join(lines), "") for lines in batched(blocks.lines_of(text), PLAIN_LINES)]
    return [each for unit in found.units for each in _of_unit(path, unit, language, "")]


def _of_unit(path: str, unit: Unit, language: str, owner: str) -> Iterator[Passage]:
    if not owner and (whole := as_class(unit, language)) and (members := outline(whole.body, language)):
        yield Passage(path, "", unit.lead + whole.head, whole.head)
        for member in members.units:
            yield from _of_unit(path, member, language, f"{unit.names[0]}.")
        yield Passage(path, "", whole.foot, whole.foot)
    elif unit.kind is Kind.DEFINITION:
        head = re.split(r"(?<=:)[ \t]*(?:#.*)?\n" if language == "python" else r"\s*\{", unit.text, maxsplit=1)[0]
        rest = "" if head == unit.text else " ...\n" if language == "python" else " { ... }\n"
        yield Passage(path, owner + unit.names[0], unit.lead + unit.text, head + rest)
    else:
        is_short = len(unit.text) <= SHORT_CHARS
        start = (
            ""
            if unit.kind is Kind.STATEMENT
            else f"{indent_of(unit.text)}{unit.text.strip()[:60].splitlines()[0]} ...\n"
        )
        yield Passage(path, "", unit.lead + unit.text, unit.text if is_short else start)
