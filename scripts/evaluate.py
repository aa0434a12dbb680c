"""Compare a frozen checkpoint with its base model, at equal budget, on any tasks. The same command continues."""

import argparse
import sys
from statistics import fmean

from upslope import cli, flags, search
from upslope.envs.errors import UserError
from upslope.terminal import Answer, table

SETTINGS = "task param data timeout seed steps parents samples edit details tune"
MODEL = "temperature context reply_tokens thinking_tokens"
MACHINE = "device dtype generator vllm_server vllm cache_tokens workers ray sandbox"
STEPS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="RUN_OR_CHECKPOINT", help="a checkpoint, or a run for its newest")
    parser.add_argument(
        "--seeds", metavar="N", type=int, default=3, help="searches for each task and model (default: 3)"
    )
    parser.add_argument("--out", metavar="DIR", help="where the searches are kept (default: runs/evaluations)")
    flags.add_settings(parser, f"{SETTINGS} {MODEL} {MACHINE}".split())


def run(args: argparse.Namespace) -> Answer:
    from upslope.rl.evaluation import evaluate

    given = flags.settings(args)
    if not given.get("task"):
        raise UserError("Name the tasks to evaluate on with --task.")
    if not 1 <= args.seeds <= 1000:
        raise UserError("--seeds must be between 1 and 1,000.")
    result = evaluate(args.source, given, args.seeds, given.get("steps", STEPS), search.show)
    rows = [["task", "better", "base: mean (range)", "checkpoint: mean (range)", ""]]
    for id, task in result["tasks"].items():
        seen = "trained on it" if id in (result["trained_on"] or []) else ""
        better = "higher" if task["direction"] == "max" else "lower"
        for key, label in (
            ("best_scores", id),
            ("train_scores", "  whole training set"),
            ("held_out_scores", "  held out"),
        ):
            if key in task["base"]:
                notes = [better, seen] if label == id else ["", ""]
                rows.append([label, notes[0], _spread(task["base"][key]), _spread(task["checkpoint"][key]), notes[1]])
    return Answer(result, f"Best score after {result['steps']} steps, over {args.seeds} seeds:\n{table(rows)}")


def _spread(scores: list[float | None]) -> str:
    valid = [score for score in scores if score is not None]
    failed = [f"{len(scores) - len(valid)} failed"] if len(valid) < len(scores) else []
    return ", ".join([*([f"{fmean(valid):.6g} ({min(valid):.6g} to {max(valid):.6g})"] if valid else []), *failed])


if __name__ == "__main__":
    cli.main(["evaluate", *sys.argv[1:]])
