"""The Pareto front of a task with several objectives: the programs that no other beats or equals on all of them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Point = tuple[float, ...]  # A program's objectives, each negated if need be so that higher is better.
Front = list[tuple[Point, int]]  # Points with their attempts' ids, the oldest first.


def point_of(objectives: Mapping[str, str], score: float | None, metrics: Mapping[str, Any]) -> Point | None:
    values = [score if name == "score" else metrics.get(name) for name in objectives]
    if score is None or not all(isinstance(value, int | float) for value in values):
        return None
    signs = [1 if direction == "max" else -1 for direction in objectives.values()]
    return tuple(sign * float(value or 0) for sign, value in zip(signs, values, strict=True))


def with_point(front: Front, point: Point, id: int) -> Front:
    if any(_covers(other, point) for other, _ in front):
        return front
    return [*((other, each) for other, each in front if not _covers(point, other)), (point, id)]


def front_of(points: Iterable[tuple[Point, int]]) -> Front:
    """Taken from the best down, a point can only be covered by one that is already on the front."""
    front: Front = []
    for point, id in sorted(points, key=lambda each: (each[0], -each[1]), reverse=True):
        if not any(_covers(other, point) for other, _ in reversed(front)):
            front.append((point, id))
    return sorted(front, key=lambda each: each[1])


def advance(point: Point, front: Sequence[Point], scales: Sequence[float]) -> float:
    """How far a point lies beyond a front, or behind it if negative. This is the additive epsilon indicator."""
    return min(max((a - b) / scale for a, b, scale in zip(point, other, scales, strict=True)) for other in front)


def _covers(one: Point, other: Point) -> bool:
    return all(a >= b for a, b in zip(one, other, strict=True))
