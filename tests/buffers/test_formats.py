"""Runs that earlier releases stored."""

import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import stored_runs
import yaml
from helpers import ROOT, as_json, chat_server, history, refusal, upslope

from upslope import api
from upslope.buffers.schema import FORMAT


@pytest.fixture
def old():
    Path("run").mkdir()
    with closing(sqlite3.connect("run/run.db")) as db:
        db.executescript((ROOT / "tests/data/format-1.sql").read_text())
    return Path("run")


def test_format_1_is_read_whole_and_left_as_it_is(old):
    stored, status = (old / "run.db").read_bytes(), as_json("status", old)
    scores = {row[6] for row in history(old)[1:] if row[6] is not None}
    assert (status["step"], status["attempts"], status["diversity"]) == (2, 12, len(scores))
    assert as_json("export", old, "--out", "out", "--top", 2)["tasks"]["circle-packing"]["rescored"] == max(scores)
    upslope("report", old)
    with api.open_run(old) as run:
        assert all(each.prompt and each.reply for each in run.attempts(origin="reply"))
    assert "data:image/png" in (old / "report.html").read_text() and (old / "run.db").read_bytes() == stored


def test_format_1_is_migrated_and_continued_with_its_own_settings(old):
    before, diversity = history(old), as_json("status", old)["diversity"]
    with chat_server(lambda body: " 0.123\n") as server:
        summary = as_json("search", "--out", old, "--steps", 3, "--endpoint", server.url)
    assert (summary["attempts"], summary["trials"]) == (18, 0) and summary["diversity"] >= diversity > 1
    assert history(old)[: len(before)] == before
    with closing(sqlite3.connect(old / "run.db")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (FORMAT,)


@pytest.fixture(params=["0.1.0", "0.3.0", "0.5.0"])
def stored(request, monkeypatch):
    """The runs that stored_runs.py made with that release. The first two are from Python 3.11 and torch 2.13."""
    with tarfile.open(ROOT / f"tests/data/runs-{request.param}.tar.xz") as archive:
        archive.extractall()
    for name, value in stored_runs.OFFLINE.items():
        monkeypatch.setenv(name, value)
    return request.param


def adapter(path):
    return np.concatenate([weight.ravel() for _, weight in sorted(safetensors.numpy.load_file(path).items())])


def test_a_killed_training_goes_on_from_its_optimiser_state_as_its_own_release_did(stored):
    before = history(Path("train"))
    summary = as_json("train", "--out", "train", "--steps", 4, "--checkpoint-every", 1)
    assert summary["step"] == 4 and history(Path("train"))[: len(before)] == before
    start, redone, last = (adapter(f"train/checkpoints/step-00000{n}/adapter_model.safetensors") for n in (2, 3, 4))
    expected = adapter("step-3.safetensors")
    # 0.3.0 counted masked forced prefixes in the loss's average, so its gradient was a little smaller.
    tolerance = {"0.1.0": 1e-3, "0.3.0": 0.05, "0.5.0": 1e-3}[stored]
    assert np.linalg.norm(redone - expected) < tolerance * np.linalg.norm(expected - start) and (last != redone).any()


def test_a_search_on_every_built_in_task_is_reported_and_exported_and_can_be_built_on(stored):
    before, tasks = history(Path("every-task")), as_json("status", "every-task")["tasks"]
    upslope("report", "every-task")
    exported = as_json("export", "every-task", "--out", "out")["tasks"]
    scores = {id: task["best_score"] for id, task in tasks.items()}
    assert len(tasks) > 10 and {id: exported[id]["score"] for id in tasks} == scores
    renewed = {"bin-packing": None, "cache": None} if stored < "0.5" else {}  # These have other instances now.
    assert {id: exported[id]["rescored"] for id in tasks} == pytest.approx(scores | renewed)
    assert Path("out/cache/mapping.py").exists()
    with chat_server(stored_runs.any_number) as server:
        command = ["search", "--endpoint", server.url]
        if renewed:
            assert "of bin-packing changed" in refusal(*command, "--out", "every-task", "--steps", 2)
        again = as_json(*command, "--from", "every-task", "--steps", 0, "--out", "new")["tasks"]
        assert renewed or as_json(*command, "--out", "every-task", "--steps", 2)["step"] == 2
    assert history(Path("every-task"))[: None if renewed else len(before)] == before
    assert all(again[id]["best_score"] == pytest.approx(scores[id]) for id in tasks.keys() - renewed)


def test_programs_that_an_earlier_python_printed_differently_are_still_known(stored):
    count = len(stored_runs.STATEMENTS)
    with chat_server(stored_runs.one_for_each_statement()) as server:
        summary = as_json("search", "--out", "fingerprints", "--steps", 2, "--endpoint", server.url)
    assert summary["statuses"] == {"ok": count, "duplicate": count}


@pytest.mark.parametrize(("which", "name"), [("id = 0", "seed"), ("id > 0", "best program")])
def test_a_score_may_move_in_its_last_digits_and_no_further(stored, which, name):
    def scale_scores(factor):
        with closing(sqlite3.connect("fingerprints/run.db")) as db, db:
            db.execute("DELETE FROM facts WHERE name = 'versions'")  # As if every library had been upgraded since.
            if stored >= "0.5":
                db.execute("UPDATE bests SET id = 100000000")
            db.execute("UPDATE attempts SET fitness = 9 WHERE id = 100000000")  # So that the best is not the seed.
            db.execute(f"UPDATE attempts SET score = score * ? WHERE {which}", (factor,))

    with chat_server(stored_runs.one_for_each_statement()) as server:
        command = ["search", "--out", "fingerprints", "--steps", 2, "--endpoint", server.url]
        scale_scores(1 + 1e-6)
        assert f"since an upgrade, the {name} of circle-packing gets" in refusal(*command)
        scale_scores(1 - 1e-6)  # That leaves it off by 1e-12.
        assert as_json(*command)["step"] == 2


def test_the_settings_file_of_a_stored_run_starts_the_same_run_again(stored):
    old = yaml.safe_load(Path("train/config.yaml").read_text())
    new = as_json("train", "--config", "train/config.yaml", "--out", "again", "--dry-run")["config"]
    assert old.items() <= new.items() and (new["preset"], new["refiner"]) == ("small-lines", "none")
