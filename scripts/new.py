"""Write a working task folder, to be changed into your own problem."""

import argparse
import shlex
from pathlib import Path

from upslope.envs import files
from upslope.envs.errors import UserError
from upslope.envs.loading import built_in_ids
from upslope.envs.task import BUILT_IN
from upslope.terminal import Answer

FILES = ("task.toml", "seed.py", "evaluate.py")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="NAME", type=Path, help="the folder to make")


def run(args: argparse.Namespace) -> Answer:
    folder = args.folder
    if str(folder) in built_in_ids():
        raise UserError(f"{folder} is the name of a built-in task. Choose another.")
    for name in FILES:
        if (folder / name).exists():
            raise UserError(f"{folder / name} exists already. Choose another name.")
    for name in FILES:
        files.write(folder / name, (BUILT_IN.with_name("template") / name).read_bytes())
    steps = "".join(f"\n  upslope {command} {shlex.quote(str(folder))}" for command in ("check", "train --task"))
    return Answer(
        {"folder": str(folder), "files": FILES}, f"Wrote {', '.join(FILES)} in {folder}. Edit them, then:{steps}"
    )
