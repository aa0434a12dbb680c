"""What commands print."""

import os
import re
import sys
from typing import Any, NamedTuple, TextIO

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
FRONT_ROWS = 8


class Answer(NamedTuple):
    data: dict[str, Any]  # For --json.
    text: str
    status: int = 0


def say(text: str, stream: TextIO | None = None) -> None:
    """Print text that may hold a program's output, so that none of it can steer the terminal."""
    stream = stream or sys.stdout
    printable = CONTROL.sub(lambda found: repr(found[0])[1:-1], text)
    try:
        print(printable, file=stream, flush=True)
    except BrokenPipeError:  # The reader has gone, as `head` does. That is no reason to stop a run.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}h{minutes % 60:02}m" if minutes >= 60 else f"{minutes}m{rest:02}s"


def other_scores(scores: dict[str, Any]) -> list[list[str]]:
    """Rows for the best program's and the seed's scores on instances that the search does not see."""

    def one(name: str) -> str:
        score, status = scores[f"{name}_score"], scores[f"{name}_status"]
        return f"{score:.10g}" if score is not None else str(status or "not measured yet")

    labels = {"train": "whole training set", "held_out": "held out"}
    return [[labels[name], f"{one(name)}; seed {one('seed_' + name)}"] for name in labels if f"{name}_score" in scores]


def diversity(task: dict[str, Any]) -> list[str]:
    return [
        "diversity",
        f"{task['diversity']:,} distinct, {task['diversity_no_worse_than_seed']:,} no worse than the seed",
    ]


def front(task: dict[str, Any]) -> list[list[str]]:
    """Rows for a Pareto front. Of a long one, they show both ends and some programs between them."""
    records = task.get("pareto", [])
    places = sorted({round(n * (len(records) - 1) / (FRONT_ROWS - 1)) for n in range(FRONT_ROWS)}) if records else []
    rows = [["Pareto front", f"{len(records):,} programs"]] if records else []
    for record in (records[place] for place in places):
        values = record["metrics"] | {"score": record["score"]}
        rows.append(
            [f"  attempt {record['id']}", ", ".join(f"{name} {values[name]:.6g}" for name in task["objectives"])]
        )
    return rows


def score_of(scores: dict[str, Any], which: str) -> str:
    """The best program's score or the seed's, with its spread if it is a mean."""
    score, spread = scores[f"{which}_score"], scores[f"{which}_spread"]
    if interval := scores.get(f"{which}_interval"):
        runs = scores[f"{which}_runs"]
        return f"{score:.4g} times as fast (95% interval {interval[0]:.4g} to {interval[1]:.4g}, {runs} pairs of runs)"
    if spread is None:
        return repr(score)
    return f"{score:.6g} (mean of {scores[f'{which}_runs']} runs, standard deviation {spread:.2g})"


def warnings(*results: dict[str, Any]) -> list[str]:
    return [f"Warning: {text}" for result in results for text in result["warnings"]]
