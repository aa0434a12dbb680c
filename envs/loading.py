"""From a task's name or folder to a `Task`."""

import json
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from upslope.envs import files, formats
from upslope.envs.errors import UserError, suggest
from upslope.envs.task import BUILT_IN, Known, Limits, Range, Spec, Task, read_seed

NOT_DATA = re.compile(r"(^|/)(\.|~\$|__MACOSX|readme|licen[cs]e|thumbs\.db|desktop\.ini)|\.md$", re.IGNORECASE)


def built_in_ids() -> list[str]:
    return sorted(path.parent.name for path in BUILT_IN.glob("*/task.toml"))


def locate(name: str, start: Path = Path()) -> Path:
    """The folder of a built-in id or a path. An id wins, so `./NAME` reaches a folder of the same name."""
    if name in built_in_ids():
        return BUILT_IN / name
    folder = (start / Path(name).expanduser()).resolve()
    if (folder / "task.toml").is_file() or formats.format_of(folder):
        return folder
    if folder.exists():
        raise UserError(
            f"{name} is not a task folder: one holds task.toml, seed.py and evaluate.py, "
            "or is in the format of Frontier-CS, OpenEvolve or ShinkaEvolve."
        )
    raise UserError(f"There is no built-in task or folder called '{name}'. {suggest(name, built_in_ids())}")


def with_whole_path(name: str, start: Path) -> str:
    """A task that a file names, as it can be found from any working folder."""
    return name if name in built_in_ids() or not (start / name).exists() else str((start / name).resolve())


def load_tasks(
    names: Sequence[str], params: Mapping[str, Any] = {}, data: Sequence[str] = (), timeout: float | None = None
) -> list[Task]:
    """Load tasks, giving each parameter to those that declare it."""
    tasks = [load_task(name, params, data, timeout) for name in names]
    declared = {name for task in tasks for name in task.spec.params}
    for name in params.keys() - declared:
        raise UserError(f"The task has no parameter '{name}'. {suggest(name, declared)}")
    if len({task.id for task in tasks}) < len(tasks):
        raise UserError(f"Two of these tasks have the same name: {', '.join(names)}.")
    return tasks


def load_task(
    name: str, params: Mapping[str, Any] = {}, data: Sequence[str] = (), timeout: float | None = None
) -> Task:
    folder, data = locate(name), list(dict.fromkeys(file for path in data for file in _data_files(path)))
    task = _native(folder, data) if (folder / "task.toml").is_file() else formats.load(folder, params, data)
    spec, limits, grants = task.spec, task.spec.limits, task.spec.grants
    if data and not task.data:
        raise UserError(f"The task {task.id} takes no --data: its evaluator brings its own.")
    values = {key: _parameter(spec, key, params[key]) if key in params else spec.params[key] for key in spec.params}
    if not task.is_protected:  # With no task.toml to edit, these are parameters.
        readable = [str(Path(path).expanduser().resolve()) for path in values["read"]]
        for path in (path for path in readable if not os.path.exists(path)):
            raise UserError(f"Parameter read: {path} does not exist.")
        grants = replace(grants, read=grants.read + readable, env=grants.env + values["env"])
        limits = files.convert(msgspec.to_builtins(limits) | {"memory_mb": values["memory_mb"]}, Limits, "Parameters")
        spec, values = replace(spec, repeats=min(max(values["repeats"], 1), 1000)), values | {"read": readable}
    known = Known() if data or values != spec.params else spec.known
    spec = replace(
        spec, params=values, known=known, limits=replace(limits, seconds=timeout or limits.seconds), grants=grants
    )
    return replace(task, spec=spec, exact_timeout=bool(timeout))


def _native(folder: Path, data: list[str]) -> Task:
    table, folders = _read_spec(folder, [])
    spec = files.convert(table, Spec, str(folders[0] / "task.toml"))
    if spec.language != "python":
        raise UserError(f"{folder / 'task.toml'}: a native task's programs are in Python.")
    readable = [str(find_file(os.path.expanduser(path), folders).resolve()) for path in spec.grants.read]
    first, verifier = find_file("seed.py", folders), str(find_file("evaluate.py", folders))
    seed, *more_seeds = map(read_seed, [first, *sorted(first.parent.glob("seed_*.py"))])
    spec = replace(spec, grants=replace(spec.grants, read=readable))
    return Task(folders[0].name, spec, seed, verifier, list(map(str, folders)), data, more_seeds)


def _parameter(spec: Spec, name: str, given: Any) -> Any:
    kind, allowed = type(spec.params[name]), spec.allowed.get(name)
    if isinstance(given, str) and kind in (list, dict):
        with suppress(ValueError):
            given = json.loads(given)
        given = given.split(",") if isinstance(given, str) and kind is list and name in ("read", "env") else given
    value = files.convert(str(given) if kind is str else given, kind, f"Parameter {name}")
    if isinstance(allowed, list) and isinstance(value, str) and value not in allowed and value.lower() in allowed:
        value = value.lower()
    if isinstance(allowed, Range) and not allowed.min <= value <= allowed.max:
        raise UserError(f"Parameter {name} must be between {allowed.min:g} and {allowed.max:g}, not {value}.")
    if isinstance(allowed, list) and value not in allowed:
        raise UserError(f"Parameter {name} cannot be '{value}'. {suggest(str(value), map(str, allowed))}")
    return value


def _data_files(name: str) -> list[str]:
    path = Path(name).expanduser().resolve()
    if path.is_file():
        return [str(path)]
    inside = [
        file for file in sorted(path.rglob("*")) if file.is_file() and not NOT_DATA.search(str(file.relative_to(path)))
    ]
    if not inside:
        raise UserError(
            f"--data {name}: {'there is no data file in it' if path.exists() else 'no such file or folder'}."
        )
    return list(map(str, inside))


def _read_spec(folder: Path, seen: list[Path]) -> tuple[dict[str, Any], list[Path]]:
    if folder in seen:
        raise UserError(f"{folder / 'task.toml'} extends itself.")
    table = files.read(folder / "task.toml", tomllib.loads)
    if not isinstance(table.get("extends"), str):
        return table, [*seen, folder]
    base, folders = _read_spec(locate(table["extends"], folder), [*seen, folder])
    for key in ("known", "resume") if (folder / "seed.py").exists() else ("known",):  # `resume` is part of a seed.
        base.pop(key, None)
    for key, value in table.items():
        base[key] = base[key] | value if isinstance(value, dict) and isinstance(base.get(key), dict) else value
    return base, folders


def find_file(name: str, folders: list[Path]) -> Path:
    for folder in folders:
        if (folder / name).exists():
            return folder / name
    raise UserError(f"The task folder {folders[0]} has no {name}.")
