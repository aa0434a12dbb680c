"""Write what a run found: programs that run alone, scored again, and on request the model or all attempts."""

if __name__ == "__main__":
    from upslope import entry

    entry.main("export")

import argparse

from upslope import api, flags
from upslope.rl.exports import FORMS
from upslope.terminal import Answer, other_scores, score_of, warnings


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
    parser.add_argument("--with-data", action="store_true", help="also copy your --data files, or your repository")


def run(args: argparse.Namespace) -> Answer:
    result = api.export(args.run, args.out, args.forms, args.top, args.with_data)
    lines = [*warnings(result), f"Wrote {args.out}."]
    for id, task in result["tasks"].items():
        if task["rescored"] is None:
            again = "Not rescored: the task has changed or gone, or the program does not run now."
        else:
            same = task["rescored"] == task["score"]
            again = f"The program gets {'the same' if same else repr(task['rescored'])} when rescored."
        lines.append(f"{id}: {score_of(task, 'best')}. {again}")
        lines += [f"  {label}: {scores}" for label, scores in other_scores(task)]
        lines += [f"  Pareto front: {task['pareto']}"] if "pareto" in task else []
    return Answer(result, "\n".join([*lines, *(f"{form}: {result[form]}" for form in FORMS if form in result)]))
