"""Develop many different programs from unrelated words (MetaMuse). `--from` takes its run as a first population."""

import argparse
from pathlib import Path

from upslope import api, flags, search
from upslope.rl.config import IDEATION
from upslope.terminal import Answer, diversity

SETTINGS = """task param data timeout format out seed minutes tokens cost price
model checkpoint endpoint key_variable request
system thinking chat_template_kwargs
temperature context reply_tokens thinking_tokens parents edit device dtype quantization generator vllm_server vllm
cache_tokens concurrency request_seconds workers ray sandbox report_to"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--solutions",
        dest="attempts",
        metavar="N",
        default=argparse.SUPPRESS,
        help="how many in all, working or not (default: 100)",
    )
    flags.add_in_sections(parser, ["preset", *IDEATION, *SETTINGS.split()])


def run(args: argparse.Namespace) -> Answer:
    summary = api.ideate(progress=search.show, **flags.typed(args))
    onward = f"upslope train --from {Path(summary['run'])} --out NEW"
    text = search.closing(summary).replace("--attempts", "--solutions")
    return Answer(summary, f"{text}\nDiversity: {diversity(summary)[1]}. To build on them: {onward}")
