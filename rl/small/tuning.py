"""Three kinds of trial that change a program's numbers or shorten it. The tuner decides which programs get them."""

from collections.abc import Callable, Sequence
from itertools import cycle, islice
from random import Random

import numpy as np

from upslope.buffers.records import Attempt
from upslope.rl.small import constants, pruning
from upslope.rl.small.focus import Focus
from upslope.rl.types import Trials

POPULATION, GENERATIONS = 12, 2  # Short rounds, each from a new start, did better than long ones.
FIT_ROUNDS = 3


def fit(trials: Trials, children: Sequence[tuple[Attempt, Attempt]], budget: int) -> dict[int, Attempt]:
    """Try other values for the numbers that each edit brought in. Returns the best form of each child, by its id."""
    best = {child.id: child for child, _ in children}
    originals = dict(best)
    parents = {child.id: parent for child, parent in children}
    places = {child.id: _new_places(child, parent) for child, parent in children}
    going = [id for id in best if places[id]]
    for turn in range(FIT_ROUNDS if going else 0):
        gains = {id: fitness_of(best[id]) - fitness_of(parents[id]) for id in going}
        # The last round is for those that have gained most.
        chosen = sorted(going, key=lambda id: -gains[id])[: len(going) if turn < FIT_ROUNDS - 1 else 4]
        ids = list(islice(cycle(chosen), (budget + turn) // FIT_ROUNDS))
        variants = [(originals[id], _refit(best[id].program.code, places[id], gains[id], trials.random)) for id in ids]
        for id, trial in zip(ids, trials.run(variants), strict=True):
            best[id] = max(best[id], trial, key=fitness_of)
    return best


def optimise(trials: Trials, start: Attempt, get: Callable[[int], Attempt], focus: Focus) -> list[Attempt]:
    """Tune all of a program's constants by differential evolution. Returns the best trial, if it is a gain."""
    from scipy.optimize import differential_evolution

    if not (found := constants.find(body := start.program.code, focus)):
        return []
    values = np.array([constant.value for constant in found], float)
    reach = 4 * np.where(values == 0, 0.5, np.abs(values))
    # Each member starts by moving one constant. Evolution combines what works.
    population = np.tile(values, (POPULATION, 1))
    for member, index in zip(population[1:], cycle(trials.random.sample(range(len(found)), len(found)))):
        member[index] = constants.moved(member[index], trials.random)

    done: list[Attempt] = []

    def losses(columns: np.ndarray) -> list[float]:
        tried = trials.run([(start, constants.with_values(body, found, each)) for each in columns.T])
        done.extend(tried)
        return [-fitness_of(trial if trial.duplicate_of is None else get(trial.duplicate_of)) for trial in tried]

    with np.errstate(all="ignore"):
        differential_evolution(
            losses,
            list(zip(values - reach, values + reach, strict=True)),
            init=population,
            maxiter=GENERATIONS - 1,
            recombination=0.9,
            rng=trials.random.getrandbits(32),
            tol=0,
            polish=False,
            vectorized=True,
            updating="deferred",
        )
    best = max([start, *done], key=fitness_of)
    return [] if best is start else [best]


def prune(trials: Trials, start: Attempt, budget: int, tolerance: float, focus: Focus) -> list[Attempt]:
    """The shortest of some pruned variants that lose no more than `tolerance`, if there is one."""
    variants = pruning.variants(start.program.code, focus)
    tried = trials.run([(start, body) for body in trials.random.sample(variants, min(budget, len(variants)))])
    kept = [trial for trial in tried if fitness_of(trial) >= fitness_of(start) - tolerance]
    return sorted(kept, key=lambda trial: len(trial.source or ""))[:1]


def _new_places(child: Attempt, parent: Attempt) -> list[int]:
    """The indices, among a child's constants, of those that its edit brought in."""
    body, before = child.program.code, parent.program.code
    start = _shared(body, before)
    end = len(body) - _shared(body[start:][::-1], before[start:][::-1])
    return [n for n, constant in enumerate(constants.find(body)) if constant.end > start and constant.start < end]


def _shared(one: str, other: str) -> int:
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def _refit(body: str, places: Sequence[int], gain: float, random: Random) -> str:
    """Change one of an edit's new numbers.

    The first of them is usually the new term's weight. It is too large if the edit did harm, and too small if the edit
    did nothing.
    """
    place = places[0] if random.random() < 0.6 else random.choice(places)
    if place >= len(found := constants.find(body)):  # A number has grown too large to count as one.
        return body
    constant = found[place]
    if constant.whole:
        value = constant.value + random.choice([-1, 1]) * round(10 ** random.uniform(0, 1.3))
    elif place != places[0] or not constant.value:
        value = constants.moved(constant.value, random) * random.choice([1, 1, 10 ** random.uniform(-1, 1)])
    elif gain > 0:
        value = constant.value * 10 ** random.uniform(-0.4, 0.7)
    else:
        value = constant.value * random.choice([-1, 1]) * 10 ** random.uniform(*((-1.2, 0.6) if gain else (0, 2)))
    return constants.with_values(body, [constant], [value])


def fitness_of(attempt: Attempt) -> float:
    return -1e300 if attempt.fitness is None else attempt.fitness
