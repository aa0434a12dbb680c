import numpy as np


# EVOLVE-BLOCK-START
def construct():
    n = 200
    x = np.linspace(0, 1, n)
    bump = np.sin(np.pi * x)
    base = 0.5
    h = base + bump
    return np.abs(h)


# EVOLVE-BLOCK-END
