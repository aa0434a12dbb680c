"""Search a task with a frozen model, a checkpoint or an endpoint. The same --out continues a run."""

import argparse
import sys
from typing import TYPE_CHECKING, Any

from upslope import cli, flags
from upslope.terminal import Answer, duration, other_scores, say

if TYPE_CHECKING:
    from upslope.rl.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_files(parser)
    flags.add_settings(parser, flags.FIELDS)


def run(args: argparse.Namespace, learns: bool = False) -> Answer:
    from upslope.rl import loop

    summary = loop.execute(flags.settings(args), learns, show)
    return Answer(summary, closing(summary))


def show(progress: "Progress | str") -> None:
    if isinstance(progress, str):
        return say(progress)
    best = " ".join(f"{score:<12.10g}" for score in progress.best.values())
    shares = f"valid {progress.valid:4.0%}  improving {progress.improving:4.0%}"
    left = "" if progress.seconds_left is None else f"  {duration(progress.seconds_left)} left"
    say(f"step {progress.step:<4} best {best} {shares}  {progress.tokens:>9,} tokens{left}")


def closing(summary: dict[str, Any]) -> str:
    done = f"{summary['step']} steps and {summary['attempts']:,} attempts"
    done += f" (and {summary['trials']:,} tuning trials)" if summary["trials"] else ""
    lines = [f"Reached its --{summary['limit']} after {done}; change it to go on."]
    for id, task in summary["tasks"].items():
        lines.append(f"Best verified score on {id}: {task['best_score']!r} (the seed's: {task['seed_score']:.10g}).")
        lines += [f"  {label}: {scores}" for label, scores in other_scores(task)]
    adapter = f", and the adapter in {summary['checkpoint']}" if summary["checkpoint"] else ""
    return "\n".join([*lines, f"The best program and its result are in {summary['best']}{adapter}."])


if __name__ == "__main__":
    cli.main(["search", *sys.argv[1:]])
