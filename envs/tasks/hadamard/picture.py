from typing import Any

import numpy as np


def draw(figure: Any, solution: list[list[int]]) -> None:
    (left, right), matrix = figure.subplots(1, 2), np.array(solution)
    left.matshow(matrix, cmap="Blues", vmin=-1, vmax=1.3)
    figure.colorbar(right.matshow(matrix @ matrix.T, cmap="RdBu", vmin=-len(matrix), vmax=len(matrix)), shrink=0.8)
    for axes, title in ((left, "the matrix, with +1 dark"), (right, "products of its rows")):
        axes.set(title=title, xticks=[], yticks=[])
