"""Write a run, an evaluation or a study as one HTML page that works offline. It may still be going on."""

import argparse

from upslope import api
from upslope.terminal import Answer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the folder of a run, an evaluation or a study")
    parser.add_argument("--out", metavar="FILE.html", help="the file to write (default: RUN/report.html)")


def run(args: argparse.Namespace) -> Answer:
    path = api.report(args.run, args.out)
    return Answer({"out": str(path), "bytes": path.stat().st_size}, f"Wrote {path}.")
