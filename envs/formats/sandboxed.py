"""Shared by the formats whose evaluator loads the program itself, and so must run with it inside the sandbox."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from upslope.envs import files, fileset
from upslope.envs.errors import UserError
from upslope.envs.formats.protocol import INSIDE
from upslope.envs.outcome import Outcome, Status
from upslope.envs.task import Grants, Limits, Spec, Task, read_seed

DRIVER = INSIDE / "evaluators.py"
DEFAULT_STATEMENT = "Improve the program, so that its evaluator gives it a higher score."
SCORE = "combined_score"  # The metric that is the score, for both OpenEvolve and ShinkaEvolve.
# These tasks have no task.toml to edit, so each gets parameters for what a user may need to change: the paths and
# environment variables that the evaluator can read, the number of runs in one score, and the memory limit.
COMMON_PARAMS: dict[str, Any] = {"read": [], "env": [], "repeats": 1, "memory_mb": 4096}
MAX_LINKS = 200
FAILURE_KEYS = {"lacks", "closed", "error"}  # The driver reports a failure under one of these keys.
# Names that an evaluator or our driver may write to in the working folder. A read-only link there would be in the way.
OUTPUT = re.compile(r"(runs|openevolve_output|logs?|out(put)?s?|results?|inside|candidate)(\.\w+)?|.*\.(log|png|pdf)")


def make_task(
    folder: Path,
    adapter: str,
    evaluator: Path,
    program: str,
    statement: str,
    seconds: float,
    params: dict[str, Any],
    *,
    id: str = "",
    around: Sequence[Path] = (),
    needs: Sequence[Path | str] = (),
    hidden: Sequence[Path] = (),
    workers: int | None = None,
    failure_score: float | None = None,
    **more: Any,
) -> Task:
    """Describe such a folder as a task. `program` is the name of the seed's file, or empty if there is none.

    The files beside the evaluator are linked into the sandbox's working folder, as if it ran in its own. `around` names
    more folders in which it may look for files. `needs`, `hidden` and any further keywords are fields of `Task`.
    """
    suffix, own = Path(program).suffix or ".py", evaluator.parent
    entries = [path for path in sorted(own.iterdir()) if path.exists() and not path.name.startswith((".", "__"))]
    linked = [path for path in entries if not OUTPUT.fullmatch(path.name)]
    spec = Spec(
        statement,
        "max",
        language=fileset.language_of(f"program{suffix}"),
        limits=Limits(seconds, processes=256, files_mb=1024, workers=workers),
        grants=Grants([str(INSIDE)], env=["PATH"], commands=True),
        params=params | COMMON_PARAMS,
        failure_score=failure_score,
    )
    name = f"{folder.parent.name}-{folder.name}" if folder.name.isdecimal() else folder.name
    return Task(
        id or name,
        spec,
        read_seed(folder / program) if program else "",
        str(evaluator),
        [str(folder)],
        adapter=adapter,
        suffix=suffix,
        surroundings=list(map(str, [own, *around, *linked[:MAX_LINKS]])),
        needs=list(map(str, needs)),
        hidden=list(map(str, hidden)),
        **more,
    )


def apply_common_params(spec: Spec) -> Spec:
    """Put the values of the `COMMON_PARAMS` into effect."""
    params = spec.params
    readable = [str(Path(path).expanduser().resolve()) for path in params["read"]]
    for path in readable:
        if not os.path.exists(path):
            raise UserError(f"Parameter read: {path} does not exist.")
    limits = msgspec.to_builtins(spec.limits) | {"memory_mb": params["memory_mb"]}
    return replace(
        spec,
        params=params | {"read": readable},
        grants=replace(spec.grants, read=spec.grants.read + readable, env=spec.grants.env + params["env"]),
        limits=files.convert(limits, Limits, "Parameters"),
        repeats=min(max(params["repeats"], 1), 1000),
    )


def raise_if_task_is_at_fault(report: Mapping[str, Any]) -> None:
    """Stop if the driver's report says that the evaluator lacks a module or a file. That is not the program's fault."""
    if report.get("lacks"):
        raise UserError(f"The task's evaluator needs the module {report['lacks']}, which is not installed here.")
    if report.get("closed"):
        raise UserError(
            f"The task's evaluator reads {report['closed']}, which is closed to programs. "
            "`--param read=PATH` opens a file to the evaluator, and so to every program."
        )


def result(
    report: Mapping[str, Any], score: Any, metrics: Mapping[str, Any] = {}, notes: Iterable[str] = ()
) -> dict[str, Any] | Outcome:
    """What an adapter's `evaluate` returns: the failure in the driver's report if there is one, or else the score."""
    raise_if_task_is_at_fault(report)
    if error := report.get("error"):
        return Outcome(Status.MEMORY if "MemoryError" in error else Status.ERROR, feedback=error)
    return {"score": score, "metrics": metrics, "feedback": "\n".join(filter(None, notes))}


def as_score(metrics: Mapping[str, Any], key: str) -> float | str:
    """The metric as a finite number, or else a message that says why it is not one."""
    if key not in metrics:
        return f"The evaluator returned no `{key}`. It returned: {', '.join(metrics) or 'nothing'}."
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(score := float(metrics[key])):
            return score
    return f"The evaluator's `{key}` must be one finite number, and is {metrics[key]!r:.200}."
