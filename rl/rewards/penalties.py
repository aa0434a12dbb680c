"""What the built-in rewards give a child that failed. The further it got, the milder the penalty."""

import math

from upslope.buffers.records import Attempt
from upslope.envs.outcome import Status

PENALTIES = {
    Status.NO_EDIT: -0.4,
    Status.MALFORMED: -0.4,
    Status.DUPLICATE: -0.3,
    Status.ERROR: -0.2,
    Status.TIMEOUT: -0.2,
    Status.MEMORY: -0.2,
    Status.INVALID: -0.1,
}


def penalty(child: Attempt) -> float:
    assert child.status
    return PENALTIES[child.status]


def is_unchanged(fitness: float, parent: float) -> bool:
    """Whether a child scores the same as its parent, apart from rounding."""
    return math.isclose(fitness, parent, rel_tol=1e-12)
