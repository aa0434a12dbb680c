"""Write a run's best program, which runs alone, with its result and its solution."""

import argparse
import sys
from pathlib import Path

from upslope import cli
from upslope.rl.export import export
from upslope.rl.run import Run
from upslope.terminal import Answer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="the run's folder")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the folder to write")


def run(args: argparse.Namespace) -> Answer:
    with Run.open(args.run) as opened:
        results = export(opened, args.out)
    scores = ", ".join(f"{id} {result['score']!r}" for id, result in results.items())
    first = next(iter(results.values()))
    return Answer({"out": str(args.out), "score": first["score"], "tasks": results}, f"Wrote {args.out}: {scores}.")


if __name__ == "__main__":
    cli.main(["export", *sys.argv[1:]])
