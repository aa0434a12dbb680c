"""What the formats share whose evaluator runs the candidate itself, and so runs with it inside the sandbox."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from upslope.envs import files
from upslope.envs.adapters import INSIDE
from upslope.envs.errors import UserError, suggest
from upslope.envs.outcome import Status
from upslope.envs.task import Grants, Limits, Spec, Task, read_seed

LANGUAGES = {".py": "python", ".rs": "rust", ".cc": "cpp", ".jl": "julia", ".js": "javascript", ".txt": "text"}
# Every such task has these: paths and variables that its evaluator needs, and the runs that make one score.
PARAMS: dict[str, Any] = {"read": [], "env": [], "repeats": 1, "memory_mb": 4096}
MAX_LINKS = 200
MAX_SEARCHED, MAX_CONFIG_BYTES = 5000, 1 << 20
KEY = re.compile(r"""api_?key['"]?\s*(:\s*['"]?|=\s*['"])(?!null|none)[\w-]{8}""", re.IGNORECASE)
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
    read: Sequence[Path | str] = (),
    workers: int | None = None,
    failure_score: float | None = None,
    **more: Any,
) -> Task:
    """The folder is readable, and what it holds appears in the working folder, as if the evaluator ran there."""
    suffix, own = Path(program).suffix or ".py", evaluator.parent
    secrets = _secrets(folder, kept=[evaluator, folder / program])
    entries = [path for path in sorted(own.iterdir()) if path.exists() and not path.name.startswith((".", "__"))]
    readable = [own, INSIDE, *read]
    linked = [path for path in entries if path not in secrets and not OUTPUT.fullmatch(path.name)]
    readable += linked[:MAX_LINKS]
    spec = Spec(
        statement,
        "max",
        language=LANGUAGES.get(suffix.lower(), suffix.lower()[1:]),
        limits=Limits(seconds, processes=256, files_mb=1024, workers=workers),
        grants=Grants(list(map(str, readable)), env=["PATH"], commands=True),
        params=params | PARAMS,
        failure_score=failure_score,
    )
    name = f"{folder.parent.name}-{folder.name}" if folder.name.isdecimal() else folder.name
    depends = [path.name for path in entries if path.suffix == ".py" and _imports(evaluator, path)]
    return Task(
        id or name,
        spec,
        read_seed(folder / program) if program else "",
        str(evaluator),
        [str(folder)],
        adapter=adapter,
        suffix=suffix,
        depends=sorted({evaluator.name, *depends}),
        hidden=list(map(str, secrets)),
        **more,
    )


def result(report: Any, score: Any, metrics: Mapping[str, Any] = {}, notes: Iterable[str] = ()) -> dict[str, Any]:
    """From the driver's report to what `evaluate` returns."""
    if report.get("lacks"):
        raise UserError(f"The task's evaluator needs the module {report['lacks']}, which is not installed here.")
    if report.get("error"):
        return {
            "status": Status.MEMORY if "MemoryError" in report["error"] else Status.ERROR,
            "feedback": report["error"],
        }
    return {"score": score, "metrics": metrics, "feedback": "\n".join(filter(None, notes))}


def _secrets(folder: Path, kept: Sequence[Path]) -> list[Path]:
    """Hidden files, and configs and scripts that spell out an API key."""
    found = []
    for place, folders, names in islice(os.walk(folder), MAX_SEARCHED):
        found += [Path(place, name) for name in (*folders, *names) if name.startswith(".")]
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (
            Path(place, name) for name in names if name.endswith((".yaml", ".yml", ".json", ".toml", ".py", ".sh"))
        ):
            with suppress(OSError):
                if (
                    path not in kept
                    and path.stat().st_size < MAX_CONFIG_BYTES
                    and KEY.search(path.read_text(errors="replace"))
                ):
                    found.append(path)
    return found


def _imports(evaluator: Path, module: Path) -> bool:
    return bool(re.search(rf"^\s*(from|import)\s+{re.escape(module.stem)}\b", files.read(evaluator), re.MULTILINE))
