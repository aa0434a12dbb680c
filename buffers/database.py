"""A run's one record: every attempt, with its prompt, reply, outcome and lineage."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from upslope.buffers import schema
from upslope.buffers.records import Attempt, Details, Key, Prompt, Rollout, Seconds
from upslope.envs import files
from upslope.envs.outcome import Outcome, Status

T = TypeVar("T")
COLUMNS = ", ".join(Attempt.__struct_fields__)
SLOTS = ", ".join("?" * len(Attempt.__struct_fields__))
LAST_ID = (1 << 63) - 1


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
            self.sql.executemany(f"INSERT INTO attempts VALUES ({SLOTS})", map(msgspec.structs.astuple, attempts))
            self.sql.executemany("REPLACE INTO prompts VALUES (?, ?, ?)", [(id, *p) for id, p in prompts.items()])
            packed = [(id, msgspec.msgpack.encode(rollout)) for id, rollout in rollouts.items()]
            self.sql.executemany("INSERT INTO rollouts VALUES (?, ?)", packed)

    def mark_duplicates(self, step: int) -> None:
        """Of the attempts that share a fingerprint, only the one with the lowest key is ever run."""
        first = "(SELECT min(id) FROM attempts b WHERE b.fingerprint = a.fingerprint AND b.task = a.task)"
        with self.sql:
            self.sql.execute(
                f"UPDATE attempts AS a SET status = 'duplicate', twin = {first} "
                f"WHERE id BETWEEN ? AND ? AND +status IS NULL AND {first} < id",
                _ids_of(step),
            )

    def finish(self, attempt: Attempt, outcome: Outcome, fitness: float | None) -> None:
        details = Details(outcome.metrics)
        best = self.best(attempt.task) if fitness is not None else None
        if fitness is not None and (best is None or (fitness, -attempt.id) > (best.fitness, -best.id)):
            details = Details(outcome.metrics, outcome.solution, outcome.instances)
        with self.sql:
            self.sql.execute(
                "UPDATE attempts SET status = ?, score = ?, fitness = ?, feedback = ?, seconds = ? WHERE id = ?",
                (outcome.status, outcome.score, fitness, outcome.feedback, outcome.seconds, attempt.id),
            )
            if details != Details():
                self.sql.execute("REPLACE INTO details VALUES (?, ?)", (attempt.id, _json(details)))

    def close_step(self, step: int, attempts: Sequence[Attempt], seconds: Seconds, **facts: Any) -> None:
        """Store a step's rewards and what it changed, all or nothing."""
        self.sql.execute("PRAGMA synchronous = FULL")  # A checkpoint must never be ahead of the database.
        with self.sql:
            rewards = [(attempt.reward, attempt.advantage, attempt.id) for attempt in attempts]
            self.sql.executemany("UPDATE attempts SET reward = ?, advantage = ? WHERE id = ?", rewards)
            row = (step, sum(attempt.tokens for attempt in attempts), *msgspec.structs.astuple(seconds))
            self.sql.execute("INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?, NULL)", row)
            self._put_facts(facts)
        self.sql.execute("PRAGMA synchronous = NORMAL")

    def note_update(self, step: int, seconds: float, training: Mapping[str, float]) -> None:
        with self.sql:
            row = (seconds, _json(training), step)
            self.sql.execute("UPDATE steps SET update_seconds = ?, training = ? WHERE step = ?", row)

    def forget_rollouts(self, through_step: int) -> None:
        with self.sql:
            self.sql.execute("DELETE FROM rollouts WHERE id < ?", (Key(through_step + 1).id,))

    def _put_facts(self, facts: Mapping[str, Any]) -> None:
        self.sql.executemany("REPLACE INTO facts VALUES (?, ?)", [(name, _json(v)) for name, v in facts.items()])

    # Reading

    def fact(self, name: str, kind: type[T]) -> T:
        row = self.sql.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return msgspec.json.decode(row[0] if row else "null", type=kind)

    def last_step(self) -> int:
        """The newest closed step, or -1 while the starting programs are being scored."""
        return self.sql.execute("SELECT coalesce(max(step), -1) FROM steps").fetchone()[0]

    def attempt(self, id: int) -> Attempt:
        return self._attempts("id = ?", id)[0]

    def step(self, step: int) -> list[Attempt]:
        return self._attempts("id BETWEEN ? AND ? ORDER BY id", *_ids_of(step))

    def top(self, task: str, count: int, through_step: int | None = None) -> list[Attempt]:
        """The best valid programs. Of equals, the older comes first."""
        last = LAST_ID if through_step is None else _ids_of(through_step)[1]
        where = "task = ? AND fitness IS NOT NULL AND +id <= ? ORDER BY fitness DESC, id LIMIT ?"
        return self._attempts(where, task, last, count)

    def best(self, task: str) -> Attempt | None:
        return next(iter(self.top(task, 1)), None)

    def details(self, id: int) -> Details:
        row = self.sql.execute("SELECT value FROM details WHERE id = ?", (id,)).fetchone()
        return msgspec.json.decode(row[0], type=Details) if row else Details()

    def prompt(self, id: int) -> Prompt:
        group = Key.of(id)._replace(sample=0).id
        return Prompt(*self.sql.execute("SELECT user, prefill FROM prompts WHERE id = ?", (group,)).fetchone())

    def lineage(self, id: int) -> list[int]:
        """An attempt's ancestors and itself, oldest first."""
        query = """WITH RECURSIVE line(id) AS (VALUES (?) UNION ALL SELECT parent FROM attempts JOIN line USING (id))
                   SELECT id FROM line WHERE id IS NOT NULL ORDER BY id"""
        return [ancestor for (ancestor,) in self.sql.execute(query, (id,))]

    def distinct_fitnesses(self, task: str) -> list[float]:
        """Over the closed steps, in rising order."""
        query = "SELECT DISTINCT fitness FROM attempts WHERE task = ? AND fitness IS NOT NULL AND +id < ? ORDER BY 1"
        return [fitness for (fitness,) in self.sql.execute(query, (task, Key(self.last_step() + 1).id))]

    def rollouts(self, step: int) -> list[tuple[Rollout, float]]:
        """A closed step's replies, each with its advantage."""
        query = "SELECT value, advantage FROM rollouts JOIN attempts USING (id) WHERE id BETWEEN ? AND ? ORDER BY id"
        rows = self.sql.execute(query, _ids_of(step))
        return [(msgspec.msgpack.decode(packed, type=Rollout), advantage) for packed, advantage in rows]

    def statuses(self) -> dict[str, int]:
        """How many replies have each status."""
        query = "SELECT status, count(*) FROM attempts WHERE origin = 'reply' GROUP BY status"
        counts = dict(self.sql.execute(query).fetchall())
        return {status.value: counts.get(status, 0) for status in Status}

    def spent(self, since_step: int = 0) -> tuple[int, Seconds]:
        """The tokens generated and the time taken in closed steps."""
        times = ", ".join(f"total({name}_seconds)" for name in Seconds.__struct_fields__)
        query = f"SELECT total(tokens), {times} FROM steps WHERE step >= ?"
        tokens, *seconds = self.sql.execute(query, (since_step,)).fetchone()
        return int(tokens), Seconds(*seconds)

    def _attempts(self, where: str, *values: Any) -> list[Attempt]:
        attempts = [Attempt(*row) for row in self.sql.execute(f"SELECT {COLUMNS} FROM attempts WHERE {where}", values)]
        for attempt in attempts:
            attempt.status = Status(attempt.status) if attempt.status else None
        return attempts


def _ids_of(step: int) -> tuple[int, int]:
    return Key(step).id, Key(step + 1).id - 1


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
