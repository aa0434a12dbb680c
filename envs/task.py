"""A task folder: task.toml, seed.py and evaluate.py."""

import json
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from upslope.envs import blocks, files
from upslope.envs.errors import UserError, suggest

BUILT_IN = Path(__file__).with_name("tasks")
MAX_PROGRAM_CHARS = 200_000
NOT_DATA = re.compile(r"(^|/)(\.|~\$|__MACOSX|readme|licen[cs]e|thumbs\.db|desktop\.ini)|\.md$", re.IGNORECASE)

Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
Count = Annotated[int, msgspec.Meta(ge=1, le=1 << 30)]


class Limits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    seconds: Seconds = 60.0  # The candidate's, over all of the verifier's calls.
    verifier_seconds: Seconds = 60.0
    memory_mb: Count = 2048
    processes: Count = 32  # Threads count too.
    files_mb: Count = 64
    answer_mb: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 16
    workers: Count | None = None  # Programs scored at a time, at most: for a task that times them, or needs a GPU.


class Grants(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How this task's sandbox differs from the usual one."""

    read: list[str] = []  # Each also appears in the program's working folder, under its own name.
    env: list[str] = []
    gpu: bool = False
    deny_imports: list[str] = []
    preload: list[str] = []  # Modules imported once for all programs, to save time.


class Range(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    min: float = -1e308
    max: float = 1e308


class Known(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Reference values for the default parameters. `upslope check` compares the seed's with a fresh score."""

    seed: float | None = None
    best: float | None = None
    source: str = ""


class Advice(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    text: str
    weight: Annotated[float, msgspec.Meta(gt=0, le=1e6)] = 1.0


class Spec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The content of task.toml."""

    statement: Annotated[str, msgspec.Meta(min_length=1)]
    direction: Literal["max", "min"]
    title: str = ""
    version: int = 1
    extends: str | None = None  # A built-in id or a relative path; it supplies whatever this folder lacks.
    main: str | None = None  # An expression that an exported program prints when run alone.
    limits: Limits = Limits()
    repeats: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 1  # Above 1 for a noisy task: scores are means.
    grants: Grants = Grants()
    params: dict[str, Any] = {}
    allowed: dict[str, list[Any] | Range] = {}  # The values that a parameter may take.
    known: Known = Known()
    advice: list[Advice] = []


class Task(msgspec.Struct, frozen=True):
    id: str
    spec: Spec
    seed: str
    verifier: str  # The path of evaluate.py.
    folders: list[str]  # Its own, then those that it extends.
    data: list[str] = []  # Files, with folders already opened up.
    more_seeds: list[str] = []
    exact_timeout: bool = False  # The user set the time limit, so it does not grow with the data.

    @property
    def noisy(self) -> bool:
        return self.spec.repeats > 1

    @property
    def name(self) -> str:
        """What loads this task again, from any working folder."""
        return self.id if Path(self.folders[0]).parent == BUILT_IN else self.folders[0]

    def fitness(self, score: float) -> float:
        """The score, turned so that higher is always better."""
        return score if self.spec.direction == "max" else -score

    def fill(self, text: str) -> str:
        """Put the parameters' values in place of each `{{name}}`."""
        return re.sub(r"\{\{(\w+)\}\}", lambda name: str(self.spec.params.get(name[1], name[0])), text)


def built_in_ids() -> list[str]:
    return sorted(path.parent.name for path in BUILT_IN.glob("*/task.toml"))


def locate(name: str, start: Path = Path()) -> Path:
    """The folder of a built-in id or a path. An id wins, so `./NAME` reaches a folder of the same name."""
    if name in built_in_ids():
        return BUILT_IN / name
    folder = (start / Path(name).expanduser()).resolve()
    if (folder / "task.toml").is_file():
        return folder
    if folder.exists():
        raise UserError(f"{name} is not a task folder: one holds task.toml, seed.py and evaluate.py.")
    raise UserError(f"There is no built-in task or folder called '{name}'. {suggest(name, built_in_ids())}")


def read_program(path: Path) -> str:
    source: str = files.read(path)
    if len(source) > MAX_PROGRAM_CHARS:
        raise UserError(f"{path} is longer than {MAX_PROGRAM_CHARS:,} characters.")
    return source if source.endswith("\n") else source + "\n"


def load_tasks(
    names: Sequence[str], params: Mapping[str, Any] = {}, data: Sequence[str] = (), timeout: float | None = None
) -> list[Task]:
    """Load tasks, giving each parameter to those that declare it."""
    data_files = list(dict.fromkeys(file for path in data for file in _data_files(path)))
    tasks = [_load(name, params, data_files, timeout) for name in names]
    declared = {name for task in tasks for name in task.spec.params}
    for name in params.keys() - declared:
        raise UserError(f"The task has no parameter '{name}'. {suggest(name, declared)}")
    if len({task.id for task in tasks}) < len(tasks):
        raise UserError(f"Two of these tasks have the same name: {', '.join(names)}.")
    return tasks


def _load(name: str, params: Mapping[str, Any], data: list[str], timeout: float | None) -> Task:
    table, folders = _read_spec(locate(name), [])
    spec = files.convert(table, Spec, str(folders[0] / "task.toml"))
    readable = [str(_find(os.path.expanduser(path), folders).resolve()) for path in spec.grants.read]
    spec = msgspec.structs.replace(
        spec,
        params={key: _parameter(spec, key, params[key]) if key in params else spec.params[key] for key in spec.params},
        known=Known() if data or spec.params.keys() & params.keys() else spec.known,
        limits=msgspec.structs.replace(spec.limits, seconds=timeout or spec.limits.seconds),
        grants=msgspec.structs.replace(spec.grants, read=readable),
    )
    first, verifier = _find("seed.py", folders), str(_find("evaluate.py", folders))
    seed, *more_seeds = map(_read_seed, [first, *sorted(first.parent.glob("seed_*.py"))])
    return Task(folders[0].name, spec, seed, verifier, list(map(str, folders)), data, more_seeds, bool(timeout))


def _parameter(spec: Spec, name: str, given: Any) -> Any:
    kind, allowed = type(spec.params[name]), spec.allowed.get(name)
    if isinstance(given, str) and kind in (list, dict):
        with suppress(ValueError):
            given = json.loads(given)
    value = files.convert(str(given) if kind is str else given, kind, f"Parameter {name}")
    if isinstance(allowed, Range) and not allowed.min <= value <= allowed.max:
        raise UserError(f"Parameter {name} must be between {allowed.min:g} and {allowed.max:g}, not {value}.")
    if isinstance(allowed, list) and value not in allowed:
        raise UserError(f"Parameter {name} cannot be '{value}'. {suggest(str(value), map(str, allowed))}")
    return value


def _read_seed(path: Path) -> str:
    seed = read_program(path)
    try:
        blocks.split(seed)
    except ValueError as error:
        raise UserError(f"{path}: {error}.") from None
    return seed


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
    base.pop("known", None)
    for key, value in table.items():
        base[key] = base[key] | value if isinstance(value, dict) and isinstance(base.get(key), dict) else value
    return base, folders


def _find(name: str, folders: list[Path]) -> Path:
    for folder in folders:
        if (folder / name).exists():
            return folder / name
    raise UserError(f"The task folder {folders[0]} has no {name}.")
