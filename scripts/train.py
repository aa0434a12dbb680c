"""Search a task, and train a LoRA adapter on the attempts as they come. The same --out continues a run."""

if __name__ == "__main__":
    from upslope import entry

    entry.main("train")

import argparse

from upslope import search
from upslope.terminal import Answer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    search.add_arguments(parser)


def run(args: argparse.Namespace) -> Answer:
    return search.run(args, learns=True)
