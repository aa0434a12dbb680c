"""Check a task or a suite: its seed scores, rescoring agrees, garbage is refused, and how long an evaluation takes."""

import argparse

from upslope import flags
from upslope.envs.errors import MachineError, UserError
from upslope.envs.loading import load_tasks
from upslope.envs.suites import members
from upslope.envs.verify.checks import check
from upslope.envs.verify.pool import VerifierPool
from upslope.rl import options, registry
from upslope.rl.config import Config, as_config
from upslope.rl.types import Problem
from upslope.terminal import Answer, say, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_task(parser)


def run(args: argparse.Namespace) -> Answer:
    config = as_config(options.gather(flags.typed(args)))
    if not (names := members(args.name, format=config.format)):
        return _check(args.name, config)
    results, rows = {}, []
    for name in names:
        try:
            results[name] = _check(name, config).data
            detail = "; ".join(
                f"{each['name']}: {each['detail']}" for each in results[name]["checks"] if not each["passed"]
            )
        except (UserError, MachineError) as reason:
            results[name] = {"ok": False, "refused": (detail := str(reason))}
        rows.append(
            ["ok" if results[name]["ok"] else "REFUSED" if "refused" in results[name] else "FAILED", name, detail]
        )
        say("  ".join(rows[-1]).rstrip())
    passed = sum(result["ok"] for result in results.values())
    unprotected = sum(result.get("score_protected") is False for result in results.values())
    closing = f" In {unprotected}, a program could forge its score; `check` on one says more." if unprotected else ""
    return Answer(
        {"ok": passed == len(names), "tasks": results},
        f"{passed} of {len(names)} problems pass.{closing}",
        int(passed < len(names)),
    )


def _check(name: str, config: Config) -> Answer:
    (task,) = load_tasks([name], config.param, config.data, config.timeout, format=config.format)
    findings, seed = check(task, config.sandbox)
    rows = [["ok" if finding.passed else "FAILED", finding.name, finding.detail] for finding in findings]
    if seed.score is not None and task.seed:
        rows.append(["", "an evaluation takes", f"{seed.seconds:.3g} s"])
        with VerifierPool(task, config.sandbox, workers=1) as verifier:
            for extension in registry.extensions():
                rows += [["", *row] for row in extension.check_task(Problem(task, verifier, seed))]
    passed = all(finding.passed for finding in findings)
    data = {"ok": passed, "checks": [finding._asdict() for finding in findings], "score": seed.score}
    data |= {"seconds": seed.seconds, "score_protected": task.is_protected, "notes": task.remarks}
    return Answer(data, "\n".join([table(rows), *task.remarks]), int(not passed))
