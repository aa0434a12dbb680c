"""All that the core learns of this folder: its plug-ins, settings and presets. Nothing else imports from here.

Every command loads this module, so the modules that need numpy are imported only when they are used.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from upslope.buffers.records import MAX_WIDTH
from upslope.rl.config import Settings, Whole, about
from upslope.rl.registry import Extension
from upslope.rl.types import Problem

SMALL_PARAMETERS = 10**9  # Below this a model cannot write a diff that applies, use a score, or choose a number.
DESIGNER_PARAMETERS = 3 * 10**9  # Below this few of ideation's designs become a function that works.
TUNING = ("refiner", "--tune")
TrialCount = Annotated[int, Meta(ge=0, le=MAX_WIDTH - 1)]


class TunerSettings(msgspec.Struct):
    tune: Annotated[bool, about("tune programs' numbers by trials without the model; short for --refiner tuner")] = (
        False
    )
    tune_rounds: Annotated[
        int, Meta(ge=0, le=1000), about("programs whose constants are all optimised in a step, 24 trials each", TUNING)
    ] = 2
    fit_trials: Annotated[TrialCount, about("trials in a step for the numbers that its edits bring in", TUNING)] = 0
    prune_trials: Annotated[TrialCount, about("trials in a step that delete a term or a statement", TUNING)] = 0
    polish_trials: Annotated[TrialCount, about("trials in a step that move a solution's own numbers", TUNING)] = 0
    polish_after: Annotated[Whole, about("steps in which the polishing trials fit edits instead", TUNING)] = 32


def expand(layer: Settings) -> Settings:
    """Keep `tune` and `refiner` in step. Where both are given, the refiner decides."""
    if "refiner" in layer:
        return layer | {"tune": layer["refiner"] == "tuner"}
    if "tune" in layer:
        return layer | {"refiner": "tuner" if layer["tune"] else "none"}
    return layer


def choose_preset(parameters: int | None, problems: Sequence[Problem], edit: str | None, ideates: bool) -> str | None:
    has_lines = all(problem.task.is_python and problem.task.seed for problem in problems)
    if ideates:
        return "small-ideation" if parameters and parameters < DESIGNER_PARAMETERS and has_lines else None
    if not parameters or parameters >= SMALL_PARAMETERS:
        return "moves" if edit == "move" else None
    if edit == "move" or (edit is None and problems and all(map(_prefers_moves, problems))):
        return "small-moves"
    return "small-lines" if has_lines else "small-rewrite"


def check_task(problem: Problem) -> list[tuple[str, str]]:
    from upslope.rl.small import move, sites

    rows = []
    if not (problem.task.is_python and sites.sites(problem.task.seed, problem.task.spec.formulas)):
        rows.append(("for a small model", "the seed does not suit `line` edits, which change Python's expressions"))
    if problem.task.spec.resume:
        obstacle = move.obstacle(problem)
        rows.append(("moves", f"cannot be used: {obstacle}" if obstacle else "work"))
    return rows


def in_brief(code: str) -> str:
    from upslope.rl.small import move

    return move.in_brief(code)


def _prefers_moves(problem: Problem) -> bool:
    from upslope.rl.small import move

    return problem.task.spec.prefers_moves and not move.obstacle(problem)


EXTENSION = Extension(
    plugins={
        "edit": {
            "line": "upslope.rl.small.line:LineEdit",
            "move": "upslope.rl.small.move:MoveEdit",
            "constant": "upslope.rl.small.constant:ConstantEdit",
        },
        "sampler": {"walk": "upslope.rl.small.walk:WalkSampler"},
        "refiner": {"tuner": "upslope.rl.small.tuner:Tuner"},
        "generator": {"random": "upslope.rl.small.random_generator:RandomGenerator"},
        "waypoints": {"line": "upslope.rl.small.waypoints:SentenceWaypoints"},
    },
    settings=TunerSettings,
    presets=Path(__file__).with_name("presets"),
    expand=expand,
    choose_preset=choose_preset,
    arms={
        "random-edits": {"generator": "random"},
        "constants": {"generator": "random", "edit": "constant", "polish_after": 10**9},
    },
    check_task=check_task,
    in_brief=in_brief,
)
