"""The `pareto` reward, for a task with several objectives."""

import math
from collections.abc import Sequence

from upslope.buffers import pareto
from upslope.buffers.population import Standings
from upslope.buffers.records import Attempt
from upslope.envs.task import Task
from upslope.rl.rewards import rank
from upslope.rl.rewards.penalties import penalty


def reward(parent: Attempt, children: Sequence[Attempt], *, task: Task, standings: Standings) -> list[float]:
    """A child that moves the front outwards earns between 0.5 and 1, by how far. Others earn up to 0.25."""
    if not standings.front:
        return rank.reward(parent, children, standings=standings)
    front = [point for point, _ in standings.front]
    points = [pareto.point_of(task.spec.objectives, child.score, child.metrics) for child in children]
    # Objectives have different units. Each is measured by its range on the front, or else by its range in this group.
    everyone = zip(*front, *filter(None, points), strict=True)
    scales = [
        max(known) - min(known) or max(each) - min(each) or 1.0
        for known, each in zip(zip(*front, strict=True), everyone, strict=True)
    ]
    level = pareto.point_of(task.spec.objectives, parent.score, parent.metrics)

    def earned(child: Attempt, point: pareto.Point | None) -> float:
        if point is None:
            return penalty(child)
        if point == level:  # An edit that changes nothing must not earn its parent's place.
            return 0.0
        distance = pareto.advance(point, front, scales)
        return 0.5 + math.atan(distance) / math.pi if distance > 0 else 0.25 / (1 - distance)

    return list(map(earned, children, points))
