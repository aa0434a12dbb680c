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
from msgspec.structs import replace

from upslope.envs import adapters, blocks, files
from upslope.envs.errors import UserError, suggest

BUILT_IN = Path(__file__).with_name("tasks")
MAX_PROGRAM_CHARS = 200_000
NOT_DATA = re.compile(r"(^|/)(\.|~\$|__MACOSX|readme|licen[cs]e|thumbs\.db|desktop\.ini)|\.md$", re.IGNORECASE)

UNPROTECTED = (
    "The evaluator of {} loads the program into its own process. The sandbox protects this machine, but not the score: "
    "a program could forge it. Read the best program before you rely on it."
)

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
    stack_mb: Count | None = None  # Of the commands that it runs, if not the system's usual size.


class Grants(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How this task's sandbox differs from the usual one."""

    read: list[str] = []  # Each also appears in the program's working folder, under its own name.
    env: list[str] = []
    gpu: bool = False
    deny_imports: list[str] = []
    preload: list[str] = []  # Modules imported once for all programs, to save time.
    commands: bool = False  # Run the system's programs, such as a compiler, and those that it builds.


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
    exports: list[
        Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*$")]
    ] = []  # Files of the folder that go with an exported program.
    resume: str | None = None  # In place of the seed's block: code that hands the solution `START` back as it is.
    prefers_moves: bool = False  # A small model does better here by moving the solution than by editing formulas.
    limits: Limits = Limits()
    repeats: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 1  # Above 1 for a noisy task: scores are means.
    failure_score: float | None = None  # What a failed attempt counts as in Score@k and Avg@k, if not as the seed.
    language: str = "python"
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
    # For a folder in another tool's format:
    adapter: str | None = None
    suffix: str = ".py"
    depends: list[str] = []  # The files that its scores depend on, by their path from the verifier's folder.
    surroundings: list[str] = []  # Where its evaluator may look for files. survey.py finds those that it needs.
    needs: list[str] = []  # Files and folders that its format lets every program read.
    hidden: list[str] = []  # Paths that stay closed even if the evaluator asks for them.
    settings: dict[str, Any] = {}  # What its own config asks of a run.
    notes: list[str] = []

    @property
    def noisy(self) -> bool:
        return self.spec.repeats > 1

    @property
    def is_python(self) -> bool:
        return self.spec.language == "python"

    @property
    def is_protected(self) -> bool:
        """Whether the score is worked out where the candidate cannot reach."""
        return self.adapter in (None, "algorithmic")

    @property
    def remarks(self) -> list[str]:
        return [*self.notes, *([] if self.is_protected else [UNPROTECTED.format(self.id)])]

    @property
    def name(self) -> str:
        """What loads this task again, from any working folder."""
        return self.id if self.is_built_in else self.folders[0]

    @property
    def is_built_in(self) -> bool:
        """Also for a task that was stored by an installation in another place."""
        return Path(self.folders[0]).parts[-4:-1] == BUILT_IN.parts[-3:]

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
    if (folder / "task.toml").is_file() or adapters.format_of(folder):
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


def read_program(path: Path) -> str:
    source: str = files.read(path)
    if len(source) > MAX_PROGRAM_CHARS:
        raise UserError(f"{path} is longer than {MAX_PROGRAM_CHARS:,} characters.")
    return source if source.endswith("\n") else source + "\n"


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
    task = _native(folder, data) if (folder / "task.toml").is_file() else adapters.load(folder, params, data)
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


def read_seed(path: Path) -> str:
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
