import numpy as np


# EVOLVE-BLOCK-START
def place(n):
    t = np.arange(n) / n
    x = 0.5 + 0.2 * np.cos(6 * t)
    y = 0.5 + 0.2 * np.sin(6 * t)
    return inside(x, y)


# EVOLVE-BLOCK-END


def inside(x, y):
    return np.clip(np.column_stack([x, y]), 0, 1)
