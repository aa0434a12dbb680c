"""`--report-to`, read back from the files that TensorBoard and an offline Weights & Biases write."""

import os
from pathlib import Path

import pytest
from helpers import as_json, history, upslope


def scalars(tag):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return [(event.step, event.value) for event in EventAccumulator("run/tensorboard").Reload().Scalars(tag)]


def test_a_search_reports_to_tensorboard_and_wandb_only_when_asked(guess, server):
    command = ["search", "--task", guess, "--endpoint", server.url, "--out", "run"]
    upslope(*command, "--steps", 1, "--request", "user=a-private-value")
    assert {path.name for path in Path("run").iterdir()} == {"best", "config.yaml", "run.db"}
    offline = os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    summary = as_json(*command, "--steps", 3, "--report-to", "tensorboard", "wandb", env=offline)
    assert scalars("train/best_score/guess")[1:] == [(3, pytest.approx(summary["best_score"]))]
    assert b"best_score/guess" in next(Path("run/wandb").glob("offline-*/*.wandb")).read_bytes()
    rows = {row[0]: row for row in history(Path("run"))}
    valid = [row for id, row in rows.items() if id // 10**8 == 2 and row[5] == "ok"]
    assert scalars("train/variety/guess")[0] == (2, pytest.approx(len({row[6] for row in valid}) / 32))
    assert scalars("train/best_gain/guess")[0] == (2, pytest.approx(max(row[6] - rows[row[1]][6] for row in valid)))

    # A continued run goes on with the same curves and the same W&B run. It may have one tracker alone.
    upslope(*command, "--steps", 4, "--report-to", "tensorboard")
    upslope(*command, "--steps", 5, "--report-to", "wandb", env=offline)
    for name in ("share/ok", "share/improving", "reward", "reply_tokens", "tokens"):
        assert [step for step, _ in scalars(f"train/{name}")] == [2, 3, 4]
    logs = list(Path("run/wandb").glob("offline-*/*.wandb"))
    assert len(logs) == 2 and logs[0].name == logs[1].name
    for sent in map(Path.read_bytes, logs):
        assert b"train/global_step" in sent and b"mean_rank" in sent
        assert b'"request"' not in sent and b'"vllm"' not in sent
