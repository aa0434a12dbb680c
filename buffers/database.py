"""A run's one record: every attempt, with its prompt, reply, outcome and lineage."""

import hashlib
import math
import sqlite3
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import astuple, replace

from upslope.buffers import schema
from upslope.buffers.fingerprint import fingerprint_of, is_deterministic
from upslope.buffers.records import LAST_STEP, MAX_WIDTH, Attempt, Details, Key, Rollout, Seconds, Turns
from upslope.envs import files
from upslope.envs.outcome import Outcome, Split, Status
from upslope.envs.task import Task

END = Key(LAST_STEP)
STEP = f"id / {Key(1).id}"  # An attempt's step, in SQL.
KEPT_SOLUTIONS = 10
STORED = Attempt.__struct_fields__.index("metrics")  # How many of an attempt's fields are columns of `attempts`.
STATUS = Attempt.__struct_fields__.index("status")
OF_ITS_GROUP = f"id = attempts.id - attempts.id % {MAX_WIDTH} AND origin = 'reply'"
SELECT_ATTEMPTS = f"""SELECT *,
    (SELECT json_extract(value, '$.metrics') FROM details WHERE id = attempts.id AND status != 'duplicate'),
    (SELECT user FROM prompts WHERE {OF_ITS_GROUP}),
    (SELECT prefill FROM prompts WHERE {OF_ITS_GROUP}),
    (SELECT value FROM earlier_messages WHERE {OF_ITS_GROUP})
    FROM attempts"""


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.sql = connection

    @classmethod
    @contextmanager
    def create(cls, path: Path) -> Iterator[Self]:
        """Build a database in memory. When the block ends, it is written to `path` in one piece."""
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.executescript(schema.SCHEMA)
            yield cls(connection)
            files.write(path, connection.serialize())

    @classmethod
    @contextmanager
    def open(cls, path: Path, write: bool = False) -> Iterator[Self]:
        with schema.explained(path), closing(schema.connect(path, write)) as connection:
            try:
                yield cls(connection)
            finally:
                # A closed database is a single file, so that it can be copied, or read from a read-only disk.
                if write:
                    with suppress(sqlite3.Error):
                        connection.rollback()
                        connection.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE")

    # Writing

    def remember(self, **facts: Any) -> None:
        with self.sql:
            self.put_facts(facts)

    def add(self, attempts: Sequence[Attempt], rollouts: Mapping[int, Rollout] = {}) -> None:
        asked = {each.id - each.id % MAX_WIDTH: each for each in attempts if each.prompt is not None}
        with self.sql:
            rows = [astuple(attempt)[:STORED] for attempt in attempts]
            self.sql.executemany(f"INSERT INTO attempts VALUES ({', '.join('?' * STORED)})", rows)
            for group, each in asked.items():
                self.sql.execute("REPLACE INTO prompts VALUES (?, ?, ?)", (group, each.prompt, each.prefill))
                if each.earlier:
                    self.sql.execute("REPLACE INTO earlier_messages VALUES (?, ?)", (group, _json(each.earlier)))
            packed = [(id, msgspec.msgpack.encode(rollout)) for id, rollout in rollouts.items()]
            self.sql.executemany("INSERT INTO rollouts VALUES (?, ?)", packed)

    def mark_duplicates(self, attempts: Iterable[Attempt]) -> dict[int, int]:
        """Returns the id of each attempt that has turned out to be a duplicate, with the id of its original.

        Of attempts that share a fingerprint, the one with the lowest key is the original, in whatever order they
        arrive. So an attempt that came earlier, and may even have been run, can become a duplicate now.
        """
        originals: dict[int, int] = {}
        with self.sql:
            for attempt in attempts:
                same = (attempt.fingerprint, attempt.task)
                (first,) = self.sql.execute(
                    "SELECT min(id) FROM attempts WHERE fingerprint = ? AND task = ?", same
                ).fetchone()
                marked = self.sql.execute(
                    "UPDATE attempts SET (status, twin, score, fitness, feedback) = ('duplicate', ?, NULL, NULL, '') "
                    "WHERE fingerprint = ? AND task = ? AND id >= ? AND origin != 'seed' RETURNING id, twin",
                    (first, *same, max(attempt.id, (first or 0) + 1)),
                )
                originals.update(marked)
        return originals

    def retake_fingerprints(self, task: Task) -> None:
        """Used after an upgrade. A program that did not parse keeps its old one, so that it can be tried again."""
        self.sql.create_function("fingerprint_of", 1, partial(fingerprint_of, task))
        with self.sql:
            self.sql.execute(
                "UPDATE attempts SET fingerprint = fingerprint_of(source) WHERE task = ? "
                "AND fingerprint IS NOT NULL AND twin IS NULL AND NOT instr(feedback, 'SyntaxError')",
                (task.id,),
            )

    def finish(self, attempt: Attempt, outcome: Outcome, fitness: float | None, keep: bool = False) -> Attempt:
        """Store an attempt's outcome, and return the attempt with it.

        Its solution and instances can be large, so they are stored only if it may be reported, or if `keep` says so.
        """
        keep = keep or (fitness is not None and self._may_be_reported(attempt, fitness))
        with self.sql:
            self.revise(attempt.id, outcome if keep else replace(outcome, solution=None, instances=None), fitness)
            if fitness is not None:
                vector = array("d", outcome.vector).tobytes()
                digest = hashlib.blake2b(vector, digest_size=8).digest() if len(vector) > 8 else outcome.score
                counts_as_diverse = attempt.origin == "reply" and is_deterministic(attempt.source or "")
                row = attempt.id, attempt.task, fitness, counts_as_diverse, digest, vector
                self.sql.execute("REPLACE INTO behaviours VALUES (?, ?, ?, ?, ?, ?)", row)
        metrics = msgspec.json.decode(_json(outcome.metrics))  # Exactly as a continued run would read them.
        result = {name: getattr(outcome, name) for name in ("status", "score", "feedback", "seconds")}
        return replace(attempt, fitness=fitness, metrics=metrics, **result)

    def _may_be_reported(self, attempt: Attempt, fitness: float) -> bool:
        """Whether a reply is among the few best, or a trial is the best.

        A reply is compared with earlier steps alone, because one of its own step may yet turn out to be a duplicate.
        """
        before, rank = (
            (attempt.id, 1) if attempt.origin == "tuned" else (Key(Key.of(attempt.id).step).id, KEPT_SOLUTIONS)
        )
        query = """SELECT fitness FROM attempts INDEXED BY by_fitness
                   WHERE task = ? AND fitness >= ? AND id < ? LIMIT 1 OFFSET ?"""
        return not self.sql.execute(query, (attempt.task, fitness, before, rank - 1)).fetchone()

    @contextmanager
    def durably(self) -> Iterator[None]:
        """A transaction that survives a power cut. Steps are closed in one, so that no checkpoint is ahead of them."""
        self.sql.execute("PRAGMA synchronous = FULL")
        with self.sql:
            yield
        self.sql.execute("PRAGMA synchronous = NORMAL")
        self.sql.execute("PRAGMA wal_checkpoint")  # Move it out of the log, so that a copy of the main file has it too.

    def revise(self, id: int, outcome: Outcome, fitness: float | None, confirmed: int = 0) -> None:
        """Set an attempt's outcome, within a transaction."""
        self.sql.execute(
            "UPDATE attempts SET (status, score, fitness, feedback, seconds, confirmed) = (?, ?, ?, ?, ?, ?) "
            "WHERE id = ?",
            (outcome.status, outcome.score, fitness, outcome.feedback, outcome.seconds, confirmed, id),
        )
        if (details := Details(outcome.metrics, outcome.solution, outcome.instances)) != Details():
            self.sql.execute("REPLACE INTO details VALUES (?, ?)", (id, _json(details)))

    def add_reruns(self, id: int, scores: Mapping[int, float], afresh: bool = False) -> None:
        """Store a noisy program's scores by their random seed, within a transaction."""
        if afresh:
            self.sql.execute("DELETE FROM reruns WHERE id = ?", (id,))
        self.sql.executemany("REPLACE INTO reruns VALUES (?, ?, ?)", [(id, *each) for each in scores.items()])

    def note_best(self, best: Attempt, step: int) -> None:
        """Record the program that is reported from this step on, within a transaction."""
        self.sql.execute("REPLACE INTO bests VALUES (?, ?, ?)", (best.task, step, best.id))

    def close_step(self, step: int, replies: Sequence[Attempt], seconds: Seconds, **facts: Any) -> None:
        """Store a step's rewards and what it changed, within a transaction."""
        rewards = [(reply.reward, reply.advantage, reply.id) for reply in replies]
        self.sql.executemany("UPDATE attempts SET reward = ?, advantage = ? WHERE id = ?", rewards)
        row = (step, sum(reply.tokens for reply in replies), *astuple(seconds))
        self.sql.execute("INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, NULL)", row)
        self.put_facts(facts)

    def note_assessment(self, id: int, split: Split, outcome: Outcome) -> None:
        with self.sql:
            self.sql.execute("REPLACE INTO assessments VALUES (?, ?, ?)", (id, split, _json(outcome)))

    def note_update(self, step: int, seconds: float, training: Mapping[str, float]) -> None:
        with self.sql:
            row = (seconds, _json(training), step)
            self.sql.execute("UPDATE steps SET update_seconds = ?, training = ? WHERE step = ?", row)

    def note(self, notes: Mapping[str, Any]) -> None:
        with self.sql:
            self.sql.executemany("REPLACE INTO notes VALUES (?, ?)", [(name, _json(v)) for name, v in notes.items()])

    def forget_rollouts(self, through_step: int) -> None:
        with self.sql:
            self.sql.execute("DELETE FROM rollouts WHERE id < ?", (Key(through_step + 1).id,))

    def put_facts(self, facts: Mapping[str, Any]) -> None:
        """Within a transaction."""
        self.sql.executemany("REPLACE INTO facts VALUES (?, ?)", [(name, _json(v)) for name, v in facts.items()])

    # Reading

    def fact[T](self, name: str, kind: type[T], missing: str = "null") -> T:
        """Read one of the run's facts. `missing` is the JSON to use if the run has not stored it."""
        row = self.sql.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return msgspec.json.decode(row[0] if row else missing, type=kind)

    def noted[T](self, name: str, kind: type[T]) -> T | None:
        row = self.sql.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return msgspec.json.decode(row[0], type=kind) if row else None

    def last_step(self) -> int:
        """The newest closed step, or -1 while the starting programs are being scored."""
        return self.sql.execute("SELECT coalesce(max(step), -1) FROM steps").fetchone()[0]

    def attempt(self, id: int) -> Attempt:
        return self._attempts("id = ?", id)[0]

    def seconds(self, id: int) -> float:
        """How long an attempt took to score."""
        return self.sql.execute("SELECT seconds FROM attempts WHERE id = ?", (id,)).fetchone()[0]

    def step(self, step: int) -> list[Attempt]:
        return self._attempts("id BETWEEN ? AND ? ORDER BY id", *_ids_of(step))

    def rollouts(self, step: int) -> dict[int, Rollout]:
        rows = self.sql.execute("SELECT id, value FROM rollouts WHERE id BETWEEN ? AND ? ORDER BY id", _ids_of(step))
        return {id: msgspec.msgpack.decode(packed, type=Rollout) for id, packed in rows}

    def top(self, task: str, count: int, at_most: float = math.inf) -> list[Attempt]:
        """The best valid programs. Of equals, the older comes first."""
        return self._attempts("task = ? AND fitness <= ? ORDER BY fitness DESC, id LIMIT ?", task, at_most, count)

    def above(
        self, task: str, fitness: float, count: int, before: Key = END, confirmed: bool | None = None
    ) -> list[Attempt]:
        """The best programs with a higher fitness. `confirmed` picks only those with, or without, reruns."""
        where = """task = ?1 AND fitness > ?2 AND +id < ?3 AND (?4 IS NULL OR (confirmed > 0) = ?4)
                   ORDER BY fitness DESC, id LIMIT ?5"""
        return self._attempts(where, task, fitness, before.id, confirmed, count)

    def best(self, task: str, confirmed: bool = False, before: Key = END) -> Attempt | None:
        """The highest fitness on record, which may be luck. `Run.best` is the one to report."""
        return next(iter(self.above(task, -math.inf, 1, before, confirmed or None)), None)

    def confirmed_best(self, task: str, through_step: int = LAST_STEP) -> Attempt | None:
        """The program that was reported at that step. Formats 1 and 2 did not note it, so their steps give None."""
        query = """SELECT id FROM bests JOIN attempts USING (id)
                   WHERE bests.task = ? AND step <= ? AND fitness IS NOT NULL ORDER BY step DESC LIMIT 1"""
        row = self.sql.execute(query, (task, through_step)).fetchone()
        return self.attempt(row[0]) if row else None

    def reruns(self, id: int) -> dict[int, float]:
        return dict(self.sql.execute("SELECT seed, score FROM reruns WHERE id = ?", (id,)))

    def has_replies(self) -> bool:
        """Whether a model has answered yet. The answers that ideation stores before its first step count too.

        So do tokens that were spent on no attempt, or a new start would forget them and pass a cap.
        """
        has_spent = self.fact("usage", dict[str, Any], missing="{}").get("reply_tokens")
        has_notes = self.sql.execute("SELECT 1 FROM notes WHERE name != 'wandb'").fetchone()
        return bool(has_spent or has_notes or self.step(1))

    def assessments(self, id: int) -> dict[str, Outcome]:
        rows = self.sql.execute("SELECT split, value FROM assessments WHERE id = ?", (id,))
        return {split: msgspec.json.decode(value, type=Outcome) for split, value in rows}

    def details(self, id: int) -> Details:
        row = self.sql.execute("SELECT value FROM details WHERE id = ?", (id,)).fetchone()
        return msgspec.json.decode(row[0], type=Details) if row else Details()

    def behaviour(self, id: int) -> str:
        """A name that valid programs share exactly when they have the same score on every instance."""
        return self.sql.execute("SELECT quote(max(digest)) FROM behaviours WHERE id = ?", (id,)).fetchone()[0]

    def vector(self, id: int) -> list[float]:
        row = self.sql.execute("SELECT vector FROM behaviours WHERE id = ?", (id,)).fetchone()
        return array("d", row[0] or b"").tolist() if row else []

    def lineage(self, id: int) -> list[int]:
        """An attempt's ancestors and itself, oldest first."""
        query = """WITH RECURSIVE line(id) AS (VALUES (?) UNION ALL SELECT parent FROM attempts JOIN line USING (id))
                   SELECT id FROM line WHERE id IS NOT NULL ORDER BY id"""
        return [ancestor for (ancestor,) in self.sql.execute(query, (id,))]

    def select(self, where: str, *values: Any) -> Iterator[Attempt]:
        """The attempts that match an SQL condition, read as they are needed."""
        for *columns, metrics, prompt, prefill, earlier in self.sql.execute(f"{SELECT_ATTEMPTS} WHERE {where}", values):
            columns[STATUS] = columns[STATUS] and Status(columns[STATUS])
            columns += [msgspec.json.decode(metrics) if metrics else {}, prompt, prefill]
            columns += [msgspec.json.decode(earlier, type=Turns) if earlier else ()]
            yield Attempt(*columns)

    def _attempts(self, where: str, *values: Any) -> list[Attempt]:
        return list(self.select(where, *values))


def _ids_of(step: int) -> tuple[int, int]:
    return Key(step).id, Key(step + 1).id - 1


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
