import numpy as np


# EVOLVE-BLOCK-START
def construct(n):
    i, j = np.indices((n, n))
    phase = i * j + 1
    wave = np.sin(phase)
    return signs(wave)


# EVOLVE-BLOCK-END


def signs(values):
    return np.where(values >= 0, 1, -1)
