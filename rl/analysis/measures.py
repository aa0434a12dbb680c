"""What one run shows about one task. Scores are in the task's own units and direction."""

import ast
import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

from upslope.buffers import stats
from upslope.buffers.records import Attempt
from upslope.envs import blocks, fileset
from upslope.envs.program import Program
from upslope.envs.task import Task
from upslope.rl.runs.run import Run

BRANCHES = (ast.If, ast.IfExp, ast.For, ast.While, ast.ExceptHandler, ast.BoolOp, ast.comprehension, ast.match_case)


class Curve(NamedTuple):
    """Totals at the end of each closed step, from step 0 on."""

    attempts: list[int]
    tokens: list[int]
    seconds: list[float]
    best: list[float]

    @property
    def steps(self) -> list[int]:
        return list(range(len(self.best)))

    def at(self, axis: str, spent: float) -> float:
        """The best score that the search had when it had spent this much, in attempts, tokens or seconds."""
        return self.best[max(sum(value <= spent for value in getattr(self, axis)) - 1, 0)]


def curve(run: Run, task: Task) -> Curve:
    steps, confirmed = stats.steps(run.db), stats.confirmed_fitness_by_step(run.db, task.id)
    # Formats 1 and 2 did not record which program was reported. It was always the one with the highest score.
    first = min(confirmed, default=len(steps))
    tops = stats.top_fitness_by_step(run.db, task.id, confirmed=task.noisy) if first else {}
    best, level = [], run.seed(task).fitness or 0.0
    for step in steps:
        level = confirmed.get(step.step, level) if step.step >= first else max(level, tops.get(step.step, level))
        best.append(level)
    return Curve(
        list(accumulate(step.replies for step in steps)),
        list(accumulate(step.tokens for step in steps)),
        list(accumulate(step.seconds for step in steps)),
        [task.fitness(fitness) for fitness in best],  # Applied to a fitness, it gives the score back.
    )


def measure(run: Run, task: Task, k: int) -> dict[str, float | None]:
    best, line = run.best(task), curve(run, task)
    replies, valid, improving = stats.reply_counts(run.db, task.id)
    score_at_k, average = independent_attempts(run, task, k)
    scores = {name: value for name, value in run.scores(task).items() if name in ("train_score", "held_out_score")}
    return {
        "best_score": best.score,
        **scores,
        "area": fmean(line.best[1:] or line.best),
        "valid_share": valid / replies if replies else None,
        "improving_share": improving / replies if replies else None,
        "score_at_k": score_at_k,
        "avg_at_k": average,
        "tuner_share": tuner_share([run.db.attempt(id) for id in run.db.lineage(best.id)]),
        **code_size(task, best.source or ""),
        "program_seconds": best.seconds,
        "attempts": replies,
        "seconds": line.seconds[-1],
    }


def independent_attempts(run: Run, task: Task, k: int) -> tuple[float | None, float | None]:
    """Score@k and Avg@k. They use the first step's replies, which are independent attempts from the seed."""
    failure = task.spec.failure_score if task.spec.failure_score is not None else run.seed(task).score
    replies = [each for each in run.db.step(1) if each.origin == "reply" and each.task == task.id]
    scored = [each if each.duplicate_of is None else run.db.attempt(each.duplicate_of) for each in replies]
    ordered = sorted(task.fitness((failure if each.score is None else each.score) or 0.0) for each in scored)
    if len(ordered) < k:
        return None, None
    return task.fitness(expected_best(ordered, k)), task.fitness(fmean(ordered))


def expected_best(values: Sequence[float], k: int) -> float:
    """The mean of the highest value, over all ways to choose k of the values."""
    return sum(value * (math.comb(n, k - 1) / math.comb(len(values), k)) for n, value in enumerate(sorted(values)))


def tuner_share(lineage: list[Attempt]) -> float | None:
    """The share of the best program's gain that came from a refiner's trials.

    If an edit paid only once its numbers were fitted, the gain counts for the trials.
    """
    records = list(accumulate((-math.inf if each.fitness is None else each.fitness for each in lineage), max))
    gains = [
        (each.origin, after - before)
        for each, (before, after) in zip(lineage[1:], pairwise(records), strict=True)
        if before > -math.inf
    ]
    total = sum(gain for _, gain in gains)
    return sum(gain for origin, gain in gains if origin == "tuned") / total if total else None


def code_size(task: Task, source: str) -> dict[str, float | None]:
    """The size of the editable blocks, and their McCabe complexity, which is one more than their branches."""
    body = Program.parse(source).code
    text = "".join(block for file in fileset.files_of(task, body).values() for block in blocks.split(file)[1::2])
    size: dict[str, float | None] = {
        "lines": sum(bool(line.strip()) and not line.strip().startswith("#") for line in text.split("\n")),
        "characters": len(text),
        "complexity": None,
    }
    if task.is_python:
        start, spans = blocks.extents(body), blocks.editable_spans(body)
        nodes = [
            getattr(node, "iter", None) or getattr(node, "pattern", node)
            for node in ast.walk(blocks.parse(body))
            if isinstance(node, BRANCHES)
        ]
        size["complexity"] = 1 + sum(any(start(node)[0] in span for span in spans) for node in nodes)  # type: ignore[arg-type]
    return size
