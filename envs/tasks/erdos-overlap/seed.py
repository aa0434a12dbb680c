import numpy as np


# EVOLVE-BLOCK-START
def construct():
    n = 100
    x = np.linspace(-1, 1, n)
    tilt = 0.0 * x
    h = 0.5 + tilt
    return balanced(h)


# EVOLVE-BLOCK-END


def balanced(h):
    """The heights, moved up or down together and clipped to [0, 1], so that their mean is a half."""
    low, high = -np.max(h), 1 - np.min(h)
    for _ in range(80):
        shift = (low + high) / 2
        low, high = (shift, high) if np.clip(h + shift, 0, 1).mean() < 0.5 else (low, shift)
    return np.clip(h + shift, 0, 1)
