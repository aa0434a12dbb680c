"""Polyomino Packing, in the formats and with the rules of Frontier-CS's problem 0."""

import math
import random
import re
import statistics
from pathlib import Path
from typing import Any, NamedTuple

Cell = tuple[int, int]
MAX_PIECES, MAX_CELLS, MAX_LENGTH = 10_000, 10, 4 * 10**12
USUAL_PIECES, MAX_GENERATED = 2000, 1_000_000
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


class Instance(NamedTuple):
    name: str
    pieces: list[list[Cell]]

    @property
    def text(self) -> str:
        blocks = (f"{len(cells)}\n" + "".join(f"{x} {y}\n" for x, y in cells) for cells in self.pieces)
        return f"{len(self.pieces)}\n{''.join(blocks)}"


def make_instances(seed: int, params: dict[str, Any]) -> list[Instance]:
    if params["instances"] * params["pieces"] > MAX_GENERATED:
        raise ValueError(f"The parameters `instances` times `pieces` must be at most {MAX_GENERATED:,}.")
    return [generate(random.Random(f"{seed}/{n}"), n, params["pieces"]) for n in range(params["instances"])]


def generate(numbers: random.Random, index: int, most: int) -> Instance:
    """Each size is 3.6 times as common as the one below, as among all polyominoes."""
    count = round(math.exp(numbers.uniform(math.log(100), math.log(most))))
    sizes = numbers.choices(range(1, MAX_CELLS + 1), [3.6**n for n in range(MAX_CELLS)], k=count)
    return Instance(f"pieces-{index}", [grow(numbers, size) for size in sizes])


def grow(numbers: random.Random, size: int) -> list[Cell]:
    cells = [(0, 0)]
    while len(cells) < size:
        # Growing mostly from the newest cells gives thin, awkward shapes as well as compact ones.
        (x, y), (dx, dy) = (
            numbers.choice(cells[-2:] + cells[-1:] * size + cells),
            numbers.choice([(0, 1), (1, 0), (0, -1), (-1, 0)]),
        )
        cells += [] if (x + dx, y + dy) in cells else [(x + dx, y + dy)]
    left, bottom = map(min, zip(*cells, strict=True))
    return sorted((x - left, y - bottom) for x, y in cells)


def load_instances(paths: list[Path]) -> list[Instance]:
    return [read(path) for path in paths if path.suffix not in (".ans", ".out", ".yaml")]


def read(path: Path) -> Instance:
    try:
        words = [int(word) for word in path.read_text(encoding="utf-8-sig").replace(",", " ").split()]
        pieces, at = list[list[Cell]](), 1
        while at < len(words) and 1 <= words[at] <= MAX_CELLS and len(pieces) < MAX_PIECES:
            cells, at = words[at + 1 : at + 1 + 2 * words[at]], at + 1 + 2 * words[at]
            pieces.append(list(zip(cells[::2], cells[1::2], strict=True)))
        if at == len(words) and 0 < len(pieces) == words[0] and all(len(set(cells)) == len(cells) for cells in pieces):
            return Instance(path.name, pieces)
    except ValueError:
        pass
    raise ValueError(
        f"{path} must hold the number of pieces (at most {MAX_PIECES:,}), and for each its number of cells "
        f"(at most {MAX_CELLS}) and their x and y."
    )


def workload(instances: list[Instance]) -> float:
    return sum(len(instance.pieces) for instance in instances) / USUAL_PIECES


def evaluate(program: Any, instances: list[Instance]) -> dict[str, Any]:
    return verify([program.solve(instance.text) for instance in instances], instances)


def verify(solution: Any, instances: list[Instance]) -> dict[str, Any]:
    answers = [solution] if isinstance(solution, str) else solution
    if not isinstance(answers, list) or len(answers) != len(instances) or not all(isinstance(a, str) for a in answers):
        raise ValueError(f"Expected one text for each of the {len(instances)} instances.")
    results: list[dict[str, Any]] = []
    for instance, answer in zip(instances, answers, strict=True):
        width, height, grid = place(instance, answer)
        results.append({"name": instance.name, "width": width, "height": height, "score": len(grid) / (width * height)})
    each = ", ".join(f"{result['score']:.3f} ({result['width']} x {result['height']})" for result in results[:30])
    score = statistics.fmean(result["score"] for result in results)
    return {
        "score": score,
        "feedback": f"Filled share on each instance: {each}.",
        "instances": results,
        "solution": answers,
    }


def place(instance: Instance, answer: str) -> tuple[int, int, dict[Cell, int]]:
    """The rectangle, and which piece lies on each cell."""
    words, expected = re.findall(r"[^ \t\r\n]+", answer), 2 + 4 * len(instance.pieces)
    if len(words) != expected or not all(map(INTEGER.fullmatch, words)):
        raise ValueError(f"Expected {expected} integers: W, H and four for each piece. Got {len(words)} words.")
    width, height, *moves = map(int, words)
    if not (0 < width <= MAX_LENGTH and 0 < height <= MAX_LENGTH and width * height < 1 << 63):
        raise ValueError(f"The rectangle cannot be {width} x {height}.")
    grid: dict[Cell, int] = {}
    for number, cells in enumerate(instance.pieces):
        across, up, turns, flip = moves[4 * number : 4 * number + 4]
        if turns not in range(4) or flip not in (0, 1):
            raise ValueError(f"Piece {number}: R must be from 0 to 3, and F 0 or 1.")
        for x, y in cells:
            x = -x if flip else x
            x, y = ((x, y), (y, -x), (-x, -y), (-y, x))[turns]
            if not (0 <= x + across < width and 0 <= y + up < height):
                raise ValueError(f"Piece {number} has a cell outside the rectangle, at {x + across}, {y + up}.")
            if (other := grid.setdefault((x + across, y + up), number)) != number:
                raise ValueError(f"Pieces {other} and {number} overlap at {x + across}, {y + up}.")
    return width, height, grid
