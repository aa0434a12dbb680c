"""Show one attempt: its outcome and reward, its prompt, the reply, and what that changed."""

import argparse

from upslope import api
from upslope.rl.runs.showing import name_of
from upslope.terminal import Answer, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    parser.add_argument("attempt", metavar="ID", nargs="?", help="an id, or STEP.GROUP.SAMPLE (default: the best)")
    parser.add_argument("--task", metavar="ID", help="whose best to show, in a run of several tasks")


def run(args: argparse.Namespace) -> Answer:
    it = api.show(args.run, args.attempt, args.task)
    rows = [["attempt", f"{it['name']} (id {it['id']}) of {it['task']}"], ["author", it["author"]]]
    rows += [[name, name_of(it[name])] for name in ("parent", "twin") if it[name] is not None]
    rows += [["status", it["status"] or "not scored yet"]]
    names = ("score", "parent_score", "reward", "advantage", "tokens")
    rows += [[name.replace("_", "'s "), repr(it[name])] for name in names if it[name] is not None]
    rows += [[name, str(value)[:200]] for name, value in it["metrics"].items()]
    parts = {f"Message {n} ({each['role']})": each["content"] for n, each in enumerate(it["messages"], 1)}
    parts = {"Prompt": it["prompt"]} if len(parts) == 1 else parts
    parts |= {"Reply": it["reply"], "Diff": it["diff"], "Program": it["source"] if it["diff"] is None else None}
    sections = [
        f"== {title}\n{text.rstrip()}" for title, text in (parts | {"Feedback": it["feedback"]}).items() if text
    ]
    return Answer(it, "\n\n".join([table(rows), *sections]))
