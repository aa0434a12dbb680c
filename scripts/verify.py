"""Score a bare solution, without running any program."""

import argparse
import json
from pathlib import Path

from upslope import api, flags, score
from upslope.envs import files
from upslope.terminal import Answer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_task(parser)
    parser.add_argument(
        "file", metavar="SOLUTION.json", type=Path, help="the value, or an object with the key `solution`"
    )


def run(args: argparse.Namespace) -> Answer:
    with api.judge(args.name, **flags.typed(args)) as judge:
        value = files.read(args.file, json.loads)
        return score.answer(judge.verify(value.get("solution", value) if isinstance(value, dict) else value))
