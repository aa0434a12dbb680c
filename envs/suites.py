"""Suites. Where a task is expected, a folder that holds task folders stands for all of them."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from upslope.envs import formats
from upslope.envs.errors import UserError
from upslope.envs.formats.protocol import Format
from upslope.envs.loading import load_task
from upslope.envs.task import built_in_ids

MAX_DEPTH, MAX_FOLDERS = 5, 20_000
WITH_SPLIT = re.compile(r"(.+)@(train|held-out)")


def members(name: str, format: str | None = None) -> list[str] | None:
    """A suite's task folders, or None if the name is not a suite's.

    `NAME@held-out` takes every third folder, from the second on, and `NAME@train` takes the rest.
    """
    chosen = formats.named(format) if format else None
    split = None
    if not Path(name).expanduser().exists() and (parts := WITH_SPLIT.fullmatch(name)):
        path, split = parts.groups()
    else:
        path = name
    folder = Path(path).expanduser().resolve()
    if name in built_in_ids() or not folder.is_dir() or formats.format_of(folder, chosen):
        return None
    found = sorted(map(str, _task_folders(folder, chosen)), key=_in_natural_order)
    if split == "held-out":
        found = found[1::3]
    elif split == "train":
        del found[1::3]
    return found or None


def expand(
    names: Sequence[str], params: Mapping[str, Any] = {}, data: Sequence[str] = (), format: str | None = None
) -> list[str]:
    """Replace each suite among the names by its members. One that cannot be loaded is left out, with a message."""
    expanded: list[str] = []
    for name in names:
        if not (found := members(name, format)):
            expanded.append(name)
            continue
        usable = []
        for member in found:
            try:
                load_task(member, params, data, format=format)
                usable.append(member)
            except UserError as reason:
                print(f"Left out: {reason}", file=sys.stderr)
        if not usable:
            raise UserError(f"None of the {len(found)} problems in {name} can run here.")
        expanded += usable
    return expanded


def _task_folders(suite: Path, chosen: Format | None) -> list[Path]:
    """Search below a folder. The limits matter when, say, a home folder has been named by mistake."""
    found, seen = [], 0
    waiting = [(suite, 1)]
    while waiting:
        folder, depth = waiting.pop()
        for child in filter(_is_searchable, folder.iterdir()):
            seen += 1
            if seen > MAX_FOLDERS:
                raise UserError(f"A suite may hold {MAX_FOLDERS:,} folders. Name a folder that is nearer its problems.")
            if formats.format_of(child, chosen):
                found.append(child)
            elif depth < MAX_DEPTH:
                waiting.append((child, depth + 1))
    return found


def _is_searchable(path: Path) -> bool:
    return path.is_dir() and os.access(path, os.R_OK | os.X_OK) and not path.name.startswith((".", "_"))


def _in_natural_order(path: str) -> list[str]:
    """A sort key that puts 2 before 10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", path)]
