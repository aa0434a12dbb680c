"""Check a task: its seed scores, rescoring agrees, garbage is refused, and how long an evaluation takes."""

import argparse
from random import Random

from upslope import flags
from upslope.envs.checks import check
from upslope.rl.edits import line
from upslope.rl.edits.plan import NoEdit
from upslope.terminal import Answer, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_task(parser)


def run(args: argparse.Namespace) -> Answer:
    findings, seed = check(lambda: flags.judge(args))
    rows = [["ok" if finding.passed else "FAILED", finding.name, finding.detail] for finding in findings]
    if seed.score is not None:
        rows.append(["", "an evaluation takes", f"{seed.seconds:.3g} s"])
        try:
            line.plan(flags.judge(args).task.seed, Random())
        except NoEdit as reason:
            rows.append(["", "for a small model", f"the seed does not suit `line` edits: {reason}"])
    passed = all(finding.passed for finding in findings)
    data = {"ok": passed, "checks": [finding._asdict() for finding in findings], "score": seed.score}
    return Answer(data | {"seconds": seed.seconds}, table(rows), int(not passed))
