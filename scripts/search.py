"""Search a task with a frozen model, a checkpoint or an endpoint. The same --out continues a run."""

if __name__ == "__main__":
    from upslope import entry

    entry.main("search")

import argparse
import sys
from typing import TYPE_CHECKING, Any

from upslope import flags
from upslope.rl import options
from upslope.rl.config import IDEATION
from upslope.terminal import Answer, duration, front, other_scores, say, score_of, spent, table, warnings

if TYPE_CHECKING:
    from upslope.rl.runs.budget import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="check the set-up and print the plan, without running")
    flags.add_in_sections(parser, [name for name in options.fields() if name not in IDEATION])


def run(args: argparse.Namespace, learns: bool = False) -> Answer:
    command = options.command(flags.typed(args), learns)
    if args.dry_run:
        from upslope.rl import dry_run

        plan = dry_run.plan(command)
        return Answer(plan, table(plan_rows(plan)))
    from upslope.rl import loop

    if (summary := loop.execute(command, show)) is None:
        sys.exit()  # Of several ranks, only the first prints the result.
    return Answer(summary, closing(summary))


def show(progress: "Progress | str") -> None:
    if isinstance(progress, str):
        return say(progress)
    best = " ".join(f"{score:<12.10g}" for score in progress.best.values())
    shares = f"valid {progress.valid:4.0%}  improving {progress.improving:4.0%}"
    left = "" if progress.seconds_left is None else f"  {duration(progress.seconds_left)} left"
    dollars = "" if progress.dollars is None else f"  ${progress.dollars:.2f}"
    gap = "" if progress.gap is None else f"  gap {progress.gap:.1e}"
    say(f"step {progress.step:<4} best {best} {shares}  {progress.tokens:>9,} tokens{dollars}{gap}{left}")
    if progress.failure:
        say(f"  No reply was valid. {progress.failure}")


def plan_rows(plan: dict[str, Any]) -> list[list[str]]:
    config, memory = plan["config"], plan["memory"] or {}
    rows = [
        ["run", f"{plan['run']} ({'continued' if plan['continues'] else 'new'})"],
        ["model", config["model"]],
        ["preset", config["preset"] or "none"],
        ["device", plan["device"]],
        ["generator", config["endpoint"] or config["vllm_server"] or config["generator"]],
        ["memory", ", ".join(f"{name} {size:.1f} GiB" for name, size in memory.items()) or "the server's"],
        [
            "tokens",
            f"context {config['context']:,}, reply {config['reply_tokens']:,}, batch {config['batch_tokens']:,}",
        ],
        ["step", f"{config['parents']} parents x {config['samples']} {config['edit']} edits"],
        ["sandbox", plan["sandbox"]],
    ]
    if cost := plan["cost"]:
        whole = (
            f", and {cost['steps']:,} steps about ${cost['steps'] * cost['usual_step']:.2f}" if cost["steps"] else ""
        )
        rows.append(
            ["cost", f"a step about ${cost['usual_step']:.4f} and at first at most ${cost['worst_step']:.4f}{whole}"]
        )
    for id, task in plan["tasks"].items():
        worst = (
            f"scoring a step takes at most {duration(task['worst_step_seconds'])} on {task['workers']} local workers"
        )
        rows.append([id, f"seed {task['seed_score']:.10g}; {worst}"])
    return rows


def closing(summary: dict[str, Any]) -> str:
    done = f"{summary['step']} steps and {summary['attempts']:,} attempts"
    done += f" (and {summary['trials']:,} tuning trials)" if summary["trials"] else ""
    lines = [f"Reached its --{summary['limit']} after {done}; change it to go on."]
    lines += [f"It has used {spent(summary['usage'])}."] if summary["usage"]["reply_tokens"] else []
    for id, task in summary["tasks"].items():
        best = f"Best {'verified' if task['score_protected'] else 'reported'} score on {id}"
        lines += [*warnings(task), f"{best}: {score_of(task, 'best')}. The seed's: {score_of(task, 'seed')}."]
        lines += [f"  {label}: {scores}" for label, scores in (*other_scores(task), *front(task)[:1])]
    adapter = f", and the adapter in {summary['checkpoint']}" if summary["checkpoint"] else ""
    return "\n".join([*lines, f"The best program and its result are in {summary['best']}{adapter}."])
