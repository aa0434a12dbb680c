"""Compare frozen checkpoints with their base model, at equal budget, on any tasks. The same command continues."""

if __name__ == "__main__":
    from upslope import entry

    entry.main("evaluate")

import argparse
from typing import Any

from upslope import flags, search
from upslope.envs.errors import UserError
from upslope.rl import options
from upslope.rl.analysis import evaluation, tables
from upslope.rl.report.publishing import published
from upslope.terminal import Answer, table

SETTINGS = (
    "task param data timeout format seed steps parents samples edit prompt sampler refiner details tune warm_start"
)
MODEL = "system thinking chat_template_kwargs temperature context reply_tokens thinking_tokens"
MACHINE = "device dtype quantization generator vllm_server vllm cache_tokens workers ray sandbox"
PUBLISHED = "CSV tables are in {0}/tables, and figures in {0}/figures."
NO_PARENTS = (
    "{id}: replies were not compared, as there is no unseen program to edit. --parents-from can name more runs."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", metavar="RUN_OR_CHECKPOINT", nargs="+", help="checkpoints, or runs for their newest")
    for name, text in (
        ("seeds", "searches for each task and model"),
        ("along", "how many of a run's checkpoints to take, evenly spread"),
        ("k", "the k of Score@k, Avg@k and the best of k replies"),
        ("held_out_parents", "how many programs each model edits"),
    ):
        default = evaluation.Plan._field_defaults[name]
        parser.add_argument(
            options.flag(name), metavar="N", type=flags.count, default=default, help=f"{text} (default: {default})"
        )
    parser.add_argument("--only", metavar="|".join(evaluation.PARTS), type=str.lower, help="make one comparison alone")
    parser.add_argument(
        "--parents-from",
        metavar="RUN",
        nargs="+",
        default=[],
        help="runs with programs to edit (default: a new search)",
    )
    parser.add_argument("--jobs", metavar="N", type=flags.count, help="searches at a time (default: what fits)")
    parser.add_argument("--out", metavar="DIR", help="where the searches are kept (default: runs/evaluations)")
    flags.add_settings(parser, [name for name in f"{SETTINGS} {MODEL} {MACHINE}".split() if name in options.fields()])


def run(args: argparse.Namespace) -> Answer:
    if not (given := options.gather(flags.typed(args))).get("task"):
        raise UserError("Name the tasks to evaluate on with --task.")
    plan = evaluation.Plan(*(getattr(args, name) for name in evaluation.Plan._fields))
    result = published(evaluation.evaluate(args.sources, given, search.show, plan))
    lines = [compared(result, "base")] if result["tasks"] else []
    for arm, means in result["over_tasks"].items():
        figures = ", ".join(f"{tables.LABELS[name].format(k=args.k)} {mean:.4g}" for name, mean in means.items())
        if figures and len(result["tasks"]) > 1:
            lines.append(f"Over all tasks, {arm}: {figures}.")
    for id, replies in result["replies"].items():
        lines += ["", table(tables.reply_rows(id, replies)) if replies["stages"] else NO_PARENTS.format(id=id)]
    if any(replies["stages"] for replies in result["replies"].values()):
        lines += ["", tables.REPLY_LEGEND]
    for arm, ids in result["trained_on_by_arm"].items():
        seen = ", ".join(result["seen_by_arm"][arm]) or "none"
        known = f"was trained on {', '.join(ids or ['nothing'])}. Of the tasks here, it has seen: {seen}"
        lines.append(f"The arm {arm} {'has no run to say what it was trained on' if ids is None else known}.")
    return Answer(result, "\n".join([*lines, PUBLISHED.format(result["out"])]))


def compared(result: dict[str, Any], reference: str) -> str:
    parts = [table(tables.rows(id, task, result["k"], reference)) for id, task in result["tasks"].items()]
    closing = [tables.legend(reference), *tables.findings(result["tasks"], reference)]
    return "\n\n".join(["", *parts, "\n".join(closing)])[1:]
