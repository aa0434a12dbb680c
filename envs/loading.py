"""Turns a task's name or folder into a `Task`, with the user's parameters, data and time limit applied.

Where a function takes `format`, that is a built-in format's name, `module:name` or `file.py:name`. Without it, a
folder's format is recognised from its files.
"""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from upslope.envs import files, formats, plugins
from upslope.envs.errors import UserError, suggest
from upslope.envs.formats import native, sandboxed
from upslope.envs.formats.native import find_file as find_file
from upslope.envs.formats.protocol import Format
from upslope.envs.task import BUILT_IN, Known, Range, Spec, Task, built_in_ids

# Files in a `--data` folder that are not data: hidden ones, those that operating systems leave, and documentation.
NOT_DATA = re.compile(r"(^|/)(\.|~\$|__MACOSX|readme|licen[cs]e|thumbs\.db|desktop\.ini)|\.md$", re.IGNORECASE)


def locate(name: str, start: Path = Path(), format: str | None = None) -> Path:
    """The folder of a built-in id or a path. An id wins, so write `./NAME` for a folder of the same name."""
    folder, _ = _find(name, start, format)
    return folder


def with_whole_path(name: str, start: Path) -> str:
    """Make a task's name independent of the working folder. `start` is the folder of the file that names it."""
    if name in built_in_ids() or not (start / name).exists():
        return name
    return str((start / name).resolve())


def load_tasks(
    names: Sequence[str],
    params: Mapping[str, Any] = {},
    data: Sequence[str] = (),
    timeout: float | None = None,
    format: str | None = None,
) -> list[Task]:
    """Load several tasks. Each parameter goes to the tasks that declare it, and at least one must."""
    tasks = [load_task(name, params, data, timeout, format) for name in names]
    declared = {name for task in tasks for name in task.spec.params}
    if unknown := sorted(params.keys() - declared):
        raise UserError(f"The task has no parameter '{unknown[0]}'. {suggest(unknown[0], declared)}")
    if len({task.id for task in tasks}) < len(tasks):
        raise UserError(f"Two of these tasks have the same name: {', '.join(names)}.")
    return tasks


def load_task(
    name: str,
    params: Mapping[str, Any] = {},
    data: Sequence[str] = (),
    timeout: float | None = None,
    format: str | None = None,
) -> Task:
    """Load one task. Parameters that it does not declare are ignored."""
    folder, reader = _find(name, Path(), format)
    data_files = list(dict.fromkeys(file for path in data for file in _data_files(path)))
    task = reader.load(folder, params, data_files)
    if data_files and not task.data:
        raise UserError(f"The task {task.id} takes no --data: it brings its own.")

    defaults = task.spec.params
    values = defaults | {key: _parameter(task.spec, key, params[key]) for key in defaults if key in params}
    spec = replace(task.spec, params=values)
    if task.has_sandboxed_evaluator:
        spec = sandboxed.apply_common_params(spec)
    if data_files or spec.params != defaults:
        spec = replace(spec, known=Known())  # The reference scores hold for the default problem only.
    if timeout:
        spec = replace(spec, limits=replace(spec.limits, seconds=timeout))
    if format and reader is not native:
        task = replace(task, format=plugins.with_whole_path(format))
    return replace(task, spec=spec, exact_timeout=bool(timeout))


def _find(name: str, start: Path, format: str | None) -> tuple[Path, Format]:
    """A task's folder, and the format that reads it."""
    chosen = formats.named(format) if format else None
    if name in built_in_ids():
        return BUILT_IN / name, native
    folder = (start / Path(name).expanduser()).resolve()
    if reader := formats.format_of(folder, chosen):
        return folder, reader
    if not folder.exists():
        raise UserError(f"There is no built-in task or folder called '{name}'. {suggest(name, built_in_ids())}")
    if format:
        raise UserError(f"{name} is not a task folder: the format {format} does not recognise it.")
    raise UserError(
        f"{name} is not a task folder: one holds task.toml, seed.py and evaluate.py, "
        "or is in the format of Frontier-CS, Harbor, OpenEvolve or ShinkaEvolve."
    )


def _parameter(spec: Spec, name: str, given: Any) -> Any:
    """Convert the user's value, which may be text from a flag, to the type of the default, and check it."""
    kind, allowed = type(spec.params[name]), spec.allowed.get(name)
    if isinstance(given, str) and kind in (list, dict):
        with suppress(ValueError):
            given = json.loads(given)
    if isinstance(given, str) and kind is list and name in ("read", "env"):
        given = given.split(",")
    value = files.convert(str(given) if kind is str else given, kind, f"Parameter {name}")
    if isinstance(allowed, list) and isinstance(value, str) and value not in allowed and value.lower() in allowed:
        value = value.lower()
    if isinstance(allowed, Range) and not allowed.min <= value <= allowed.max:
        raise UserError(f"Parameter {name} must be between {allowed.min:g} and {allowed.max:g}, not {value}.")
    if isinstance(allowed, list) and value not in allowed:
        raise UserError(f"Parameter {name} cannot be '{value}'. {suggest(str(value), map(str, allowed))}")
    return value


def _data_files(name: str) -> list[str]:
    """The file that `--data` names, or all data files in the folder that it names."""
    path = Path(name).expanduser().resolve()
    if path.is_file():
        return [str(path)]
    if not path.exists():
        raise UserError(f"--data {name}: no such file or folder.")
    inside = [
        file for file in sorted(path.rglob("*")) if file.is_file() and not NOT_DATA.search(str(file.relative_to(path)))
    ]
    if not inside:
        raise UserError(f"--data {name}: there is no data file in it.")
    return list(map(str, inside))
