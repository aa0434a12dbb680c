"""Run the arms of a study file side by side, and compare them in one table. The same command continues."""

import argparse

from upslope import evaluate, flags, search
from upslope.rl import options
from upslope.rl.analysis import study
from upslope.rl.report.publishing import published
from upslope.terminal import Answer

SETTINGS = "steps minutes param data model device dtype quantization endpoint workers sandbox"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="STUDY", help=f"a YAML file, or one of: {', '.join(study.shipped())}")
    parser.add_argument("--out", metavar="DIR", help="where the runs are kept (default: runs/STUDY)")
    parser.add_argument("--seeds", metavar="N", type=flags.count, help="use only the study's first N seeds")
    parser.add_argument("--jobs", metavar="N", type=flags.count, help="runs at a time (default: what fits)")
    flags.add_settings(parser, SETTINGS.split())


def run(args: argparse.Namespace) -> Answer:
    result = published(study.conduct(args.name, options.gather(flags.typed(args)), search.show, args.jobs, args.seeds))
    return Answer(
        result, evaluate.compared(result, result["against"]) + "\n" + evaluate.PUBLISHED.format(result["out"])
    )
