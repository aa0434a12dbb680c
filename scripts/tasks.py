"""List the built-in tasks, with their seeds' scores and the best values that could be checked."""

import argparse

from upslope.envs.loading import built_in_ids, load_tasks
from upslope.terminal import Answer, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> Answer:
    tasks = load_tasks(built_in_ids())
    listed = [
        {"id": task.id, "title": task.spec.title, "direction": task.spec.direction, "params": task.spec.params}
        | {"seed_score": task.spec.known.seed, "best_known": task.spec.known.best, "source": task.spec.known.source}
        for task in tasks
    ]
    rows = [["id", "goal", "seed", "best known", "source"]]
    for task in tasks:
        seed, best, source = task.spec.known.seed, task.spec.known.best, task.spec.known.source
        rows.append([task.id, task.spec.direction, f"{seed:.6g}", "" if best is None else f"{best:.10g}", source])
    return Answer({"tasks": listed}, table(rows))
