"""The database's format, and how a file in it is made and opened."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from upslope.buffers.records import Key
from upslope.envs.errors import MachineError, UserError

APPLICATION_ID = int.from_bytes(b"UPSL")
FORMAT = 4

# A valid program's score on each instance, as doubles. Replies that use no random numbers count towards diversity.
NEW_IN_FORMAT_2 = """
CREATE TABLE behaviours (
    id INTEGER PRIMARY KEY, task TEXT NOT NULL, fitness REAL NOT NULL, counts INTEGER NOT NULL, digest, vector BLOB
);
CREATE INDEX by_digest ON behaviours (task, digest, fitness) WHERE counts;
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);  -- JSON: ideation's words, observations and designs.
"""
# Format 1 kept no vectors, so its programs are told apart by their scores.
BEHAVIOURS_OF_FORMAT_1 = """
SELECT id, task, fitness, origin = 'reply' AND source NOT LIKE '%random%' AS counts, score AS digest, NULL AS vector
FROM attempts WHERE fitness IS NOT NULL
"""
NEW_IN_FORMAT_3 = """
CREATE TABLE bests (  -- The program that is reported as a task's best, from this step on.
    task TEXT, step INTEGER, id INTEGER NOT NULL, PRIMARY KEY (task, step)
);
CREATE TABLE reruns (id INTEGER, seed INTEGER, score REAL NOT NULL, PRIMARY KEY (id, seed));  -- Of noisy programs.
"""
NEW_IN_FORMAT_4 = """
CREATE TABLE earlier_messages (id INTEGER PRIMARY KEY, value TEXT NOT NULL);  -- JSON: those before a prompt's last.
"""
# Each entry takes a run from one format to the next. A run that is only read is never changed, so it gets temporary
# tables and views that stand in for the migration. Its settings are migrated by rl/runs/stored_settings.py.
MIGRATIONS = {
    1: f"{NEW_IN_FORMAT_2} INSERT INTO behaviours {BEHAVIOURS_OF_FORMAT_1};",
    2: NEW_IN_FORMAT_3,
    3: NEW_IN_FORMAT_4,
}
STAND_INS = {
    1: f"CREATE TEMP VIEW behaviours AS {BEHAVIOURS_OF_FORMAT_1}; CREATE TEMP TABLE notes (name, value);",
    2: NEW_IN_FORMAT_3.replace("CREATE TABLE", "CREATE TEMP TABLE"),
    3: NEW_IN_FORMAT_4.replace("CREATE TABLE", "CREATE TEMP TABLE"),
}

SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};

CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);  -- JSON: the settings, the tasks, plug-ins' state.

CREATE TABLE steps (  -- A step has a row once it is closed.
    step INTEGER PRIMARY KEY, tokens INTEGER NOT NULL,
    generate_seconds REAL NOT NULL, score_seconds REAL NOT NULL, tune_seconds REAL NOT NULL,
    update_seconds REAL NOT NULL, other_seconds REAL NOT NULL,
    training TEXT  -- JSON: the loss, entropy and gradient norm of the step's update.
);

CREATE TABLE prompts (id INTEGER PRIMARY KEY, user TEXT NOT NULL, prefill TEXT NOT NULL);  -- Under sample 0's id.

CREATE TABLE attempts (
    id INTEGER PRIMARY KEY, task TEXT NOT NULL, origin TEXT NOT NULL, parent INTEGER, twin INTEGER,
    status TEXT, score REAL, fitness REAL, reward REAL, advantage REAL, tokens INTEGER NOT NULL, seconds REAL NOT NULL,
    confirmed INTEGER NOT NULL, fingerprint BLOB, feedback TEXT NOT NULL, reply TEXT, source TEXT
);
CREATE INDEX by_fingerprint ON attempts (fingerprint, task) WHERE fingerprint IS NOT NULL;
CREATE INDEX by_fitness ON attempts (task, fitness DESC, id, origin) WHERE fitness IS NOT NULL;
CREATE INDEX by_status ON attempts (origin, status);
CREATE INDEX truncated ON attempts (id) WHERE feedback GLOB 'Truncated:*' AND status = 'no_edit';

CREATE TABLE details (id INTEGER PRIMARY KEY, value TEXT NOT NULL);  -- JSON: metrics, solution, instances.
CREATE TABLE assessments (  -- JSON: a program's outcome on instances that the search does not see.
    id INTEGER, split TEXT, value TEXT NOT NULL, PRIMARY KEY (id, split)
);
CREATE TABLE rollouts (id INTEGER PRIMARY KEY, value BLOB NOT NULL);  -- MessagePack: tokens and log-probabilities.
{NEW_IN_FORMAT_2}{NEW_IN_FORMAT_3}{NEW_IN_FORMAT_4}"""

UNFINISHED_STEPS = f"""
SELECT count(*) FROM steps WHERE step AND NOT coalesce((
    SELECT total(tokens) = steps.tokens AND count(status) = count(*) AND count(*) FROM attempts
    WHERE id BETWEEN step * {Key(1).id} AND (step + 1) * {Key(1).id} - 1
), 0)
"""


def damaged(path: Path, cause: object) -> UserError:
    return UserError(
        f"The run's database {path} is damaged ({cause}). Restore a copy, or start again with another --out."
    )


def connect(path: Path, write: bool) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode={'rw' if write else 'ro'}", uri=True, timeout=30)
    try:
        if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise damaged(path, "it is empty, or not Upslope's")
        if (found := connection.execute("PRAGMA user_version").fetchone()[0]) not in (*MIGRATIONS, FORMAT):
            raise UserError(f"{path} is in format {found}, and this Upslope reads format {FORMAT}. Upgrade Upslope.")
        scripts = "".join((MIGRATIONS if write else STAND_INS)[old] for old in range(found, FORMAT))
        if write:  # A commit survives a killed process at once. It survives a power cut once its step has closed.
            connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
            connection.executescript(f"BEGIN; {scripts} PRAGMA user_version = {FORMAT}; COMMIT" if scripts else "")
        else:  # Reading never changes a run. The transaction gives one consistent view of a run that is going on.
            connection.executescript(f"{scripts} BEGIN")
    except BaseException:
        connection.close()
        raise
    return connection


def check(connection: sqlite3.Connection, path: Path) -> None:
    """Look for damage. An unclosed database gets the thorough check, as it may have been copied while being written."""
    is_open = connection.execute("PRAGMA journal_mode").fetchone()[0] == "wal"
    if (verdict := connection.execute(f"PRAGMA {'integrity' if is_open else 'quick'}_check(1)").fetchone()[0]) != "ok":
        raise damaged(path, verdict.splitlines()[-1])
    if is_open and connection.execute(UNFINISHED_STEPS).fetchone()[0]:
        raise damaged(path, "a closed step lacks some of its attempts")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Explain SQLite's errors. A damaged file needs the user, whereas the run can go on once a failing disk works."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
            raise damaged(path, error) from None
        if isinstance(error, sqlite3.OperationalError):
            raise MachineError(f"cannot use {path}: {error}") from None
        raise
