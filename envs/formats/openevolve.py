"""OpenEvolve's folders: a seed, an evaluator and perhaps a config. docs/other-formats.md maps its settings to ours."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec

from upslope.envs import files
from upslope.envs.errors import UserError
from upslope.envs.formats import folders
from upslope.envs.formats.survey import Survey
from upslope.envs.task import Task

DRIVER = "evaluators.py"
SEEDS = [r"init(ial)?_program\.py", r"init(ial)?_program\.\w+", r"(init|seed)(?!.*\.(ya?ml|json|md)$)\w*\.\w+"]
EVALUATORS = [r"evaluator\.py", r"eval(uate|uation)?\.py", r"(?!test_)\w*evaluator\w*\.py"]
CONFIGS = [r"config\.ya?ml", r"config_phase_1\.ya?ml", r"\w*config\w*\.ya?ml"]
CARRIED = {
    "max_iterations": "attempts",
    "random_seed": "seed",
    "llm.temperature": "temperature",
    "llm.max_tokens": "reply_tokens",
    "database.population_size": "population",
    "database.archive_size": "archive",
    "database.num_islands": "islands",
}
SCORE = "combined_score"
STATEMENT = "Improve the program, so that its evaluator gives it a higher score."


def recognises(folder: Path) -> bool:
    return bool(folders.matching(folder, SEEDS) and folders.matching(folder, EVALUATORS))


def load(folder: Path, params: Mapping[str, Any], data: list[str]) -> Task:
    roles = {"program": SEEDS, "evaluator": EVALUATORS, "config": CONFIGS}
    names = {role: folders.choose(folder, role, patterns, params) for role, patterns in roles.items()}
    path = folder / names["config"]
    config = dict(_flat(folders.table(path))) if names["config"] else {}

    def take(key: str, kind: Any, default: Any) -> Any:
        return files.convert(config.pop(key, default), kind, f"{path}, {key}")

    options = {
        "cascade": take("evaluator.cascade_evaluation", bool, True),
        "cascade_thresholds": take("evaluator.cascade_thresholds", list[float], [0.5, 0.75, 0.9]),
        "evaluator_args": take("evaluator.evaluator_args", dict[str, Any], {}),
        "feature_dimensions": take("database.feature_dimensions", list[str], []),
        "artifacts": take("prompt.include_artifacts", bool, True),
    }
    statement, templates = take("prompt.system_message", str, ""), config.get("prompt.template_dir", "")
    if statement.isidentifier():  # The name of a template.
        template = path.parent / str(templates) / f"{statement}.txt"
        statement = files.read(template) if template.is_file() else ""
    # There, each stage of a cascade has the whole limit.
    stages = max(1, files.read(folder / names["evaluator"]).count("def evaluate_stage")) if options["cascade"] else 1
    seconds, workers = (
        stages * take("evaluator.timeout", float, 300),
        take("evaluator.parallel_evaluations", int | None, None),
    )
    settings = {ours: config.pop(theirs) for theirs, ours in CARRIED.items() if theirs in config}
    settings |= {"sampler": "islands"} if settings.keys() & {"population", "archive", "islands"} else {}
    settings |= {} if take("diff_based_evolution", bool, True) else {"edit": "rewrite"}
    notes = [f"These settings of {names['config']} have no counterpart, and are not used: {', '.join(config)}."]
    details = {"settings": settings, "notes": notes if config else [], "workers": workers}
    details["hidden"] = [path] if "'api_key'" in repr(config) or "llm.api_key" in config else []
    evaluator, statement = folder / names["evaluator"], statement.strip() or STATEMENT
    return folders.task(
        folder, "openevolve", evaluator, names["program"], statement, seconds, names | options, **details
    )


def evaluate(source: str, driver: Any, params: dict[str, Any], task: Task, survey: Survey | None) -> dict[str, Any]:
    loaded = driver.load_evaluator(task.verifier, source, task.suffix)
    if "stages" not in loaded:
        folders.result(loaded, None)
        raise UserError(f"Cannot load {task.verifier} in the sandbox: {loaded['error']}")
    stages = loaded["stages"] if params["cascade"] else []
    report = (
        driver.call_evaluator(stages[0], {}) if stages else driver.call_evaluator("evaluate", params["evaluator_args"])
    )
    if "metrics" not in report:
        return folders.result(report, None)
    metrics, artifacts = report["metrics"], report["artifacts"]
    for stage, threshold in zip(stages[1:], params["cascade_thresholds"], strict=False):
        # The survey goes through every stage, to find the files that a better program's stages will need.
        if survey and _gate(metrics, ["error"]) < threshold:
            break
        later = driver.call_evaluator(stage, {})
        if "metrics" not in later:  # The score of the stages before it stands.
            if survey:  # A missing module or a closed file is the task's fault, and raises.
                folders.result(later, None)
            metrics, artifacts = metrics | {f"{stage.removeprefix('evaluate_')}_passed": 0.0}, artifacts | later
            break
        both = (*metrics.items(), *later["metrics"].items())
        metrics = {name: float(value) for name, value in both if isinstance(value, int | float) and name != "error"}
        metrics |= {name: value for name, value in both if name == SCORE}
        artifacts |= later["artifacts"]
    notes = [f"{name}: {text}" for name, text in artifacts.items() if params["artifacts"]]
    score = _score(metrics, params["feature_dimensions"], survey.metrics if survey else [], bool(stages))
    # An evaluator that catches the program's failure reports 0, which would beat every real score below that.
    if isinstance(failure := metrics.get("error"), str) and failure and (isinstance(score, str) or not score):
        score = failure
    if isinstance(score, str):
        return {"status": "invalid", "feedback": "\n".join([score, *notes])}
    shown = ", ".join(
        f"{name} {value:.6g}" if isinstance(value, float) else f"{name} {value}" for name, value in metrics.items()
    )
    return folders.result(report, score, metrics, [shown, *notes])


def _score(metrics: Mapping[str, Any], features: list[str], of_seed: list[str], staged: bool) -> float | str:
    """`combined_score`. The format takes the mean of the metrics only for an evaluator that never gives one.

    The seed's metrics decide which, so that every program is scored in the same way. Text says why there is no score.
    """
    if any(re.sub(r"[\W_]", "", name.lower()) == "combinedscore" for name in (*of_seed, *metrics)):
        return folders.as_score(metrics, SCORE)
    numbers = _numbers(metrics) if staged or not of_seed else of_seed
    parts = [folders.as_score(metrics, name) for name in [each for each in numbers if each not in features] or numbers]
    faults = [part for part in parts or [folders.as_score(metrics, SCORE)] if isinstance(part, str)]
    return faults[0] if faults else fmean(map(float, parts))


def _numbers(metrics: Mapping[str, Any]) -> list[str]:
    return [name for name, value in metrics.items() if type(value) in (int, float) and not math.isnan(value)]


def _gate(metrics: Mapping[str, Any], features: list[str]) -> float:
    """What a cascade compares with its threshold."""
    return 0.0 if isinstance(score := _score(metrics, features, [], True), str) else score


def checkpoint_programs(folder: Path) -> list[str] | None:
    """The programs of one of its checkpoints, or of an output folder's newest, the best first."""
    numbered = [
        path
        for path in [*folder.glob("checkpoint_*"), *folder.glob("checkpoints/checkpoint_*")]
        if path.name[11:].isdecimal()
    ]
    folder = max(numbered, key=lambda path: int(path.name[11:]), default=folder)
    if not (paths := sorted(folder.glob("programs/*.json"))):
        return None

    class Program(msgspec.Struct):
        code: str
        metrics: dict[str, Any] = {}

    programs = [files.convert(files.read(path, json.loads), Program, str(path)) for path in paths]

    def rank(program: Program) -> float:
        """A program without a score comes last, also where scores are below zero."""
        return math.inf if isinstance(score := _score(program.metrics, [], [], True), str) else -score

    return [program.code for program in sorted(programs, key=rank)]


def _flat(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict) and not prefix:
            yield from _flat(value, f"{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value
