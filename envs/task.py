"""A task: the problem's statement, a first program to improve, and the verifier that scores programs.

Runs store `Task` and all that it holds as JSON, and decode it strictly. So a field must keep its name, and a new field
needs a default.
"""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from upslope.envs import blocks, files
from upslope.envs.errors import UserError

BUILT_IN = Path(__file__).with_name("tasks")
MAX_PROGRAM_CHARS = 200_000
PATCH = "change.patch"

# The adapters that work the score out where the program cannot reach. The others run the evaluator in the sandbox,
# together with the program. The list is here, and not in the formats, because stored tasks hold only the name.
PROTECTED_ADAPTERS = ("algorithmic",)
UNPROTECTED = (
    "The evaluator of {} loads the program into its own process. The sandbox protects this machine, but not the score: "
    "a program could forge it. Read the best program before you rely on it."
)

MEASURED = (
    "The score of {} is a number that its own command prints, so it is only as safe as that command: edited code that "
    "runs within it could print any number. Read the best change before you rely on it."
)

Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
Count = Annotated[int, msgspec.Meta(ge=1, le=1 << 30)]
FileName = Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*$")]


class Limits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What one evaluation of one program may use."""

    seconds: Seconds = 60.0  # The program's time, summed over all of the verifier's calls to it.
    verifier_seconds: Seconds = 60.0  # The verifier's own time, not counting the program's.
    memory_mb: Count = 2048
    processes: Count = 32  # Threads count too.
    files_mb: Count = 64
    answer_mb: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 16
    workers: Count | None = None  # The most programs to score at a time, for a task that times them or needs a GPU.
    stack_mb: Count | None = None  # The stack size of commands that the program runs, if not the system's default.


class Grants(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How this task's sandbox differs from the usual one."""

    read: list[str] = []  # Paths that a program may read. Each also appears in its working folder, under its own name.
    env: list[str] = []  # The environment variables that a program can see.
    gpu: bool = False
    deny_imports: list[str] = []
    preload: list[str] = []  # Modules that are imported once for all programs, to save time.
    commands: bool = False  # Whether a program may run the system's commands, such as a compiler, and what it builds.


class Range(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    min: float = -1e308
    max: float = 1e308


class Known(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Reference scores for the default parameters. `upslope check` compares the seed's with a fresh score."""

    seed: float | None = None
    best: float | None = None
    source: str = ""


class Advice(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A hint that a prompt may include. Hints are drawn at random, in proportion to their weights."""

    text: str
    weight: Annotated[float, msgspec.Meta(gt=0, le=1e6)] = 1.0


class Repository(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Code of several files, which is scored by its own shell commands."""

    path: str
    edit: Annotated[list[str], msgspec.Meta(min_length=1)]  # Patterns for the files that may change.
    setup: str = ""  # It runs once, before the original is built.
    build: str = ""
    test: str = ""
    time: str = ""  # The score is how many times as fast as the original this runs.
    measure: str = ""  # Or else the score is a number that this prints.
    any_output: bool = False  # Whether the timed command may print something else than it does for the original.
    include: list[str] = []  # Patterns for files that the commands need although Git ignores them.

    def __post_init__(self) -> None:
        if bool(self.time) == bool(self.measure):
            raise ValueError("a repository needs either `time` or `measure`")

    @property
    def command(self) -> str:
        return self.time or self.measure

    @property
    def checks_output(self) -> bool:
        return bool(self.time) and not self.any_output


class Spec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The content of task.toml."""

    statement: Annotated[str, msgspec.Meta(min_length=1)]
    direction: Literal["max", "min"]
    title: str = ""
    version: int = 1
    extends: str | None = None  # A built-in id or a relative path. That task supplies whatever this folder lacks.
    main: str | None = None  # An expression whose value an exported program prints when it is run alone.
    exports: list[FileName] = []  # Files of the folder that are copied along with an exported program.
    resume: str | None = None  # Code that can replace the seed's block, and returns the solution `START` unchanged.
    prefers_moves: bool = False  # Whether a small model does better by changing the solution than by editing formulas.
    formulas: tuple[str, ...] = ()  # The functions that a small model's edits keep to, if not all editable code.
    limits: Limits = Limits()
    repeats: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 1  # For a noisy task, a score is the mean of this many runs.
    failure_score: float | None = None  # A failed attempt's score in Score@k and Avg@k. By default it is the seed's.
    language: str = "python"
    grants: Grants = Grants()
    params: dict[str, Any] = {}
    allowed: dict[str, list[Any] | Range] = {}  # The values that each parameter may take.
    known: Known = Known()
    advice: list[Advice] = []
    baselines: list[str] = []  # Which of the scores under the metric `baselines` are shown beside the best.
    objectives: dict[str, Literal["max", "min"]] = {}  # Metrics, or `score`, whose Pareto front the search keeps.
    repository: Repository | None = None


class Task(msgspec.Struct, frozen=True):
    """A loaded task, with the user's parameters and data applied."""

    id: str
    spec: Spec
    seed: str  # The text of the first program. It is empty if the search starts from the statement alone.
    verifier: str  # The path of evaluate.py, or of another tool's evaluator.
    folders: list[str]  # The task's own folder, and then those that it takes files from.
    data: list[str] = []  # The data files. A folder of them has been replaced by its files.
    more_seeds: list[str] = []
    exact_timeout: bool = False  # Whether the user set the time limit, in which case it does not grow with the data.

    # The next fields are for a folder in another tool's format.
    adapter: str | None = None  # The built-in format that scores its programs, as it has no native evaluate.py.
    suffix: str = ".py"  # The file name extension of its programs.
    depends: list[str] = []  # The files that its scores depend on, by their path from the verifier's folder.
    surroundings: list[str] = []  # Where its evaluator may look for files. verify/allowlist.py finds those it needs.
    needs: list[str] = []  # Files and folders that its format lets every program read.
    hidden: list[str] = []  # Paths that stay unreadable even if the evaluator asks for them.
    settings: dict[str, Any] = {}  # The run settings that its own config file asks for.
    notes: list[str] = []  # Messages for the user about how it was read.

    format: str | None = None  # The format that the user named to read it with, which is needed to load it again.
    files: dict[str, str] = {}  # A repository's editable files as they were. Its programs are patches against these.

    @property
    def statement(self) -> str:
        """The problem as the model is told it, with the parameters filled in."""
        return self.fill(self.spec.statement)

    @property
    def direction(self) -> Literal["max", "min"]:
        return self.spec.direction

    @property
    def noisy(self) -> bool:
        return self.spec.repeats > 1

    @property
    def is_python(self) -> bool:
        return self.spec.language == "python"

    @property
    def is_timed(self) -> bool:
        """Whether a score is a speed-up over the seed, and so a ratio."""
        return bool(self.spec.repository and self.spec.repository.time)

    @property
    def is_own_repository(self) -> bool:
        return self.adapter == "repository"

    @property
    def program_name(self) -> str:
        """The name of a program's file."""
        return PATCH if self.files else f"program{self.suffix}"

    @property
    def has_sandboxed_evaluator(self) -> bool:
        """Whether another tool's evaluator runs in the sandbox, and loads the program into its own process."""
        return self.adapter is not None and self.adapter not in PROTECTED_ADAPTERS and not self.files

    @property
    def forgery_warning(self) -> str:
        return (MEASURED if self.files else UNPROTECTED).format(self.id)

    @property
    def is_protected(self) -> bool:
        """Whether the score is worked out where the program cannot reach, so that it cannot be forged."""
        return self.is_timed if self.files else not self.has_sandboxed_evaluator

    @property
    def has_user_format(self) -> bool:
        """Whether loading it again would run a user's plug-in. The stored task can be used without that."""
        return self.format is not None and ":" in self.format

    @property
    def remarks(self) -> list[str]:
        """What the user should be told about this task before a run."""
        return [*self.notes, *([] if self.is_protected else [self.forgery_warning])]

    @property
    def name(self) -> str:
        """The name that loads this task again from any working folder, together with `format`."""
        return self.id if self.is_built_in else self.folders[0]

    @property
    def is_built_in(self) -> bool:
        """This also holds for a task that was stored by an installation in another place."""
        return Path(self.folders[0]).parts[-4:-1] == BUILT_IN.parts[-3:]

    def fitness(self, score: float) -> float:
        """The score, negated if need be so that higher is always better."""
        return score if self.direction == "max" else -score

    def fill(self, text: str) -> str:
        """Replace each `{{name}}` by the value of that parameter."""
        return re.sub(r"\{\{(\w+)\}\}", lambda name: str(self.spec.params.get(name[1], name[0])), text)


def built_in_ids() -> list[str]:
    return sorted(path.parent.name for path in BUILT_IN.glob("*/task.toml"))


def read_program(path: Path) -> str:
    return _checked_program(files.read(path), str(path))


def read_seed(path: Path) -> str:
    return checked_seed(files.read(path), str(path))


def checked_seed(source: str, where: str) -> str:
    """Check a seed's length and EVOLVE-BLOCK markers, and end it with a newline. `where` names it in an error."""
    seed = _checked_program(source, where)
    try:
        blocks.split(seed)
    except ValueError as error:
        raise UserError(f"{where}: {error}.") from None
    return seed


def _checked_program(source: str, where: str) -> str:
    if len(source) > MAX_PROGRAM_CHARS:
        raise UserError(f"{where} is longer than {MAX_PROGRAM_CHARS:,} characters.")
    return source if source.endswith("\n") else source + "\n"
