"""Means over seeds, with intervals, and whether two of them differ by more than noise."""

import math
from collections.abc import Sequence
from statistics import fmean, variance
from typing import Literal, NamedTuple

FEWEST_SEEDS = 4  # With three seeds on each side, even the clearest possible result comes by chance one time in ten.
Verdict = Literal["better", "worse", "within noise", "too few seeds to tell"]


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
