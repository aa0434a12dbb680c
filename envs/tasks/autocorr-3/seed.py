import numpy as np


# EVOLVE-BLOCK-START
def construct():
    n = 200
    x = np.linspace(0, 1, n)
    wave = np.cos(2 * np.pi * x)
    base = 0.9
    h = base - wave
    return h


# EVOLVE-BLOCK-END
