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
from upslope.envs.formats import folders, sandboxed
from upslope.envs.formats.sandboxed import SCORE
from upslope.envs.outcome import Outcome, Status
from upslope.envs.task import Task

DRIVER = sandboxed.DRIVER
EMPTY_PROGRAM = "pass\n"
SEEDS = [r"init(ial)?_program\.py", r"init(ial)?_program\.\w+", r"(init|seed)(?!.*\.(ya?ml|json|md)$)\w*\.\w+"]
EVALUATORS = [r"evaluator\.py", r"eval(uate|uation)?\.py", r"(?!test_)\w*evaluator\w*\.py"]
CONFIGS = [r"config\.ya?ml", r"config_phase_1\.ya?ml", r"\w*config\w*\.ya?ml"]
# The keys of its config that carry over, and the names of our settings for them.
SETTINGS = {
    "max_iterations": "attempts",
    "random_seed": "seed",
    "llm.temperature": "temperature",
    "llm.max_tokens": "reply_tokens",
    "database.population_size": "population",
    "database.archive_size": "archive",
    "database.num_islands": "islands",
}


def recognises(folder: Path) -> bool:
    return bool(folders.matching(folder, SEEDS) and folders.matching(folder, EVALUATORS))


def load(folder: Path, params: Mapping[str, Any], data: list[str]) -> Task:
    roles = {"program": SEEDS, "evaluator": EVALUATORS, "config": CONFIGS}
    names = {role: folders.choose(folder, role, patterns, params) for role, patterns in roles.items()}
    path = folder / names["config"]
    config = dict(_flat(folders.read_yaml(path))) if names["config"] else {}

    def take(key: str, kind: Any, default: Any) -> Any:
        """Read a key and remove it, so that the keys which are left at the end are the unused ones."""
        return files.convert(config.pop(key, default), kind, f"{path}, {key}")

    options = {
        "cascade": take("evaluator.cascade_evaluation", bool, True),
        "cascade_thresholds": take("evaluator.cascade_thresholds", list[float], [0.5, 0.75, 0.9]),
        "evaluator_args": take("evaluator.evaluator_args", dict[str, Any], {}),
        "feature_dimensions": take("database.feature_dimensions", list[str], []),
        "artifacts": take("prompt.include_artifacts", bool, True),
    }
    statement = take("prompt.system_message", str, "")
    if statement.isidentifier():  # A single word is the name of a template file.
        template = path.parent / str(config.get("prompt.template_dir", "")) / f"{statement}.txt"
        statement = files.read(template) if template.is_file() else ""
    # OpenEvolve gives each stage of a cascade the whole time limit.
    stages = max(1, files.read(folder / names["evaluator"]).count("def evaluate_stage")) if options["cascade"] else 1
    seconds = stages * take("evaluator.timeout", float, 300)
    workers = take("evaluator.parallel_evaluations", int | None, None)
    settings = {ours: config.pop(theirs) for theirs, ours in SETTINGS.items() if theirs in config}
    if settings.keys() & {"population", "archive", "islands"}:
        settings["sampler"] = "islands"
    if not take("diff_based_evolution", bool, True):
        settings["edit"] = "rewrite"
    unused = f"These settings of {names['config']} have no counterpart, and are not used: {', '.join(config)}."
    has_api_key = "'api_key'" in repr(config) or "llm.api_key" in config
    return sandboxed.make_task(
        folder,
        "openevolve",
        folder / names["evaluator"],
        names["program"],
        statement.strip() or sandboxed.DEFAULT_STATEMENT,
        seconds,
        names | options,
        hidden=[path] if has_api_key else [],
        workers=workers,
        settings=settings,
        notes=[unused] if config else [],
    )


def evaluate(source: str, driver: Any, task: Task, seed_metrics: list[str] | None) -> dict[str, Any] | Outcome:
    """Call the evaluator, or the stages of its cascade for as long as the program reaches their thresholds."""
    params, is_trial_run = task.spec.params, seed_metrics is None
    loaded = driver.load_evaluator(task.verifier, source, task.suffix)
    if "stages" not in loaded:
        sandboxed.raise_if_task_is_at_fault(loaded)
        raise UserError(f"Cannot load {task.verifier} in the sandbox: {loaded['error']}")
    stages = loaded["stages"] if params["cascade"] else []
    if stages:
        report = driver.call_evaluator(stages[0], {})
    else:
        report = driver.call_evaluator("evaluate", params["evaluator_args"])
    if "metrics" not in report:
        return sandboxed.result(report, None)

    metrics, artifacts = report["metrics"], report["artifacts"]
    for stage, threshold in zip(stages[1:], params["cascade_thresholds"], strict=False):
        # The trial run goes through every stage, to find the files that a better program's stages will need.
        if not is_trial_run and _stage_score(metrics) < threshold:
            break
        later = driver.call_evaluator(stage, {})
        if "metrics" not in later:  # The stage failed, so the program keeps its score from the stages before.
            if not is_trial_run:
                sandboxed.raise_if_task_is_at_fault(later)
            metrics[f"{stage.removeprefix('evaluate_')}_passed"] = 0.0
            artifacts |= later
            break
        metrics = _merged(metrics, later["metrics"])
        artifacts |= later["artifacts"]

    notes = [f"{name}: {text}" for name, text in artifacts.items() if params["artifacts"]]
    score = _score(metrics, params["feature_dimensions"], seed_metrics or [], is_cascade=bool(stages))
    # An evaluator that catches the program's failure reports 0, which would beat every real score below that.
    if isinstance(failure := metrics.get("error"), str) and failure and (isinstance(score, str) or not score):
        score = failure
    if isinstance(score, str):
        return Outcome(Status.INVALID, feedback="\n".join([score, *notes]))
    shown = ", ".join(
        f"{name} {value:.6g}" if isinstance(value, float) else f"{name} {value}" for name, value in metrics.items()
    )
    return sandboxed.result(report, score, metrics, [shown, *notes])


def _merged(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Two stages' metrics. As in OpenEvolve only numbers are kept, but the score always is, so that it gets checked."""
    both = (*earlier.items(), *later.items())
    numbers = {name: float(value) for name, value in both if isinstance(value, int | float) and name != "error"}
    return numbers | {name: value for name, value in both if name == SCORE}


def _score(metrics: Mapping[str, Any], ignored: list[str], seed_metrics: list[str], is_cascade: bool) -> float | str:
    """A program's score, or else a message that says why it has none.

    The score is `combined_score`. For an evaluator that never gives one, it is the mean of the numeric metrics, less
    the `ignored` ones. The seed's metrics decide which rule holds, so that every program is scored in the same way.
    """
    # A misspelt key such as `combined score` counts too, so that it is reported and not averaged with the rest.
    if any(re.sub(r"[\W_]", "", name.lower()) == "combinedscore" for name in (*seed_metrics, *metrics)):
        return sandboxed.as_score(metrics, SCORE)
    names = _numbers(metrics) if is_cascade or not seed_metrics else seed_metrics
    names = [name for name in names if name not in ignored] or names
    if not names:
        return sandboxed.as_score(metrics, SCORE)
    parts = [sandboxed.as_score(metrics, name) for name in names]
    messages = [part for part in parts if isinstance(part, str)]
    return messages[0] if messages else fmean(map(float, parts))


def _numbers(metrics: Mapping[str, Any]) -> list[str]:
    return [name for name, value in metrics.items() if type(value) in (int, float) and not math.isnan(value)]


def _stage_score(metrics: Mapping[str, Any]) -> float:
    """What a cascade compares with the next stage's threshold."""
    score = _score(metrics, ["error"], [], is_cascade=True)
    return 0.0 if isinstance(score, str) else score


def checkpoint_programs(folder: Path) -> list[str] | None:
    """The programs of an OpenEvolve checkpoint, best first, or None if the folder is not one.

    An output folder stands for its newest checkpoint.
    """
    checkpoints = {
        int(number): path
        for path in [*folder.glob("checkpoints/checkpoint_*"), *folder.glob("checkpoint_*")]
        if (number := path.name.removeprefix("checkpoint_")).isdecimal()
    }
    if checkpoints:
        folder = checkpoints[max(checkpoints)]
    if not (paths := sorted(folder.glob("programs/*.json"))):
        return None

    class Program(msgspec.Struct):
        code: str
        metrics: dict[str, Any] = {}

    programs = [files.convert(files.read(path, json.loads), Program, str(path)) for path in paths]

    def rank(program: Program) -> float:
        """A program without a score comes last, even after those with scores below zero."""
        score = _score(program.metrics, [], [], is_cascade=True)
        return math.inf if isinstance(score, str) else -score

    return [program.code for program in sorted(programs, key=rank)]


def _flat(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A config's values under keys such as `llm.temperature`. Only the first level of nesting is flattened."""
    for key, value in config.items():
        if isinstance(value, dict) and not prefix:
            yield from _flat(value, f"{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value
