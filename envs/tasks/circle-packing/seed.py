import numpy as np


# EVOLVE-BLOCK-START
def pack(n):
    i = np.arange(n)
    angle = 2 * np.pi * i / n
    ring = 0.3
    x = 0.5 + ring * np.cos(angle)
    y = 0.5 + ring * np.sin(angle)
    return circles_at(x, y)


# EVOLVE-BLOCK-END


def circles_at(x, y):
    """Rows of x, y, r. Each circle grows until it meets a wall or is half way to the nearest centre."""
    centres = np.clip(np.column_stack([x, y]), 0, 1)
    distances = np.linalg.norm(centres[:, None] - centres[None], axis=2)
    np.fill_diagonal(distances, np.inf)
    walls = np.minimum(centres, 1 - centres).min(axis=1)
    return np.column_stack([centres, np.minimum(walls, distances.min(axis=1) / 2)])
