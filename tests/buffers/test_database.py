import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from upslope.buffers import stats
from upslope.buffers.database import Database
from upslope.buffers.records import Attempt, Key, Rollout, Seconds
from upslope.envs.errors import UserError
from upslope.envs.outcome import Outcome, Status


@pytest.fixture
def path(tmp_path):
    with Database.create(tmp_path / "a run?#%.db") as db:
        db.add([reply(0, 0, b"seed", origin="seed")])
    return tmp_path / "a run?#%.db"


def reply(step, sample, fingerprint, task="t", origin="reply", **fields):
    return Attempt(Key(step, 0, sample).id, task, origin, fingerprint=fingerprint, **fields)


@given(st.lists(st.builds(Key, st.integers(0, 10**9), st.integers(0, 9999), st.integers(0, 9999))))
def test_ids_sort_as_keys_do(keys):
    assert [Key.of(id) for id in sorted(key.id for key in keys)] == sorted(keys)


def test_the_lowest_key_is_the_original_whatever_arrives_first(path):
    with Database.open(path, write=True) as db:
        db.add([reply(1, 3, b"x"), reply(1, 2, b"seed"), reply(1, 4, b"x", task="other")])
        db.mark_duplicates(db.step(1))
        db.finish(reply(1, 3, b"x"), Outcome(Status.OK, 1.0), 1.0)
        db.add([reply(1, 1, b"x")])
        db.mark_duplicates([reply(1, 1, b"x")])
        assert db.best("t") is None
        found = [(attempt.status, attempt.duplicate_of) for attempt in db.step(1)]
        assert found == [(None, None), ("duplicate", 0), ("duplicate", Key(1, 0, 1).id), (None, None)]


def test_an_attempt_keeps_its_prompt_reply_outcome_and_lineage(path):
    text = "'); DROP TABLE attempts; -- \0 \N{SNOWMAN}"
    child, grandchild = (
        reply(1, 1, b"a", parent=0, reply=text, prompt=text, prefill="x =", earlier=(("system", text),)),
        reply(2, 0, b"b", parent=Key(1, 0, 1).id),
    )
    with Database.open(path, write=True) as db:
        db.add([child, grandchild], {child.id: Rollout([1], [2], [-0.5])})
        child = db.finish(child, Outcome(Status.OK, 0.1 + 0.2, metrics={"m": 1}, solution=[2**70]), fitness=-0.3)
        child = replace(child, advantage=1.5)
        with db.durably():
            db.close_step(1, [child], Seconds(1, 2))
    with Database.open(path) as db:
        assert db.best("t") == child and (child.score, child.metrics) == (0.1 + 0.2, {"m": 1})
        assert (db.details(child.id).solution, db.rollouts(1)) == ([2**70], {child.id: Rollout([1], [2], [-0.5])})
        assert db.lineage(grandchild.id) == [0, child.id, grandchild.id]
        assert (db.last_step(), stats.statuses(db)["ok"], stats.spent(db)[1].total) == (1, 1, 3)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_the_best_has_its_solution_in_any_order_of_finishing(path, order):
    attempts, scores = [reply(1, n, bytes([n])) for n in range(3)], [1.0, 2.0, 2.0]
    with Database.open(path, write=True) as db:
        db.add(attempts)
        for n in order:
            db.finish(attempts[n], Outcome(Status.OK, scores[n], solution=n), scores[n])
        assert db.details(db.best("t").id).solution == 1


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:5000], lambda b: b"x" * len(b), lambda b: b[:4096] + bytes(len(b) - 4096)]
)
def test_a_damaged_file_is_called_so(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    for write in (False, True):
        with pytest.raises(UserError, match="is damaged"), Database.open(path, write) as db:
            db.step(0)


def test_a_newer_format_is_refused(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(UserError, match="format 99"), Database.open(path):
        pass
