"""Frontier-CS's research problems, through their own `evaluator.py`, without Docker."""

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
from upslope.envs.formats import folders
from upslope.envs.task import Task

DRIVER = "evaluators.py"
SECONDS = 1800.0
# What an evaluator reads that no checkout holds: where it looks, and the files.
DOWNLOADS = {
    "llm_router": ("resources/datasets", ["routerbench_0shot_test.csv"]),
    "vdb_pareto": (
        "data/sift1M",
        ["sift_base.fvecs", "sift_query.fvecs", "sift_learn.fvecs", "sift_groundtruth.ivecs"],
    ),
}
# What a problem gives its programs, and what evaluators read only once a program has worked.
SHIPPED = ("resources", "common", "data", "readme", "config.yaml", "score_config.json", "baseline_cache.json")
# The options that evaluators have, where the program or the result goes, or that have no default.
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
    config = folders.table(folder / "config.yaml")
    runtime = config.get("runtime") or {}
    docker, root = (
        runtime.get("docker") or {},
        next((path for path in folder.parents if path.name == "problems"), folder.parent),
    )
    problem = folder.relative_to(root)
    if docker.get("gpu") or (runtime.get("resources") or {}).get("accelerators") or config.get("tag") == "hpc":
        raise UserError(f"The Frontier-CS problem {problem} needs a GPU and its own Docker image.")
    if docker.get("dind") or config.get("tag") == "security":
        raise UserError(f"The Frontier-CS problem {problem} needs Docker.")
    family = root / problem.parts[0]
    staged = _staged(family, folder, _downloads(family, folder, data), config.get("datasets") or [])
    program = folders.choose(folder, "program", [r"solution\.py"], params)
    return folders.task(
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
        workers=1 if family.name == "vdb_pareto" else None,  # Its score is a time.
        failure_score=0.0,
        data=data,
    )


def evaluate(source: str, driver: Any, task: Task) -> dict[str, Any]:
    text, arguments = files.read(Path(task.verifier)), dict[str, str]()
    for option, value in OPTIONS.items():
        if f'"{option}"' in text and value not in arguments.values():
            arguments[option] = value
    arguments |= {} if "{program}" in arguments.values() else {"--solution": "{program}"}
    words = [word for pair in arguments.items() for word in pair]
    script = driver.mirror(task.verifier, len(Path(task.spec.params["problem"]).parts) - 1)
    report = driver.run_script(script, source, "solution.py", words, ["results.json"])
    printed = _printed(report.get("output", ""))
    results = report.get("results.json") or printed
    results = printed | results if isinstance(results, dict) else printed
    if results.get("error") and not report.keys() & {"lacks", "closed"}:
        return {"status": "invalid", "feedback": str(results["error"])}
    metrics = {name: value for name, value in results.items() if len(json.dumps(value)) < 1000}
    numbers = ", ".join(f"{name} {value:.6g}" for name, value in metrics.items() if isinstance(value, int | float))
    return folders.result(report, results.get("score"), metrics, [numbers])


def _printed(output: str) -> dict[str, Any]:
    """The last line that holds a result: `score`, `score unbounded_score`, or a JSON object."""
    for line in reversed(output.splitlines()):
        with suppress(ValueError):
            if line.startswith("{") and isinstance(whole := json.loads(line), dict):
                score = whole.get("combined_score", whole.get("score"))
                return whole | ({"score": min(max(score, 0), 100)} if isinstance(score, int | float) else {})
            if re.match(r"-?\d", line):
                return dict(zip(("score", "score_unbounded"), map(float, line.split()), strict=False))
    return {}


def _downloads(family: Path, folder: Path, data: list[str]) -> dict[str, str]:
    """The user's files, by where they belong in the problem's folder."""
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
    """A copy in the user's cache folder, with the data in place, so that the checkout stays as it is."""
    sources = sorted(path for path in family.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    state = [str(folder) if downloads else "", downloads, *((str(path), path.stat().st_mtime_ns) for path in sources)]
    staged = (
        files.cache_folder() / "frontier-cs" / hashlib.sha256(json.dumps(state).encode()).hexdigest()[:16] / family.name
    )

    def place(source: str | Path, target: str | Path) -> None:
        """Scripts are copied, since they find their neighbours from their own real path."""
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        Path(target).unlink(missing_ok=True)
        shutil.copy(source, target) if str(source).endswith(".py") else Path(target).symlink_to(source)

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
                        with tarfile.open(archive) as packed:
                            packed.extractall(target, [each for each in packed if "._" not in each.name], filter="data")
    return staged
