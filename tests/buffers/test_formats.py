"""Runs that earlier releases stored."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers import ROOT, as_json, chat_server, history, upslope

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
