"""Add a program of your own to a live or stopped run. It can be a parent from the run's next step on."""

import argparse
from pathlib import Path

from upslope import api
from upslope.envs.task import read_program
from upslope.terminal import Answer, when


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    parser.add_argument("program", metavar="PROGRAM", type=Path, help="a source file, or for a repository a patch")
    parser.add_argument("--task", metavar="ID", help="which of the run's tasks it is for")


def run(args: argparse.Namespace) -> Answer:
    result = api.add(args.run, read_program(args.program), args.task)
    return Answer(result, f"The program scores {result['score']!r}. It joins the search {when(result)}.")
