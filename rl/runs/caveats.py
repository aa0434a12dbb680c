"""What a reader must know before trusting a best score. Whatever shows the score shows these sentences too."""

from collections.abc import Mapping
from typing import Any

from upslope.buffers.fingerprint import may_vary
from upslope.buffers.records import Attempt
from upslope.envs.outcome import Outcome
from upslope.envs.task import Task
from upslope.rl.runs import failures

INSTANCES = {"train": "the whole training set", "held-out": "the held-out instances"}
UNCONFINED = "Programs of {} ran without confinement, so one could have forged its score or read held-out instances."


def caveats_of(
    task: Task, best: Attempt, scores: Mapping[str, Any], assessed: Mapping[str, Outcome], metrics: Mapping[str, Any]
) -> list[str]:
    """The warnings for a best program. `scores` are from `Run.scores`, and `assessed` are its unseen outcomes."""
    news, program = [], f"The reported program of {task.id}"
    for split, outcome in assessed.items():
        seeds = scores.get(f"seed_{split.replace('-', '_')}_score")
        if outcome.score is None:
            cause = failures.cause(outcome.feedback)
            news.append(f"{program} fails on {INSTANCES[split]}, with `{outcome.status}`. {cause}".strip())
        elif seeds is not None and task.fitness(outcome.score) < task.fitness(seeds):
            both = f"{outcome.score:.6g} against {seeds:.6g}"
            news.append(f"{program} is worse than the seed on {INSTANCES[split]}: {both}.")
    if not scores["score_protected"]:
        news.append(UNCONFINED.format(task.id) if task.is_protected else task.forgery_warning)
    if task.adapter == "openevolve" and "combined_score" not in metrics and len(metrics) > 1:
        news.append(f"The evaluator of {task.id} gives no `combined_score`, so the score is the mean of its metrics.")
    if task.is_timed:
        news += [f"No change to {task.id} has been shown to be faster than the original."] * (best.origin == "seed")
    elif scores["best_runs"] > 1:
        news.append(f"{program} does not repeat its score, so that is the mean of {scores['best_runs']} runs.")
        news += ["No program has beaten the seed by more than the noise."] if best.origin == "seed" else []
    elif not task.files and may_vary(best.source or ""):
        news.append(f"{program} reads the clock or the system's random numbers, so it may not repeat its score.")
    return news
