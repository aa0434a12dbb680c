"""Means over seeds, with intervals, and whether two of them differ by more than noise."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

RESAMPLES = 10_000
FEWEST_SEEDS = 4  # With three on each side, the clearest possible result still comes by chance one time in ten.
Verdict = Literal["better", "worse", "within noise", "too few seeds to tell"]


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float


def estimate(values: Sequence[float], less: Sequence[float] = (0.0,)) -> Estimate:
    """The mean, or the difference of two, with its 95% bootstrap interval."""
    from scipy import stats

    random, count = np.random.default_rng(0), len(values)
    means = [random.choice(each, (RESAMPLES, len(each))).mean(1) for each in (values, less)]
    # Plain percentiles are too narrow for a few seeds. This widens them as Student's t does (Hesterberg, 2015).
    tail = stats.norm.cdf(math.sqrt(count / (count - 1)) * stats.t.ppf(0.025, count - 1)) if count > 1 else 0.0
    low, high = np.quantile(means[0] - means[1], [tail, 1 - tail])
    return Estimate(float(np.mean(values) - np.mean(less)), float(low), float(high))


def verdict(values: Sequence[float], others: Sequence[float], higher_is_better: bool) -> Verdict:
    """A difference counts if its interval leaves out zero and a permutation test agrees at 5%."""
    from scipy import stats

    if min(len(values), len(others)) < FEWEST_SEEDS:
        return "too few seeds to tell"
    difference = estimate(values, others)
    test = stats.permutation_test((values, others), lambda a, b, axis: a.mean(axis) - b.mean(axis), rng=0)
    if test.pvalue > 0.05 or difference.low <= 0 <= difference.high:
        return "within noise"
    return "better" if (difference.mean > 0) == higher_is_better else "worse"
