"""Show where a run stands, also while it runs."""

import argparse
from pathlib import Path
from typing import Any

from upslope.rl.runs import interventions
from upslope.rl.runs.run import Run, is_running
from upslope.terminal import Answer, diversity, duration, front, other_scores, score_of, spent, table, warnings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="the run's folder")


def run(args: argparse.Namespace) -> Answer:
    with Run.open(args.run) as opened:
        summary = opened.summary()
    summary["running"] = is_running(args.run)
    summary["waiting"] = len(interventions.waiting(args.run))
    statuses = ", ".join(f"{count:,} {status}" for status, count in summary["statuses"].items())
    statuses += f"; {summary['truncated']:,} of the no_edit were truncated" if summary["truncated"] else ""
    seconds = summary["seconds"]
    parts = ", ".join(f"{part} {duration(spent)}" for part, spent in seconds.items())
    rows = [
        ["run", f"{summary['run']} ({summary['command']}, {'running' if summary['running'] else 'not running'})"],
        ["model", summary["model"]],
        ["preset", summary["preset"] or "none"],
        *([kind, name] for kind, name in summary["plugins"].items()),
        ["step", str(summary["step"])],
        ["attempts", f"{summary['attempts']:,}" + (f" ({statuses})" if statuses else "")],
        *([["tuning trials", f"{summary['trials']:,}"]] if summary["trials"] else []),
        *(
            row
            for id, task in summary["tasks"].items()
            for row in ([id, _scores(task)], *other_scores(task), *front(task), diversity(task))
        ),
        *([f"from step {each['step']}", each["text"]] for each in summary["interventions"]),
        *([["waiting", f"{summary['waiting']} hints or programs, for the next step"]] if summary["waiting"] else []),
        ["spent", spent(summary["usage"])],
        ["time", f"{duration(sum(seconds.values()))} ({parts})"],
        ["sandbox", summary["sandbox"]],
        ["checkpoint", summary["checkpoint"] or "none"],
    ]
    return Answer(summary, "\n".join([*warnings(*summary["tasks"].values()), table(rows)]))


def _scores(task: dict[str, Any]) -> str:
    better = "higher" if task["direction"] == "max" else "lower"
    best, seed = score_of(task, "best"), score_of(task, "seed")
    return f"best {best} from step {task['best_step']}; seed {seed}; {better} is better"
