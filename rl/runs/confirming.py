"""Decides, as a step closes, which program is reported as each task's best.

The highest of many scores may be luck. A score counts as exact if its solution verifies again, or if the program
repeats it. Any other program is noisy: its score becomes the mean of fresh runs, and it takes the lead only by winning
a race, in which it and the best so far are run in pairs.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import mean, median, stdev

from msgspec.structs import replace

from upslope.buffers.fingerprint import may_vary
from upslope.buffers.records import Attempt, Key
from upslope.envs import files
from upslope.envs.outcome import Outcome, Split
from upslope.envs.sandbox.protocol import RANDOM_SEED
from upslope.envs.task import Task
from upslope.envs.threads import each_of
from upslope.envs.verify.pool import VerifierPool
from upslope.rl.runs import speed_ups
from upslope.rl.runs.run import Run

RERUNS, RERUNS_WITH_A_CLOCK, MEASURING_RUNS = 2, 4, 8
# A race is checked after each of these numbers of pairs. A challenger that is behind gives up, and from the second
# check on it can win.
LOOKS = (4, 8, 16, 32)
TIMED_CHALLENGERS = 3  # In one step. Timings are noisy enough that the first is often not the fastest.
FALSE_WIN = 0.001  # The chance, at each check, that a program wins although it is no better.


def confirm(run: Run, verifiers: Mapping[str, VerifierPool], step: int) -> list[Attempt]:
    """Settle each task's best program, and return the attempts whose scores have changed. Needs a transaction."""
    revised: set[int] = set()
    for task in run.tasks:
        referee, before = Referee(run, verifiers[task.id], step), run.db.confirmed_best(task.id)
        best = referee.choose(before or referee.measure_seed())
        if not before or best.id != before.id:
            run.db.note_best(best, step)
        revised |= referee.revised
    return [run.db.attempt(id) for id in sorted(revised)]


def assess(verifier: VerifierPool, attempt: Attempt, split: Split) -> Outcome:
    """A program's outcome on instances that the search does not see. A noisy program's score is a mean there too."""
    seeds = [RANDOM_SEED] * RERUNS_WITH_A_CLOCK if attempt.confirmed and not verifier.task.noisy else None
    return verifier.score(attempt.source or "", split, seeds)


def reads_a_clock(task: Task) -> bool:
    """Whether a task's verifier may read a clock. Times are often rounded, so a score can then repeat by chance."""
    return may_vary(files.read(Path(task.verifier))) if task.verifier.endswith(".py") else bool(task.files)


def wins(gains: Sequence[float]) -> bool:
    """A one-sided t-test of a challenger's gains, pair by pair."""
    from scipy.special import stdtrit

    return bool(mean(gains) > stdtrit(len(gains) - 1, 1 - FALSE_WIN) * stdev(gains) / math.sqrt(len(gains)))


class Referee:
    """Chooses the best program of one task at the end of one step."""

    def __init__(self, run: Run, verifier: VerifierPool, step: int) -> None:
        self.run, self.db, self.verifier, self.task, self.step = run, run.db, verifier, verifier.task, step
        self.scale = math.ceil(self.task.spec.repeats / 2)  # A task that asks for many repeats gets longer races.
        self.revised: set[int] = set()
        self.centre: Callable[[Iterable[float]], float] = median if self.task.is_timed else mean

    def measure_seed(self) -> Attempt:
        seed = self.run.seed(self.task)
        if seed.source and not (self.task.is_built_in or self.task.is_timed) and not self.is_exact(seed):
            self.rerun([self.db.attempt(seed.id)], MEASURING_RUNS * self.scale, "measure")
        return self.db.attempt(seed.id)

    def choose(self, best: Attempt) -> Attempt:
        newcomers = self.ahead_of(best, max(32, self.run.config.parents * self.run.config.samples), confirmed=False)
        if best.confirmed or self.task.noisy:
            unproven = [each for each in newcomers if not self.solution_holds(each)]
            self.rerun(unproven, RERUNS * self.scale, "screen")  # A few reruns are enough to drop most lucky scores.
        else:
            best = next(filter(self.is_exact, newcomers), best)
        if self.task.is_timed:
            return self.fastest(best)
        for challenger in self.ahead_of(best, 1, confirmed=None if best.confirmed else True):
            best = self.race(challenger, best)
        seed = self.run.seed(self.task)
        return best if (best.fitness or 0.0) > (seed.fitness or 0.0) else seed

    def fastest(self, best: Attempt) -> Attempt:
        """Race the few that may be faster than the best. A winner's speed-up is then measured on fresh runs.

        A race stops as soon as it is won, so its own runs would overstate the gain.
        """
        undecided = [each for each in self.ahead_of(best, 32, True) if each.confirmed < 2 * LOOKS[-1] * self.scale]
        for challenger in undecided[:TIMED_CHALLENGERS]:
            if speed_ups.gain(challenger.score or 0.0, best.score or 1.0) > 0:
                if (winner := self.race(challenger, best)).id == challenger.id:
                    self.rerun([winner], max(winner.confirmed // 2, 2 * MEASURING_RUNS), "measure", afresh=True)
                rivals = (self.db.attempt(each.id) for each in (best, winner, self.run.seed(self.task)))
                best = max(rivals, key=lambda each: each.fitness or 0.0)
        return best

    def ahead_of(self, best: Attempt, count: int, confirmed: bool | None) -> list[Attempt]:
        least = (best.fitness or 0.0) * (speed_ups.LEAST if self.task.is_timed else 1)
        return self.db.above(self.task.id, least, count, Key(self.step + 1), confirmed)

    def is_exact(self, attempt: Attempt) -> bool:
        """Whether a program's score is exact. If it is not, the score is replaced by the mean of its reruns."""
        if self.task.noisy:
            return False
        if self.solution_holds(attempt):
            return True
        clocks = may_vary(attempt.source or "") or reads_a_clock(self.task)
        self.rerun([attempt], RERUNS_WITH_A_CLOCK if clocks else RERUNS, "screen")
        return not self.db.attempt(attempt.id).confirmed

    def solution_holds(self, attempt: Attempt) -> bool:
        """Whether the stored solution earns the score, however the program came by it."""
        if self.task.noisy or attempt.confirmed or (solution := self.db.details(attempt.id).solution) is None:
            return False
        if checked := self.verifier.reverify(solution):
            return checked.score is not None and math.isclose(checked.score, attempt.score or 0.0, rel_tol=1e-12)
        # This task cannot score a solution alone. If the same solution gets another score, the task itself is noisy.
        again = self.verifier.score(attempt.source or "")
        return again.solution != solution or again.score == attempt.score

    def race(self, challenger: Attempt, best: Attempt) -> Attempt:
        """Run a challenger and the best program in pairs, and return the winner.

        A pair shares its random seed and runs at the same moment. The two take turns to go first, so that a machine
        that drifts favours neither.
        """
        rivals = [challenger, best]
        fixed = {each.id for each in rivals if not each.source or self.solution_holds(each)}
        fixed |= {each.id for each in rivals if self.task.is_timed and each.source == self.task.seed}  # It scores 1.
        key = Key.of(challenger.id)._replace(step=self.step) if self.task.is_timed else Key(self.step)
        seeds = self.run.seeds(f"race {self.task.id}", key, LOOKS[-1] * self.scale)

        def pair(n: int) -> dict[int, Outcome]:
            return {
                each.id: self.once(each, seeds[n]) for each in rivals[:: 1 if n % 2 else -1] if each.id not in fixed
            }

        pairs, won = list[dict[int, Outcome]](), False
        for look in LOOKS:
            pairs += each_of(pair, range(len(pairs), look * self.scale), self.verifier.capacity)
            ours, theirs = ([self.fitness(each, outcomes.get(each.id)) for outcomes in pairs] for each in rivals)
            if None in (*ours, *theirs):
                break
            gain = speed_ups.gain if self.task.is_timed else operator.sub
            gains = [gain(one or 0.0, other or 0.0) for one, other in zip(ours, theirs, strict=True)]
            if self.centre(gains) <= 0 or (won := look > LOOKS[0] and self.is_clear(gains)):
                break
        for each in (each for each in rivals if each.id not in fixed):
            # The runs that made a challenger stand out among many were lucky, so a winner's mean leaves them out.
            outcomes = {seed: outcomes[each.id] for seed, outcomes in zip(seeds, pairs, strict=False)}
            self.record(each, outcomes, afresh=won and each is challenger)
        if (winner := self.db.attempt(challenger.id if won else best.id)).fitness is not None:
            return winner
        return self.db.confirmed_best(self.task.id) or self.run.seed(self.task)  # The best so far failed a run.

    def is_clear(self, gains: Sequence[float]) -> bool:
        return speed_ups.chance(gains) <= FALSE_WIN if self.task.is_timed else wins(gains)

    def fitness(self, attempt: Attempt, outcome: Outcome | None) -> float | None:
        """A rival's fitness in one pair.

        If the seed fails, its earlier score stands, as a run needs one valid program.
        """
        if outcome and outcome.score is not None:
            return self.task.fitness(outcome.score)
        return attempt.fitness if not outcome or attempt.origin == "seed" else None

    def rerun(self, attempts: Sequence[Attempt], count: int, purpose: str, afresh: bool = False) -> None:
        seeds = self.run.seeds(f"{purpose} {self.task.id}", Key(self.step), count)
        jobs = [(attempt, seed) for attempt in attempts for seed in seeds]
        outcomes = iter(each_of(lambda job: self.once(*job), jobs, self.verifier.capacity))
        for attempt in attempts:
            self.record(attempt, {seed: next(outcomes) for seed in seeds}, afresh)

    def once(self, attempt: Attempt, seed: int) -> Outcome:
        """Run a program once. Unless the task is noisy, it gets the same random numbers as its export will."""
        return self.verifier.score(attempt.source or "", seeds=[seed if self.task.noisy else RANDOM_SEED])

    def record(self, attempt: Attempt, outcomes: Mapping[int, Outcome], afresh: bool = False) -> None:
        """Replace a program's score by the mean of its reruns.

        Its first score is left out, as it may have been lucky.
        """
        scores = {seed: outcome.score for seed, outcome in outcomes.items() if outcome.score is not None}
        failures = [outcome for outcome in outcomes.values() if outcome.score is None]
        if failures and attempt.origin != "seed":
            self.db.revise(attempt.id, failures[0], None, len(outcomes))
        elif scores and (self.task.noisy or attempt.confirmed or set(scores.values()) != {attempt.score}):
            self.db.add_reruns(attempt.id, scores, afresh)
            runs = self.db.reruns(attempt.id)
            score = self.centre(runs.values())
            outcome = replace(outcomes[next(iter(scores))], score=score)
            self.db.revise(attempt.id, outcome, self.task.fitness(score), len(runs))
        else:
            return
        self.revised.add(attempt.id)
