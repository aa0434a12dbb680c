"""From the names that a user gives to task folders. A folder of problems is a suite, and stands for all of them."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from upslope.envs import formats
from upslope.envs.errors import UserError
from upslope.envs.loading import built_in_ids, load_task

DEPTH, MAX_FOLDERS = 5, 20_000
PARTS = re.compile(r"(.+)@(train|held-out)")


def is_task(folder: Path) -> bool:
    return (folder / "task.toml").is_file() or bool(formats.format_of(folder))


def members(name: str) -> list[str] | None:
    """A suite's folders, or None for a name that is no suite. `@held-out` is every third one, and `@train` the rest."""
    part = None if Path(name).expanduser().exists() else PARTS.fullmatch(name)
    folder = Path(part[1] if part else name).expanduser().resolve()
    if name in built_in_ids() or not folder.is_dir() or is_task(folder):
        return None
    found = sorted(map(str, _search(folder, DEPTH, iter(range(MAX_FOLDERS)))), key=_in_natural_order)
    chosen = [each for n, each in enumerate(found) if not part or (n % 3 == 1) == (part[2] == "held-out")]
    return chosen or None


def expand(names: Sequence[str], params: Mapping[str, Any] = {}, data: Sequence[str] = ()) -> list[str]:
    """Problems of a suite that cannot run here are left out, each with its reason."""
    expanded: list[str] = []
    for name in names:
        before = len(expanded)
        for member in (found := members(name)) or []:
            try:
                load_task(member, params, data)
                expanded.append(member)
            except UserError as reason:
                print(f"Left out: {reason}", file=sys.stderr)
        if found and len(expanded) == before:
            raise UserError(f"None of the {len(found)} problems in {name} can run here.")
        expanded += [] if found else [name]
    return expanded


def _search(folder: Path, depth: int, allowance: Iterator[int]) -> Iterator[Path]:
    for child in folder.iterdir() if depth else []:
        if child.is_dir() and os.access(child, os.R_OK | os.X_OK) and not child.name.startswith((".", "_")):
            if next(allowance, None) is None:
                raise UserError(f"A suite may hold {MAX_FOLDERS:,} folders. Name a folder that is nearer its problems.")
            yield from [child] if is_task(child) else _search(child, depth - 1, allowance)


def _in_natural_order(path: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", path)]
