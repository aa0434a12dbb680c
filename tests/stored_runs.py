"""Makes the archives of runs in tests/data. Run it with a release's own Python and libraries, in an empty folder:

python PATH/tests/stored_runs.py
"""

import multiprocessing
import os
import random
import shutil
import signal
import tarfile
from importlib.metadata import version
from pathlib import Path

from helpers import chat_server, upslope

MODEL = "tests/tiny"  # Named like a model on the Hub, so that the run holds no path to it.
OFFLINE = {"HF_HUB_CACHE": "models", "HF_HUB_OFFLINE": "1"}
# Python 3.11 and 3.14 print each of these statements differently.
STATEMENTS = ['label = f"{n:\'>10}"', 'label = "\\U0001fae8"']


def one_for_each_statement():
    left = iter(STATEMENTS)
    return lambda _: (
        f"```\ndef pack(n):\n    {next(left)}\n    return circles_at(np.arange(n) / n, np.ones(n) / 2)\n```"
    )


def any_number(body):
    return f" {random.Random(body['seed']).uniform(0.1, 0.9):.2f}\n"


def store_model():
    from models import make_tiny

    folder = Path("models", "models--" + MODEL.replace("/", "--"))
    make_tiny(folder / "snapshots" / (commit := "0" * 40))
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text(commit)


def train_until_killed():
    """It leaves the checkpoint of step 2, and step 3's update to be redone."""
    from upslope import api

    def report(progress):
        if getattr(progress, "step", None) == 3:
            os.kill(os.getpid(), signal.SIGKILL)

    settings = {"task": ["circle-packing"], "model": MODEL, "lora_rank": 2, "checkpoint_every": 2, "edit": "line"}
    api.train(progress=report, steps=4, tune=False, out="train", **settings)


if __name__ == "__main__":
    os.environ |= OFFLINE | {"OMP_NUM_THREADS": "1"}
    store_model()
    (trainer := multiprocessing.get_context("spawn").Process(target=train_until_killed)).start()
    trainer.join()
    shutil.copytree("train", "redone")
    upslope("train", "--out", "redone", "--steps", 3)
    shutil.copy("redone/checkpoints/step-000003/adapter_model.safetensors", "step-3.safetensors")

    tasks = [line.split()[0] for line in upslope("tasks").stdout.splitlines()[1:]]
    with chat_server(any_number) as server:
        options = ["--edit", "line", "--parents", len(tasks), "--samples", 2, "--steps", 1]
        upslope("search", "--task", *tasks, "--endpoint", server.url, *options, "--out", "every-task")
    with chat_server(one_for_each_statement()) as server:
        options = ["--edit", "rewrite", "--parents", 1, "--samples", len(STATEMENTS), "--steps", 1]
        upslope("search", "--task", "circle-packing", "--endpoint", server.url, *options, "--out", "fingerprints")

    with tarfile.open(f"runs-{version('upslope')}.tar.xz", "w:xz") as archive:
        for name in ("models", "train", "step-3.safetensors", "every-task", "fingerprints"):
            archive.add(name)
