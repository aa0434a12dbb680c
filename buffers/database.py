"""A run's one record: every attempt, with its prompt, reply, outcome and lineage."""

import hashlib
import math
import sqlite3
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import astuple, replace

from upslope.buffers import schema
from upslope.buffers.fingerprint import fingerprint, is_deterministic
from upslope.buffers.records import LAST_STEP, Attempt, Details, Key, Prompt, Rollout, Seconds, Step
from upslope.envs import files
from upslope.envs.outcome import Outcome, Split, Status

COLUMNS = ", ".join(Attempt.__struct_fields__)
END = Key(LAST_STEP)
STEP = f"id / {Key(1).id}"
KEPT_SOLUTIONS = 10
SLOTS = ", ".join("?" * len(Attempt.__struct_fields__))


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.sql = connection

    @classmethod
    @contextmanager
    def create(cls, path: Path) -> Iterator[Self]:
        """A database in memory that appears at `path`, whole, when the block ends."""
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
                if write:  # At rest the database is one file, which can be copied or read from a read-only disk.
                    with suppress(sqlite3.Error):
                        connection.rollback()
                        connection.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE")

    # Writing

    def remember(self, **facts: Any) -> None:
        with self.sql:
            self._put_facts(facts)

    def add(
        self, attempts: Iterable[Attempt], prompts: Mapping[int, Prompt] = {}, rollouts: Mapping[int, Rollout] = {}
    ) -> None:
        with self.sql:
            self.sql.executemany(f"INSERT INTO attempts VALUES ({SLOTS})", map(astuple, attempts))
            self.sql.executemany("REPLACE INTO prompts VALUES (?, ?, ?)", [(id, *p) for id, p in prompts.items()])
            packed = [(id, msgspec.msgpack.encode(rollout)) for id, rollout in rollouts.items()]
            self.sql.executemany("INSERT INTO rollouts VALUES (?, ?)", packed)

    def mark_duplicates(self, attempts: Iterable[Attempt]) -> set[int]:
        """Of attempts that share a fingerprint, the lowest key is the original, in whatever order they arrive."""
        duplicates = set()
        with self.sql:
            for attempt in attempts:
                same = (attempt.fingerprint, attempt.task)
                (first,) = self.sql.execute(
                    "SELECT min(id) FROM attempts WHERE fingerprint = ? AND task = ?", same
                ).fetchone()
                # A later twin may have come first, and even been run.
                marked = self.sql.execute(
                    "UPDATE attempts SET (status, twin, score, fitness, feedback) = ('duplicate', ?, NULL, NULL, '') "
                    "WHERE fingerprint = ? AND task = ? AND id >= ? AND origin != 'seed' RETURNING id",
                    (first, *same, max(attempt.id, (first or 0) + 1)),
                )
                duplicates |= {id for (id,) in marked}
        return duplicates

    def retake_fingerprints(self, task: str, suffix: str) -> None:
        """A program that did not parse keeps its own: if it parses now, it has not been tried."""
        self.sql.create_function("fingerprint_of", 2, fingerprint)
        with self.sql:
            self.sql.execute(
                "UPDATE attempts SET fingerprint = fingerprint_of(source, ?) WHERE task = ? "
                "AND fingerprint IS NOT NULL AND twin IS NULL AND NOT instr(feedback, 'SyntaxError')",
                (suffix, task),
            )

    def finish(self, attempt: Attempt, outcome: Outcome, fitness: float | None, keep: bool = False) -> None:
        """Store an outcome. Its solution and instances can be large, so they are kept only where it may be reported."""
        if self.sql.execute("SELECT status FROM attempts WHERE id = ?", (attempt.id,)).fetchone()[0]:
            return  # It turned out to be a duplicate while it ran.
        keep = keep or (fitness is not None and self._may_be_reported(attempt, fitness))
        with self.sql:
            self.revise(attempt.id, outcome if keep else replace(outcome, solution=None, instances=None), fitness)
            if fitness is not None:
                vector, counts = array("d", outcome.vector).tobytes(), attempt.origin == "reply"
                digest = hashlib.blake2b(vector, digest_size=8).digest() if len(vector) > 8 else outcome.score
                row = attempt.id, attempt.task, fitness, counts and is_deterministic(attempt.source or "")
                self.sql.execute("REPLACE INTO behaviours VALUES (?, ?, ?, ?, ?, ?)", (*row, digest, vector))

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
        """One transaction that survives a power cut. A checkpoint must never be ahead of the database."""
        self.sql.execute("PRAGMA synchronous = FULL")
        with self.sql:
            yield
        self.sql.execute("PRAGMA synchronous = NORMAL")
        self.sql.execute("PRAGMA wal_checkpoint")  # So that a copy of the main file alone holds it too.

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
        """Within a transaction."""
        self.sql.execute("REPLACE INTO bests VALUES (?, ?, ?)", (best.task, step, best.id))

    def close_step(self, step: int, replies: Sequence[Attempt], seconds: Seconds, **facts: Any) -> None:
        """Store a step's rewards and what it changed, within a transaction."""
        rewards = [(reply.reward, reply.advantage, reply.id) for reply in replies]
        self.sql.executemany("UPDATE attempts SET reward = ?, advantage = ? WHERE id = ?", rewards)
        row = (step, sum(reply.tokens for reply in replies), *astuple(seconds))
        self.sql.execute("INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, NULL)", row)
        self._put_facts(facts)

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

    def _put_facts(self, facts: Mapping[str, Any]) -> None:
        self.sql.executemany("REPLACE INTO facts VALUES (?, ?)", [(name, _json(v)) for name, v in facts.items()])

    # Reading

    def fact[T](self, name: str, kind: type[T], missing: str = "null") -> T:
        """`missing` is the JSON that stands for a fact which an earlier release did not store."""
        row = self.sql.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return msgspec.json.decode(row[0] if row else missing, type=kind)

    def noted[T](self, name: str, kind: type[T]) -> T | None:
        row = self.sql.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return msgspec.json.decode(row[0], type=kind) if row else None

    def closed_replies(self) -> int:
        query = "SELECT count(*) FROM attempts INDEXED BY by_status WHERE origin = 'reply' AND id < ?"
        return self.sql.execute(query, (Key(self.last_step() + 1).id,)).fetchone()[0]

    def last_step(self) -> int:
        """The newest closed step, or -1 while the starting programs are being scored."""
        return self.sql.execute("SELECT coalesce(max(step), -1) FROM steps").fetchone()[0]

    def attempt(self, id: int) -> Attempt:
        return self._attempts("id = ?", id)[0]

    def step(self, step: int, group: int | None = None) -> list[Attempt]:
        ids = _ids_of(step) if group is None else (Key(step, group).id, Key(step, group + 1).id - 1)
        return self._attempts("id BETWEEN ? AND ? ORDER BY id", *ids)

    def waiting(self, step: int) -> list[Attempt]:
        return self._attempts("id BETWEEN ? AND ? AND +status IS NULL ORDER BY id", *_ids_of(step))

    def top(self, task: str, count: int, at_most: float = math.inf) -> list[Attempt]:
        """The best valid programs. Of equals, the older comes first."""
        return self._attempts("task = ? AND fitness <= ? ORDER BY fitness DESC, id LIMIT ?", task, at_most, count)

    def above(
        self, task: str, fitness: float, count: int, before: Key = END, confirmed: bool | None = None
    ) -> list[Attempt]:
        """The best of the programs with a higher fitness; if asked, only those with or without reruns."""
        where = """task = ?1 AND fitness > ?2 AND +id < ?3 AND (?4 IS NULL OR (confirmed > 0) = ?4)
                   ORDER BY fitness DESC, id LIMIT ?5"""
        return self._attempts(where, task, fitness, before.id, confirmed, count)

    def best(self, task: str, confirmed: bool = False, before: Key = END) -> Attempt | None:
        """The highest fitness on record, which may be luck. `Run.best` is the one to report."""
        return next(iter(self.above(task, -math.inf, 1, before, confirmed or None)), None)

    def confirmed_best(self, task: str, through_step: int = LAST_STEP) -> Attempt | None:
        """None for the steps that were stored in an earlier format."""
        query = """SELECT id FROM bests JOIN attempts USING (id)
                   WHERE bests.task = ? AND step <= ? AND fitness IS NOT NULL ORDER BY step DESC LIMIT 1"""
        row = self.sql.execute(query, (task, through_step)).fetchone()
        return self.attempt(row[0]) if row else None

    def confirmed_fitness_by_step(self, task: str) -> dict[int, float]:
        query = "SELECT step, fitness FROM bests JOIN attempts USING (id) WHERE bests.task = ? AND fitness IS NOT NULL"
        return dict(self.sql.execute(query, (task,)))

    def reruns(self, id: int) -> dict[int, float]:
        return dict(self.sql.execute("SELECT seed, score FROM reruns WHERE id = ?", (id,)))

    def has_replies(self) -> bool:
        """Also the answers that ideation stores on its way to a first step."""
        return bool(self.step(1) or self.sql.execute("SELECT 1 FROM notes WHERE name != 'wandb'").fetchone())

    def across_scores(self, task: str, count: int) -> list[int]:
        """Valid programs that are evenly spread from the best to the worst, the best first."""
        query = "SELECT min(id) FROM attempts INDEXED BY by_fitness WHERE task = ? AND fitness IS NOT NULL"
        ids = [id for (id,) in self.sql.execute(f"{query} GROUP BY fitness ORDER BY fitness DESC LIMIT 2000", (task,))]
        return ids[:: -(-len(ids) // count) or 1]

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

    def distinct(self, task: str, count: int, at_most: float = math.inf) -> list[int]:
        """The best program, then the oldest of each of the best behaviours. Moved solutions are all much alike."""
        query = """SELECT min(id) FROM behaviours JOIN attempts USING (id)
                   WHERE attempts.task = ?1 AND attempts.fitness <= ?4
                   AND (id = ?3 OR NOT (origin = 'tuned' AND source GLOB 'START = *'
                                        OR instr(source, '= moved(START')))
                   GROUP BY digest ORDER BY attempts.fitness DESC, 1 LIMIT ?2"""
        best = self.best(task)
        return [id for (id,) in self.sql.execute(query, (task, count, best and best.id, at_most))]

    def diversity(self, task: str, least_fitness: float = -1e308) -> int:
        """The number of distinct vectors among the deterministic programs of the model's replies."""
        query = "SELECT count(DISTINCT digest) FROM behaviours WHERE counts AND task = ? AND fitness >= ?"
        return self.sql.execute(query, (task, least_fitness)).fetchone()[0]

    def lineage(self, id: int) -> list[int]:
        """An attempt's ancestors and itself, oldest first."""
        query = """WITH RECURSIVE line(id) AS (VALUES (?) UNION ALL SELECT parent FROM attempts JOIN line USING (id))
                   SELECT id FROM line WHERE id IS NOT NULL ORDER BY id"""
        return [ancestor for (ancestor,) in self.sql.execute(query, (id,))]

    def distinct_fitnesses(self, task: str, including_open_step: bool = False) -> list[float]:
        """Over the closed steps, tuning trials aside, in rising order."""
        query = """SELECT DISTINCT fitness FROM attempts INDEXED BY by_fitness
                   WHERE task = ? AND fitness IS NOT NULL AND id < ? AND origin != 'tuned' ORDER BY fitness"""
        end = Key(self.last_step() + 1 + including_open_step).id
        return [fitness for (fitness,) in self.sql.execute(query, (task, end))]

    def rollouts(self, step: int) -> list[tuple[Rollout, float]]:
        """A closed step's replies, each with its advantage."""
        query = "SELECT value, advantage FROM rollouts JOIN attempts USING (id) WHERE id BETWEEN ? AND ? ORDER BY id"
        rows = self.sql.execute(query, _ids_of(step))
        return [(msgspec.msgpack.decode(packed, type=Rollout), advantage) for packed, advantage in rows]

    def statuses(self, origin: str = "reply") -> dict[str, int]:
        query = "SELECT status, count(*) FROM attempts WHERE origin = ? GROUP BY status"
        counts = dict(self.sql.execute(query, (origin,)).fetchall())
        return {status.value: counts.get(status, 0) for status in Status}

    def truncated(self) -> int:
        query = "SELECT count(*) FROM attempts WHERE feedback GLOB 'Truncated:*' AND status = 'no_edit'"
        return self.sql.execute(query).fetchone()[0]

    def spent(self, since_step: int = 0) -> tuple[int, Seconds]:
        """The tokens generated and the time taken in closed steps."""
        times = ", ".join(f"total({name}_seconds)" for name in Seconds.__struct_fields__)
        query = f"SELECT total(tokens), {times} FROM steps WHERE step >= ?"
        tokens, *seconds = self.sql.execute(query, (since_step,)).fetchone()
        return int(tokens), Seconds(*seconds)

    def steps(self) -> list[Step]:
        counts = dict(self.sql.execute(f"SELECT {STEP}, count(*) FROM attempts WHERE origin = 'reply' GROUP BY 1"))
        seconds = " + ".join(f"{name}_seconds" for name in Seconds.__struct_fields__)
        rows = self.sql.execute(f"SELECT step, tokens, {seconds}, training FROM steps ORDER BY step")
        return [
            Step(step, counts.get(step, 0), tokens, spent, msgspec.json.decode(figures or "{}"))
            for step, tokens, spent, figures in rows
        ]

    def training(self, step: int) -> dict[str, float]:
        (figures,) = self.sql.execute("SELECT training FROM steps WHERE step = ?", (step,)).fetchone()
        return msgspec.json.decode(figures or "{}")

    def top_fitness_by_step(self, task: str, confirmed: bool) -> dict[int, float]:
        query = f"SELECT {STEP}, max(fitness) FROM attempts WHERE task = ? AND fitness IS NOT NULL"
        return dict(self.sql.execute(f"{query} {'AND confirmed' * confirmed} GROUP BY 1", (task,)))

    def reply_counts(self, task: str) -> tuple[int, int, int]:
        """All replies, the valid ones, and those that beat their parent before any tuning."""
        query = """SELECT count(*), count(child.fitness), count(nullif(child.fitness > parent.fitness, 0))
                   FROM attempts child LEFT JOIN attempts parent ON parent.id = child.parent
                   WHERE child.origin = 'reply' AND child.task = ?"""
        return self.sql.execute(query, (task,)).fetchone()

    def _attempts(self, where: str, *values: Any) -> list[Attempt]:
        attempts = [Attempt(*row) for row in self.sql.execute(f"SELECT {COLUMNS} FROM attempts WHERE {where}", values)]
        for attempt in attempts:
            attempt.status = Status(attempt.status) if attempt.status else None
        return attempts


def _ids_of(step: int) -> tuple[int, int]:
    return Key(step).id, Key(step + 1).id - 1


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
