"""Run one program in the sandbox, and score it."""

import argparse
import json
from pathlib import Path

from upslope import flags
from upslope.envs.outcome import Outcome, Status
from upslope.envs.task import read_program
from upslope.terminal import Answer, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_task(parser)
    parser.add_argument("program", metavar="PROGRAM", nargs="?", type=Path, help="a Python file (default: the seed)")


def run(args: argparse.Namespace) -> Answer:
    with flags.judge(args) as judge:
        return answer(judge.score(read_program(args.program) if args.program else judge.task.seed))


def answer(outcome: Outcome) -> Answer:
    data = {name: getattr(outcome, name) for name in ("status", "score", "metrics", "feedback", "seconds")}
    data |= {"instances": outcome.instances} if outcome.instances is not None else {}
    rows = [["status", outcome.status], *([["score", repr(outcome.score)]] if outcome.score is not None else [])]
    rows += [[name, json.dumps(value)] for name, value in outcome.metrics.items()]
    return Answer(data, f"{table(rows)}\n{outcome.feedback}".rstrip(), int(outcome.status != Status.OK))
