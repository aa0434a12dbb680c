"""Search a task, and train a LoRA adapter on the attempts as they come. The same --out continues a run."""

import argparse
import os
import signal
import sys
import threading
import time

from upslope import cli, search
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

    def watch() -> None:
        while os.getppid() == launcher.pid:
            time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    if "ACCELERATE_DYNAMO_BACKEND" in os.environ:  # The launcher always sets it.
        under_launcher()
    cli.main(["train", *sys.argv[1:]])
