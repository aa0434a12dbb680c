"""Notices a changed verifier by scoring stored programs again, which works however it reads its files.

A program may also get another score because it is noisy or watches the clock. That must not be taken for a change.
"""

import math
from collections.abc import Sequence
from statistics import mean, stdev
from typing import Any, NamedTuple

from upslope.buffers import stats
from upslope.buffers.fingerprint import may_vary
from upslope.buffers.records import Attempt, Key
from upslope.envs.machine import usable_cores
from upslope.envs.outcome import Outcome, Status
from upslope.envs.threads import each_of
from upslope.envs.verify.pool import VerifierPool
from upslope.rl.runs.confirming import reads_a_clock
from upslope.rl.runs.run import Run

LAST_DIGITS = 1e-9  # How far another version of a library may move a score.
# Beside the seed and the best, up to this many programs are checked, as long as they take this many seconds in all.
OTHERS, SECONDS = 24, 10.0
TRIES, TRIES_WITH_A_CLOCK, NOISY_SEEDS = 3, 8, 4
# A noisy score has changed only if it is this far off. A busy machine moves a time by less.
FAR_FACTOR, FAR_DEVIATIONS = 3, 10


class Stored(NamedTuple):
    name: str
    attempt: Attempt
    solution: Any
    reruns: dict[int, float]


def moved_score(run: Run, verifiers: Sequence[VerifierPool]) -> tuple[VerifierPool, str] | None:
    """The first task with a stored program that no longer gets its score, and a sentence about that program."""

    def check(job: tuple[VerifierPool, list[Stored]]) -> str | None:
        verifier, sample = job
        threads = verifier.capacity if len(verifiers) == 1 else 1
        return next(filter(None, each_of(lambda stored: _moved(stored, verifier), sample, threads)), None)

    found = each_of(
        check, [(verifier, _sample(run, verifier)) for verifier in verifiers], run.config.workers or usable_cores()
    )
    return next(((verifier, moved) for verifier, moved in zip(verifiers, found, strict=True) if moved), None)


def agree(now: float | None, before: float | None) -> bool:
    return now is not None and math.isclose(now, before or 0.0, rel_tol=LAST_DIGITS, abs_tol=1e-15)


def _sample(run: Run, verifier: VerifierPool) -> list[Stored]:
    task, db = run.task(verifier.task.id), run.db
    seed, best = run.seed(task), run.best(task)
    names, seconds = {best.id: "the best program", seed.id: "the seed"}, 0.0
    has_solutions = db.details(seed.id).solution is not None
    for other in map(db.attempt, stats.across_scores(db, task.id, OTHERS)):
        # An optimiser can turn a last digit into another answer. Without a stored solution, that would look like a
        # change.
        comparable = not (seed.confirmed or other.confirmed) and (
            db.details(other.id).solution is not None or not has_solutions
        )
        if comparable and (seconds := seconds + other.seconds) <= SECONDS:
            names.setdefault(other.id, f"a program of step {Key.of(other.id).step}")
    sample = [Stored(names[id], db.attempt(id), db.details(id).solution, db.reruns(id)) for id in sorted(names)]
    return [each for each in sample if each.attempt.source and (each.reruns or not task.noisy)]


def _moved(stored: Stored, verifier: VerifierPool) -> str | None:
    attempt, source = stored.attempt, stored.attempt.source or ""
    seeds = list(stored.reruns)[:NOISY_SEEDS] if verifier.task.noisy else None
    before = mean(stored.reruns[seed] for seed in seeds) if seeds else attempt.score
    first = verifier.score(source, seeds=seeds)
    # Running out of time or memory depends on the machine.
    if agree(first.score, before) or first.status in (Status.TIMEOUT, Status.MEMORY):
        return None

    def told(now: Outcome) -> str:
        found = f"`{now.status}`" if now.score is None else repr(now.score)
        return f"{stored.name} of {verifier.task.id} gets {found} in place of {before!r}"

    if not stored.reruns and (stored.solution is None or first.solution != stored.solution):
        checked = None if stored.solution is None else verifier.reverify(stored.solution)
        if checked and not agree(checked.score, before):
            return told(checked)
        if may_vary(source) or (checked and attempt.origin != "seed"):
            return None  # The program may simply have given another answer.
    # A change gives the same new score each time, and noise does not.
    tries = TRIES_WITH_A_CLOCK if reads_a_clock(verifier.task) and not stored.reruns else TRIES
    scores = [first.score, *(verifier.score(source, seeds=seeds).score for _ in range(tries - 1))]
    if stored.reruns and None not in scores and not (seeds and len(set(scores)) == 1):
        return told(first) if all(_is_far(score or 0.0, list(stored.reruns.values())) for score in scores) else None
    return told(first) if len(set(scores)) == 1 else None


def _is_far(score: float, runs: list[float]) -> bool:
    small, large = sorted([abs(score), abs(mean(runs))])
    return len(runs) > 1 and abs(score - mean(runs)) > FAR_DEVIATIONS * stdev(runs) and large > FAR_FACTOR * small
