"""Means over seeds or over parents, with intervals, and whether two of them differ by more than noise."""

import math
from collections.abc import Sequence
from statistics import fmean, variance
from typing import Literal, NamedTuple

FEWEST_SEEDS = 4  # With three seeds on each side, even the clearest possible result comes by chance one time in ten.
FEWEST_PARENTS = 6  # With five, the same sign for all comes by chance one time in 16.
Verdict = Literal["better", "worse", "within noise", "too few seeds to tell", "too few parents to tell"]


class Estimate(NamedTuple):
    mean: float
    low: float | None  # One seed says nothing about the spread, so it has no interval.
    high: float | None


def estimate(values: Sequence[float], less: Sequence[float] | None = None) -> Estimate:
    """The mean with Student's 95% interval, or the difference of two means with Welch's."""
    from scipy import stats

    samples = [list(map(float, each)) for each in (values, less) if each is not None]
    mean = fmean(values) - (0.0 if less is None else fmean(less))
    if min(map(len, samples)) < 2:
        return Estimate(mean, None, None)
    parts = [variance(each) / len(each) for each in samples]
    if not (total := sum(parts)):
        return Estimate(mean, mean, mean)
    freedom = 1 / sum((part / total) ** 2 / (len(each) - 1) for part, each in zip(parts, samples, strict=True))
    half = float(stats.t.ppf(0.975, freedom)) * math.sqrt(total)
    return Estimate(mean, mean - half, mean + half)


def verdict(values: Sequence[float], others: Sequence[float], higher_is_better: bool) -> Verdict:
    """A difference counts if its interval leaves out zero and a permutation test agrees at 5%."""
    from scipy import stats

    if min(len(values), len(others)) < FEWEST_SEEDS:
        return "too few seeds to tell"
    difference = estimate(values, others)
    test = stats.permutation_test((values, others), lambda a, b, axis: a.mean(axis) - b.mean(axis), rng=0)
    if test.pvalue > 0.05 or (difference.low or 0.0) <= 0 <= (difference.high or 0.0):
        return "within noise"
    return "better" if (difference.mean > 0) == higher_is_better else "worse"


class Ratio(NamedTuple):
    """One group's part in a figure, which is the sum of all groups' parts over the sum of their wholes."""

    part: float
    whole: float


def grouped(groups: Sequence[Ratio], less: Sequence[Ratio] = ()) -> Estimate:
    """A figure, or its difference from another on the same groups, with the jackknife's 95% interval.

    Replies to one parent are alike, so it is whole groups that are left out in turn.
    """
    mean, each = _ratio(groups) - (_ratio(less) if less else 0.0), _pseudo_values(groups, less)
    if not each:
        return Estimate(mean, None, None)
    half = (spread := estimate(each)).mean - (spread.low or 0.0)
    return Estimate(mean, mean - half, mean + half)


def grouped_verdict(groups: Sequence[Ratio], others: Sequence[Ratio]) -> Verdict:
    """As `verdict`, for a figure of which higher is better. The permutation test swaps the two within each group."""
    from scipy import stats

    if len(each := _pseudo_values(groups, others)) < FEWEST_PARENTS:
        return "too few parents to tell"
    difference = grouped(groups, others)
    test = stats.permutation_test((each,), lambda a, axis: a.mean(axis), permutation_type="samples", rng=0)
    if test.pvalue > 0.05 or (difference.low or 0.0) <= 0 <= (difference.high or 0.0):
        return "within noise"
    return "better" if difference.mean > 0 else "worse"


def _ratio(groups: Sequence[Ratio]) -> float:
    return math.fsum(each.part for each in groups) / math.fsum(each.whole for each in groups)


def _pseudo_values(groups: Sequence[Ratio], less: Sequence[Ratio]) -> list[float]:
    """What each group adds to the figure. There are none if the figure rests on a single group."""
    if any(sum(each.whole > 0 for each in side) < 2 for side in (groups, less) if side):
        return []

    def without(index: int) -> float:
        ours, theirs = ([each for n, each in enumerate(side) if n != index] for side in (groups, less))
        return _ratio(ours) - (_ratio(theirs) if less else 0.0)

    return [len(groups) * without(-1) - (len(groups) - 1) * without(index) for index in range(len(groups))]
