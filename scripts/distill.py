"""Train an adapter on the improving edits of any runs, such as a hosted model's. The same command continues."""

import argparse
import shlex

from upslope import api, flags, search
from upslope.rl import distilling
from upslope.terminal import Answer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", nargs="+", help="the runs to learn from")
    parser.add_argument("--out", metavar="DIR", required=True, help="the folder for the adapter")
    parser.add_argument("--task", metavar="ID", nargs="+", help="learn only from these tasks, to keep others unseen")
    for name, default, text in (
        ("epochs", distilling.EPOCHS, "passes over the edits"),
        ("batch", distilling.BATCH, "edits in one update"),
    ):
        parser.add_argument(
            f"--{name}", metavar="N", type=flags.count, default=default, help=f"{text} (default: {default})"
        )
    flags.add_settings(parser, distilling.SETTINGS)


def run(args: argparse.Namespace) -> Answer:
    result = api.distill(args.runs, progress=search.show, epochs=args.epochs, batch=args.batch, **flags.typed(args))
    lines = [f"The adapter has learnt from {result['edits']:,} edits in {result['steps']:,} steps."]
    if result["too_long"]:
        lines.append(f"{result['too_long']:,} more were left out, as they do not fit the context.")
    if result["trained_on"]:
        lines.append(f"It has seen these tasks: {', '.join(result['trained_on'])}.")
    lines.append(f"To use it: upslope search --task TASK --checkpoint {shlex.quote(result['out'])}")
    return Answer(result, "\n".join(lines))
