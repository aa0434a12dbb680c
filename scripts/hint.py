"""Give a live or stopped run some advice. It is in every prompt from the run's next step on."""

import argparse

from upslope import api
from upslope.envs.errors import UserError
from upslope.terminal import Answer, when


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    parser.add_argument("text", metavar="TEXT", nargs="?", help="the advice")
    parser.add_argument("--clear", action="store_true", help="withdraw the earlier hints instead")
    parser.add_argument("--task", metavar="ID", help="only for this one of the run's tasks")


def run(args: argparse.Namespace) -> Answer:
    if args.clear == (args.text is not None):
        raise UserError("Give either the text of a hint, or --clear.")
    result = api.hint(args.run, args.text, args.task)
    return Answer(result, f"{'The hints end' if args.clear else 'The hint takes effect'} {when(result)}.")
