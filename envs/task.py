"""A task folder: task.toml, seed.py and evaluate.py."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from upslope.envs import blocks, files
from upslope.envs.errors import UserError

BUILT_IN = Path(__file__).with_name("tasks")
MAX_PROGRAM_CHARS = 200_000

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


def read_program(path: Path) -> str:
    source: str = files.read(path)
    if len(source) > MAX_PROGRAM_CHARS:
        raise UserError(f"{path} is longer than {MAX_PROGRAM_CHARS:,} characters.")
    return source if source.endswith("\n") else source + "\n"


def read_seed(path: Path) -> str:
    seed = read_program(path)
    try:
        blocks.split(seed)
    except ValueError as error:
        raise UserError(f"{path}: {error}.") from None
    return seed
