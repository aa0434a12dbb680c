"""A task folder: task.toml, seed.py and evaluate.py."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from upslope.envs import blocks, files
from upslope.envs.errors import UserError, suggest

BUILT_IN = Path(__file__).with_name("tasks")
MAX_PROGRAM_CHARS = 200_000

Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
Count = Annotated[int, msgspec.Meta(ge=1, le=1 << 30)]


class Limits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    seconds: Seconds = 60.0  # The candidate's, over all of the verifier's calls.
    verifier_seconds: Seconds = 60.0
    memory_mb: Count = 2048
    processes: Count = 32  # Threads count too.
    files_mb: Count = 64
    answer_mb: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 16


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
    params: dict[str, Any] = {}
    advice: list[Advice] = []


class Task(msgspec.Struct, frozen=True):
    id: str
    spec: Spec
    seed: str
    verifier: str  # The path of evaluate.py.
    folders: list[str]  # Its own, then those that it extends.
    data: list[str] = []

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
    for path in data:
        if not Path(path).exists():
            raise UserError(f"--data {path}: no such file or folder.")
    tasks = [_load(name, params, [str(Path(path).resolve()) for path in data], timeout) for name in names]
    declared = {name for task in tasks for name in task.spec.params}
    for name in params.keys() - declared:
        raise UserError(f"The task has no parameter '{name}'. {suggest(name, declared)}")
    if len({task.id for task in tasks}) < len(tasks):
        raise UserError(f"Two of these tasks have the same name: {', '.join(names)}.")
    return tasks


def _load(name: str, params: Mapping[str, Any], data: list[str], timeout: float | None) -> Task:
    table, folders = _read_spec(locate(name), [])
    spec = files.convert(table, Spec, str(folders[0] / "task.toml"))
    given = {
        key: files.convert(params[key], type(default), f"Parameter {key}") if key in params else default
        for key, default in spec.params.items()
    }
    seed_path, verifier = _find("seed.py", folders), _find("evaluate.py", folders)
    seed = read_program(seed_path)
    try:
        blocks.split(seed)
    except ValueError as error:
        raise UserError(f"{seed_path}: {error}.") from None
    limits = msgspec.structs.replace(spec.limits, seconds=timeout or spec.limits.seconds)
    spec = msgspec.structs.replace(spec, params=given, limits=limits)
    return Task(folders[0].name, spec, seed, str(verifier), [str(folder) for folder in folders], data)


def _read_spec(folder: Path, seen: list[Path]) -> tuple[dict[str, Any], list[Path]]:
    if folder in seen:
        raise UserError(f"{folder / 'task.toml'} extends itself.")
    table = files.read(folder / "task.toml", tomllib.loads)
    if not isinstance(table.get("extends"), str):
        return table, [*seen, folder]
    base, folders = _read_spec(locate(table["extends"], folder), [*seen, folder])
    for key, value in table.items():
        base[key] = base[key] | value if isinstance(value, dict) and isinstance(base.get(key), dict) else value
    return base, folders


def _find(name: str, folders: list[Path]) -> Path:
    for folder in folders:
        if (folder / name).is_file():
            return folder / name
    raise UserError(f"The task folder {folders[0]} has no {name}.")
