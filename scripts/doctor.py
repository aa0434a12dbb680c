"""Check that this machine can train: its sandbox, driver and libraries, a sample, an update, and the next sample."""

import argparse

from upslope import flags
from upslope.rl import doctor, options
from upslope.terminal import Answer, say

VERDICTS = {True: "ok", False: "FAILED", None: ""}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_settings(parser, doctor.SETTINGS)


def run(args: argparse.Namespace) -> Answer:
    findings = []
    for finding in doctor.examine(options.gather(flags.typed(args))):
        say(f"{VERDICTS[finding.passed]:7}{finding.name:10}{finding.seconds:5.1f} s  {finding.detail}")
        findings.append(finding)
    passed = all(finding.passed for finding in findings)
    text = "This machine can train." if passed else "Something is wrong. To report a bug, paste these lines into it."
    return Answer({"ok": passed, "checks": [finding._asdict() for finding in findings]}, text, int(not passed))
