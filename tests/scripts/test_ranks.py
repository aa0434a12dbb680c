"""Two real processes under `accelerate launch`."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
import safetensors.torch
from helpers import (
    BIN,
    GUESS_VERIFIER,
    ROOT,
    all_gone,
    descendants,
    free_port,
    history,
    make_task,
    started,
    training,
    upslope,
    weights,
)

from upslope.rl.runs.run import Run

RANKED = "import os, time\n" + GUESS_VERIFIER.replace('"gap": 1 - x', '"rank": os.environ.get("RANK")').replace(
    "    return verify", "    time.sleep(0.02)\n    return verify"
)


def launch(*options):
    ranks = ["--multi_gpu", "--num_processes", 2, "--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
    return list(
        map(str, [BIN / "accelerate", "launch", *ranks, ROOT / "scripts/train.py", "--device", "cpu", *options])
    )


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def test_two_ranks_share_the_work_agree_with_one_and_resume(tmp_path, tiny):
    options = ["--task", make_task(tmp_path / "t", verifier=RANKED), "--model", tiny, "--steps", 6, "--no-tune"]
    options += ["--checkpoint-every", 3, "--batch-tokens", 150, "--loss", "grpo", "--out"]
    done = subprocess.run(launch(*options, "whole", "--json"), capture_output=True, text=True)
    assert json.loads(done.stdout).get("attempts") == 144, done.stdout + done.stderr
    assert [figures["processes"] for figures in training("whole")] == [
        2
    ] * 6  # Each checkpoint compared their adapters.
    with Run.open(Path("whole")) as run:
        assert {run.db.details(attempt.id).metrics["rank"] for attempt in run.db.top("t", 999)} == {"0", "1"}

    upslope("train", *options, "alone")
    assert history(Path("alone")) == history(Path("whole"))
    for name in ("loss", "gradient_norm"):
        assert [f[name] for f in training("whole")] == pytest.approx([f[name] for f in training("alone")], abs=1e-4)
    ours, alone = (safetensors.torch.load(weights(run)) for run in ("whole", "alone"))
    assert all((ours[name] - alone[name]).norm() < 0.01 * alone[name].norm() for name in alone)

    with started(*launch(*options, "broken")) as process:
        assert any(line.startswith("step 4 ") for line in process.stdout)
        everyone = descendants(process)
        os.kill(next(each.pid for each in everyone if each.environ().get("RANK") == "1"), signal.SIGKILL)
        assert all_gone(everyone, seconds=60)
    subprocess.run(launch(*options, "broken"), capture_output=True, check=True)
    assert history(Path("broken")) == history(Path("whole")) and weights("broken") == weights("whole")


def test_a_slow_candidate_does_not_time_out_a_collective(tmp_path, tiny):
    """Collectives get 8 seconds, and one candidate of the second step, between two updates, takes 12."""
    slow = (
        GUESS_VERIFIER.replace("    return verify", "    stall()\n    return verify")
        + """
import pathlib, time
def stall():
    if list(pathlib.Path("../run/checkpoints").glob("step-*")) and not pathlib.Path("../stalled").exists():
        pathlib.Path("../stalled").touch()
        time.sleep(12)
"""
    )
    options = [
        "--task",
        make_task(tmp_path / "t", verifier=slow),
        "--model",
        tiny,
        "--steps",
        2,
        "--checkpoint-every",
        1,
    ]
    done = subprocess.run(launch(*options, "--collective-seconds", 8, "--out", "run"), capture_output=True, text=True)
    assert done.returncode == 0 and Path("stalled").exists() and len(training("run")) == 2, done.stderr
