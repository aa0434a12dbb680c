"""Write what a run found: programs that run alone, scored again, and on request the model or all attempts."""

import argparse
import sys

from upslope import api, cli, flags
from upslope.rl.exports import FORMS
from upslope.terminal import Answer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    parser.add_argument("--out", metavar="DIR", required=True, help="the folder to write")
    forms = f"any of {', '.join(FORMS)} (default: program)"
    parser.add_argument(
        "--as", dest="forms", metavar="FORM", nargs="+", type=str.lower, default=["program"], help=forms
    )
    parser.add_argument(
        "--top", metavar="K", type=flags.count, default=1, help="this many programs that behave differently"
    )


def run(args: argparse.Namespace) -> Answer:
    result = api.export(args.run, args.out, args.forms, args.top)
    lines = [f"Wrote {args.out}."]
    for id, task in result["tasks"].items():
        if task["rescored"] is None:
            lines.append(f"{id}: {task['score']!r}. Not rescored: the task has changed or gone, or has no program yet.")
        else:
            same = task["rescored"] == task["run_score"]
            lines.append(
                f"{id}: {task['rescored']!r} when rescored"
                + ("." if same else f", and {task['run_score']!r} in the run.")
            )
    return Answer(result, "\n".join([*lines, *(f"{form}: {result[form]}" for form in FORMS if form in result)]))


if __name__ == "__main__":
    cli.main(["export", *sys.argv[1:]])
