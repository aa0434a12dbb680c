"""Frontier-CS's research problems. Each is scored by its own `evaluator.py`, in our sandbox instead of Docker."""

import hashlib
import json
import re
import shutil
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from upslope.envs import files
from upslope.envs.errors import UserError
from upslope.envs.formats import folders, sandboxed
from upslope.envs.outcome import Outcome, Status
from upslope.envs.task import Task

DRIVER = sandboxed.DRIVER
EMPTY_PROGRAM = "pass\n"
SECONDS = 1800.0
# Data that a checkout lacks, for each family of problems: the folder where the evaluator looks, and the files' names.
DOWNLOADS = {
    "llm_router": ("resources/datasets", ["routerbench_0shot_test.csv"]),
    "vdb_pareto": (
        "data/sift1M",
        ["sift_base.fvecs", "sift_query.fvecs", "sift_learn.fvecs", "sift_groundtruth.ivecs"],
    ),
}
# These are always readable. Programs are meant to use some, and evaluators read others only after a program has
# worked, so a trial run with an empty program would not find them.
SHIPPED = ("resources", "common", "data", "readme", "config.yaml", "score_config.json", "baseline_cache.json")
# Evaluators differ in their command-line options. We pass those of these that the script mentions: the ones for the
# program's path and the result's, and the ones that have no default.
OPTIONS = {
    "--solution-path": "{program}",
    "--solution": "{program}",
    "--output-path": "{out}/results.json",
    "--out": "{out}/results.json",
    "--data-dir": "{folder}/resources/data",
    "--reference-path": "{folder}/resources/reference_metrics.json",
}


def recognises(folder: Path) -> bool:
    return all((folder / name).is_file() for name in ("evaluator.py", "config.yaml", "readme"))


def load(folder: Path, params: Mapping[str, Any], data: list[str]) -> Task:
    config = folders.read_yaml(folder / "config.yaml")
    runtime = config.get("runtime") or {}
    docker = runtime.get("docker") or {}
    root = next((path for path in folder.parents if path.name == "problems"), folder.parent)
    problem = folder.relative_to(root)
    if docker.get("gpu") or (runtime.get("resources") or {}).get("accelerators") or config.get("tag") == "hpc":
        raise UserError(f"The Frontier-CS problem {problem} needs a GPU and its own Docker image.")
    if docker.get("dind") or config.get("tag") == "security":
        raise UserError(f"The Frontier-CS problem {problem} needs Docker.")
    family = root / problem.parts[0]  # A problem may be one of several variants that share this folder.
    staged = _staged(family, folder, _downloads(family, folder, data), config.get("datasets") or [])
    program = folders.choose(folder, "program", [r"solution\.py"], params)
    return sandboxed.make_task(
        folder,
        "research",
        staged / folder.relative_to(family) / "evaluator.py",
        program,
        files.read(folder / "readme"),
        runtime.get("timeout_seconds") or SECONDS,
        {"problem": str(problem), "program": program},
        id="-".join(["frontier", *problem.parts]),
        around=[staged, family, folder],
        needs=[*data, *(path for root in (staged, family) for name in SHIPPED for path in root.rglob(name))],
        workers=1 if family.name == "vdb_pareto" else None,  # Its score is a time, so nothing may run beside it.
        failure_score=0.0,
        data=data,
    )


def evaluate(source: str, driver: Any, task: Task, seed_metrics: list[str] | None) -> dict[str, Any] | Outcome:
    text, arguments = files.read(Path(task.verifier)), dict[str, str]()
    for option, value in OPTIONS.items():
        if f'"{option}"' in text and value not in arguments.values():
            arguments[option] = value
    if "{program}" not in arguments.values():
        arguments["--solution"] = "{program}"
    words = [word for pair in arguments.items() for word in pair]
    script = driver.mirror(task.verifier, len(Path(task.spec.params["problem"]).parts) - 1)
    report = driver.run_script(script, source, "solution.py", words, ["results.json"])
    results = _printed(report.get("output", ""))
    if isinstance(written := report.get("results.json"), dict):
        results |= written
    if results.get("error") and not report.keys() & {"lacks", "closed"}:
        return Outcome(Status.INVALID, feedback=str(results["error"]))
    metrics = {name: value for name, value in results.items() if len(json.dumps(value)) < 1000}
    numbers = ", ".join(f"{name} {value:.6g}" for name, value in metrics.items() if isinstance(value, int | float))
    return sandboxed.result(report, results.get("score"), metrics, [numbers])


def _printed(output: str) -> dict[str, Any]:
    """Read the last printed line that holds a result: a score, a score and an unbounded score, or a JSON object."""
    for line in reversed(output.splitlines()):
        with suppress(ValueError):
            if line.startswith("{") and isinstance(whole := json.loads(line), dict):
                score = whole.get("combined_score", whole.get("score"))
                return whole | ({"score": min(max(score, 0), 100)} if isinstance(score, int | float) else {})
            if re.match(r"-?\d", line):
                return dict(zip(("score", "score_unbounded"), map(float, line.split()), strict=False))
    return {}


def _downloads(family: Path, folder: Path, data: list[str]) -> dict[str, str]:
    """Map the place where each `--data` file belongs in the problem's folder to that file."""
    place, names = DOWNLOADS.get(family.name, ("resources/datasets", []))
    given = {f"{place}/{Path(file).name}": file for file in data}
    if len(names) == len(data) == 1:
        return {f"{place}/{names[0]}": data[0]}
    if missing := [name for name in names if f"{place}/{name}" not in given and not (folder / place / name).is_file()]:
        raise UserError(
            f"{family.name} needs {', '.join(missing)}. Give --data, where its download_datasets.sh put them."
        )
    return given


def _staged(family: Path, folder: Path, downloads: Mapping[str, str], datasets: list[Any]) -> Path:
    """Copy a family of problems to the user's cache folder and put its data in place, leaving the checkout as it is."""
    sources = sorted(path for path in family.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    state = [str(folder) if downloads else "", downloads, *((str(path), path.stat().st_mtime_ns) for path in sources)]
    staged = (
        files.cache_folder() / "frontier-cs" / hashlib.sha256(json.dumps(state).encode()).hexdigest()[:16] / family.name
    )

    def place(source: str | Path, target: str | Path) -> None:
        """Scripts are copied, because they find other files from their own real path. All else is linked."""
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        Path(target).unlink(missing_ok=True)
        if str(source).endswith(".py"):
            shutil.copy(source, target)
        else:
            Path(target).symlink_to(source)

    with files.made_once(staged) as partial:
        if partial:
            for source in sources:
                place(source, partial / source.relative_to(family))
            for name, file in downloads.items():
                place(file, partial / folder.relative_to(family) / name)
            for dataset in datasets:
                if isinstance(dataset, dict) and (archive := folder / dataset.get("path", "")).is_file():
                    target = (partial / folder.relative_to(family) / dataset["target"]).resolve()
                    if target.is_relative_to(partial.resolve()):
                        _extract(archive, target)
    return staged


def _extract(archive: Path, target: Path) -> None:
    with tarfile.open(archive) as packed:
        members = [each for each in packed if "._" not in each.name]  # macOS adds such files to archives.
        packed.extractall(target, members, filter="data")
