"""What commands print."""

import os
import re
import sys
from contextlib import nullcontext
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
    tqdm = getattr(sys.modules.get("tqdm"), "tqdm", None) if sys.stderr.isatty() else None
    try:
        with tqdm.external_write_mode() if tqdm else nullcontext():  # Any progress bar makes way.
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

    def baselines(key: str) -> list[str]:
        return [f"{name} {score:.6g}" for name, score in scores.get(key, {}).items()]

    labels = {"train": "whole training set", "held_out": "held out"}
    rows = [
        [labels[name], "; ".join([one(name), f"seed {one('seed_' + name)}", *baselines(f"{name}_baselines")])]
        for name in labels
        if f"{name}_score" in scores
    ]
    return rows or ([["baselines", "; ".join(baselines("baselines"))]] if "baselines" in scores else [])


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


def spent(usage: dict[str, Any]) -> str:
    cached = f" ({usage['cached_tokens']:,} cached)" if usage["cached_tokens"] else ""
    dollars = "" if usage["dollars"] is None else f", for ${usage['dollars']:.4f}"
    return f"{usage['prompt_tokens']:,} prompt tokens{cached} and {usage['reply_tokens']:,} reply tokens{dollars}"


def when(sent: dict[str, Any]) -> str:
    return "at the run's next step" if sent["running"] else "when the run is continued"


def warnings(*results: dict[str, Any]) -> list[str]:
    return [f"Warning: {text}" for result in results for text in result["warnings"]]
