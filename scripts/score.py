"""Run one program in the sandbox, and score it."""

import argparse
from pathlib import Path
from typing import Any, get_args

from upslope import api, flags
from upslope.envs.errors import UserError
from upslope.envs.outcome import Outcome, Split, Status
from upslope.envs.task import read_program
from upslope.terminal import Answer, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_task(parser)
    parser.add_argument("program", metavar="PROGRAM", nargs="?", type=Path, help="a source file (default: the seed)")
    splits = "the instances to use (default: all of --data, or else those that a search uses)"
    parser.add_argument("--split", choices=get_args(Split), help=splits)


def run(args: argparse.Namespace) -> Answer:
    for word in getattr(args, "data", []):
        if word.endswith(".py") and not args.program:
            raise UserError(
                f"--data would take {word} for data. Put the program before it: score TASK {word} --data ..."
            )
    source = read_program(args.program) if args.program else None
    return answer(api.score(args.name, source, args.split, **flags.typed(args)))


def answer(outcome: Outcome) -> Answer:
    data = {name: getattr(outcome, name) for name in ("status", "score", "metrics", "feedback", "seconds")}
    data |= {"instances": outcome.instances} if outcome.instances is not None else {}
    rows = [["status", outcome.status], *([["score", repr(outcome.score)]] if outcome.score is not None else [])]
    rows += _rows(outcome.metrics)
    return Answer(data, f"{table(rows)}\n{outcome.feedback}".rstrip(), int(outcome.status != Status.OK))


def _rows(metrics: dict[str, Any], indent: str = "") -> list[list[str]]:
    rows = []
    for name, value in metrics.items():
        if isinstance(value, dict):
            rows += [[indent + name, ""], *_rows(value, indent + "  ")]
        else:
            rows.append([indent + name, f"{value:.6g}" if isinstance(value, float) else str(value)])
    return rows
