"""Task folders whose task.toml has a `[repository]` table. They need no seed and no evaluate.py."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from upslope.envs import fileset
from upslope.envs.errors import UserError
from upslope.envs.repository import checkout
from upslope.envs.task import Spec, Task

ADAPTER = "repository"
LIMITS = {"seconds": 900, "memory_mb": 8192, "processes": 1024, "files_mb": 4096}
PAIRS = 3  # Of runs in a timed candidate's first score.


def with_defaults(table: Mapping[str, Any]) -> dict[str, Any]:
    """Builds need more room than a function does, and programs that are timed side by side disturb each other."""
    if not isinstance(table["repository"], dict) or not isinstance(limits := table.get("limits", {}), dict):
        return dict(table)
    is_timed = bool(table["repository"].get("time"))
    timed = {"direction": "max", "repeats": PAIRS} if is_timed else {}
    return timed | dict(table) | {"limits": LIMITS | ({"workers": 1} if is_timed else {}) | limits, "language": "diff"}


def load(folder: Path, spec: Spec) -> Task:
    assert spec.repository
    if spec.repository.time and spec.direction != "max":
        raise UserError(f"{folder / 'task.toml'}: a timed task's score is a speed-up, so its direction is `max`.")
    repository = replace(spec.repository, path=str((folder / Path(spec.repository.path).expanduser()).resolve()))
    names = checkout.files_in(repository, folder)
    files = checkout.editable(repository, names)
    checking = [name for name in checkout.checking_files(repository, names) if name not in files]
    spec = replace(spec, repository=repository, repeats=max(spec.repeats, 2 if repository.time else 1))
    depends = [os.path.relpath(Path(repository.path, name), folder) for name in checking]
    return make_task(folder, spec, files, depends)


def make_task(folder: Path, spec: Spec, files: fileset.Files, depends: list[str], adapter: str = ADAPTER) -> Task:
    spec = replace(spec, grants=replace(spec.grants, commands=True))
    described = {"adapter": adapter, "suffix": ".patch", "depends": depends, "files": files}
    return replace(Task(folder.name, spec, fileset.UNCHANGED, str(folder / "task.toml"), [str(folder)]), **described)
