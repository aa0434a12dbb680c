"""List the built-in tasks."""

import argparse

from upslope.envs.task import built_in_ids, load_tasks
from upslope.terminal import Answer, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> Answer:
    tasks = [
        {"id": task.id, "title": task.spec.title, "direction": task.spec.direction, "params": task.spec.params}
        for task in load_tasks(built_in_ids())
    ]
    return Answer({"tasks": tasks}, table([[str(task[key]) for key in ("id", "direction", "title")] for task in tasks]))
