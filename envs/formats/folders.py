"""What the formats share whose evaluator runs the candidate itself, and so runs with it inside the sandbox."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from upslope.envs import files
from upslope.envs.errors import UserError, suggest
from upslope.envs.formats import INSIDE
from upslope.envs.outcome import Status
from upslope.envs.task import Grants, Limits, Spec, Task, read_seed

LANGUAGES = {".py": "python", ".rs": "rust", ".cc": "cpp", ".jl": "julia", ".js": "javascript", ".txt": "text"}
# Every such task has these: paths and variables that its evaluator needs, and the runs that make one score.
PARAMS: dict[str, Any] = {"read": [], "env": [], "repeats": 1, "memory_mb": 4096}
MAX_LINKS = 200
FAULTS = {"lacks", "closed", "error"}  # The keys with which the driver reports a failure.
# What an evaluator writes into its working folder. A read-only link left from an earlier use would be in its way.
OUTPUT = re.compile(r"(runs|openevolve_output|logs?|out(put)?s?|results?|inside|candidate)(\.\w+)?|.*\.(log|png|pdf)")


def table(path: Path) -> dict[str, Any]:
    return files.read(path, files.yaml_table)


def matching(folder: Path, patterns: Sequence[str]) -> list[str]:
    """The names of the files that match the first pattern that any does, whatever their letter case."""
    names = sorted(path.name for path in folder.iterdir() if path.is_file())
    return next(filter(None, ([name for name in names if re.fullmatch(p, name, re.IGNORECASE)] for p in patterns)), [])


def choose(folder: Path, role: str, patterns: Sequence[str], params: Mapping[str, Any]) -> str:
    """The file that the user names for a role, or else the one with a customary name. Empty if there is none."""
    if name := str(params.get(role) or ""):
        if not (folder / name).is_file():
            raise UserError(f"{folder} has no {name}. {suggest(name, matching(folder, ['.*']))}")
        return name
    if len(found := matching(folder, patterns)) > 1:
        raise UserError(f"{folder} has {', '.join(found)}. Choose one with --param {role}=NAME.")
    return "".join(found)


def task(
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
    """What the folder holds appears in the working folder, as if the evaluator ran there."""
    suffix, own = Path(program).suffix or ".py", evaluator.parent
    entries = [path for path in sorted(own.iterdir()) if path.exists() and not path.name.startswith((".", "__"))]
    linked = [path for path in entries if not OUTPUT.fullmatch(path.name)]
    spec = Spec(
        statement,
        "max",
        language=LANGUAGES.get(suffix.lower(), suffix.lower()[1:]),
        limits=Limits(seconds, processes=256, files_mb=1024, workers=workers),
        grants=Grants([str(INSIDE)], env=["PATH"], commands=True),
        params=params | PARAMS,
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


def result(report: Any, score: Any, metrics: Mapping[str, Any] = {}, notes: Iterable[str] = ()) -> dict[str, Any]:
    """From the driver's report to what `evaluate` returns."""
    if report.get("lacks"):
        raise UserError(f"The task's evaluator needs the module {report['lacks']}, which is not installed here.")
    if report.get("closed"):
        raise UserError(
            f"The task's evaluator reads {report['closed']}, which is closed to programs. "
            "`--param read=PATH` opens a file to the evaluator, and so to every program."
        )
    if report.get("error"):
        return {
            "status": Status.MEMORY if "MemoryError" in report["error"] else Status.ERROR,
            "feedback": report["error"],
        }
    return {"score": score, "metrics": metrics, "feedback": "\n".join(filter(None, notes))}


def as_score(metrics: Mapping[str, Any], key: str) -> float | str:
    """The number under the key, or else a message that says why there is none."""
    if key not in metrics:
        return f"The evaluator returned no `{key}`. It returned: {', '.join(metrics) or 'nothing'}."
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(score := float(metrics[key])):
            return score
    return f"The evaluator's `{key}` must be one finite number, and is {metrics[key]!r:.200}."
