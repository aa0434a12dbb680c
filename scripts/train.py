"""Search a task, and train a LoRA adapter on the attempts as they come. The same --out continues a run."""

import argparse
import os
import signal
import sys

from upslope import cli, search
from upslope.rl.parent import end_with
from upslope.terminal import Answer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    search.add_arguments(parser)


def run(args: argparse.Namespace) -> Answer:
    return search.run(args, learns=True)


def under_launcher() -> None:
    """Undo two things about `accelerate launch`: it allows one thread, and its death would go unnoticed."""
    import psutil

    launcher = psutil.Process(os.getppid())
    if "OMP_NUM_THREADS" not in launcher.environ():
        os.environ.pop("OMP_NUM_THREADS", None)
    end_with(launcher.pid, signal.SIGTERM)


if __name__ == "__main__":
    if "ACCELERATE_DYNAMO_BACKEND" in os.environ:  # The launcher always sets it.
        under_launcher()
    cli.main(["train", *sys.argv[1:]])
