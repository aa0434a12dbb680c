"""What a task format must provide."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from upslope.envs.outcome import Outcome
from upslope.envs.task import Task

INSIDE = Path(__file__).resolve().with_name("inside")  # The code that adapters run in the sandbox.


@runtime_checkable
class Format(Protocol):
    """A way to read a folder as a task. A module or any other object with these two functions is one."""

    def recognises(self, folder: Path) -> bool:
        """Whether the folder is in this format, even if it is incomplete. A suite asks this of all its folders."""

    def load(self, folder: Path, params: Mapping[str, Any], data: list[str]) -> Task:
        """Read a folder that was recognised, or raise a `UserError` that says what is wrong with it.

        `params` and `data` are the user's `--param` values and `--data` files. The task that is returned has its
        default parameters: the loader checks the user's values against those, and puts them in afterwards.
        """


class Adapter(Format, Protocol):
    """A built-in format whose folders have no native evaluate.py, so that it must also score their programs.

    Its tasks name it in `Task.adapter`.
    """

    DRIVER: Path  # A Python file that is loaded in the sandbox, where it runs the program.
    EMPTY_PROGRAM: str  # A program that does nothing. It is used to try out a task that has no seed.

    def evaluate(
        self, source: str, driver: Any, task: Task, seed_metrics: list[str] | None
    ) -> dict[str, Any] | Outcome:
        """Score a program, by calling the functions of `driver`. This runs in the verifier's process.

        Return what a native `evaluate` would, or the `Outcome` of a program that failed. For an evaluator that runs in
        the sandbox, `seed_metrics` names the seed's numeric metrics. It is None during the trial run that finds them.
        """
