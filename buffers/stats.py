"""Counts and figures that are read from a run's database, for limits, summaries and reports."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from upslope.buffers import pareto
from upslope.buffers.database import STEP, Database
from upslope.buffers.records import MAX_WIDTH, Attempt, Key, Seconds, Step
from upslope.envs.outcome import Status
from upslope.envs.program import START_GLOB, VARIATION_GLOB
from upslope.envs.task import Task


def closed_replies(db: Database) -> int:
    query = "SELECT count(*) FROM attempts INDEXED BY by_status WHERE origin = 'reply' AND id < ?"
    return db.sql.execute(query, (Key(db.last_step() + 1).id,)).fetchone()[0]


def statuses(db: Database, origin: str = "reply") -> dict[str, int]:
    query = "SELECT status, count(*) FROM attempts WHERE origin = ? GROUP BY status"
    counts = dict(db.sql.execute(query, (origin,)).fetchall())
    return {status.value: counts.get(status, 0) for status in Status}


def truncated(db: Database) -> int:
    query = "SELECT count(*) FROM attempts WHERE feedback GLOB 'Truncated:*' AND status = 'no_edit'"
    return db.sql.execute(query).fetchone()[0]


def spent(db: Database, since_step: int = 0) -> tuple[int, Seconds]:
    """The tokens generated and the time taken in closed steps."""
    times = ", ".join(f"total({name}_seconds)" for name in Seconds.__struct_fields__)
    query = f"SELECT total(tokens), {times} FROM steps WHERE step >= ?"
    tokens, *seconds = db.sql.execute(query, (since_step,)).fetchone()
    return int(tokens), Seconds(*seconds)


def steps(db: Database) -> list[Step]:
    counts = dict(db.sql.execute(f"SELECT {STEP}, count(*) FROM attempts WHERE origin = 'reply' GROUP BY 1"))
    seconds = " + ".join(f"{name}_seconds" for name in Seconds.__struct_fields__)
    rows = db.sql.execute(f"SELECT step, tokens, {seconds}, training FROM steps ORDER BY step")
    return [
        Step(step, counts.get(step, 0), tokens, spent, msgspec.json.decode(figures or "{}"))
        for step, tokens, spent, figures in rows
    ]


def training(db: Database, step: int) -> dict[str, float]:
    (figures,) = db.sql.execute("SELECT training FROM steps WHERE step = ?", (step,)).fetchone()
    return msgspec.json.decode(figures or "{}")


def reply_counts(db: Database, task: str) -> tuple[int, int, int]:
    """The number of replies, of valid ones, and of those that beat their parent before any refining."""
    query = """SELECT count(*), count(child.fitness), count(nullif(child.fitness > parent.fitness, 0))
               FROM attempts child LEFT JOIN attempts parent ON parent.id = child.parent
               WHERE child.origin = 'reply' AND child.task = ?"""
    return db.sql.execute(query, (task,)).fetchone()


class GroupYield(NamedTuple):
    instructions: str  # The last paragraph of the group's prompt.
    tokens: int
    improving: int


def recent_groups(db: Database, task: str, replies: int, least_gain: float) -> list[GroupYield]:
    """What came of a task's newest replies in the closed steps. A child improves if it gains more than `least_gain`."""
    query = f"""SELECT substr(user, -1000), sum(child.tokens), count(nullif(child.fitness > parent.fitness + ?, 0))
                FROM (SELECT id, parent, tokens, fitness FROM attempts
                      WHERE id < ? AND +task = ? AND +origin = 'reply' ORDER BY id DESC LIMIT ?) child
                JOIN attempts parent ON parent.id = child.parent
                JOIN prompts ON prompts.id = child.id - child.id % {MAX_WIDTH} GROUP BY prompts.id"""
    rows = db.sql.execute(query, (least_gain, Key(db.last_step() + 1).id, task, replies))
    return [GroupYield(ending.rpartition("\n\n")[2], tokens, improving) for ending, tokens, improving in rows]


def improving_replies(db: Database, task: str) -> Iterator[Attempt]:
    parents = "SELECT parent.fitness FROM attempts parent WHERE parent.id = attempts.parent"
    return db.select(f"origin = 'reply' AND task = ? AND fitness > ({parents}) ORDER BY id", task)


def diversity(db: Database, task: str, least_fitness: float = -1e308) -> int:
    """How many different behaviours the model's replies have. Programs that use random numbers are not counted."""
    query = "SELECT count(DISTINCT digest) FROM behaviours WHERE counts AND task = ? AND fitness >= ?"
    return db.sql.execute(query, (task, least_fitness)).fetchone()[0]


def distinct_fitnesses(db: Database, task: str, including_open_step: bool = False) -> list[float]:
    """The fitnesses that the closed steps reached, in rising order. A refiner's trials are left out."""
    query = """SELECT DISTINCT fitness FROM attempts INDEXED BY by_fitness
               WHERE task = ? AND fitness IS NOT NULL AND id < ? AND origin != 'tuned' ORDER BY fitness"""
    end = Key(db.last_step() + 1 + including_open_step).id
    return [fitness for (fitness,) in db.sql.execute(query, (task, end))]


def front(db: Database, task: Task, including_open_step: bool = False) -> pareto.Front:
    """The Pareto front of the closed steps. It is empty for a task without objectives."""
    if not (objectives := task.spec.objectives):
        return []
    query = """SELECT id, score, json_extract(value, '$.metrics') FROM attempts LEFT JOIN details USING (id)
               WHERE task = ? AND fitness IS NOT NULL AND id < ?"""
    rows = db.sql.execute(query, (task.id, Key(max(db.last_step(), 0) + 1 + including_open_step).id))
    points = ((pareto.point_of(objectives, score, msgspec.json.decode(text or "{}")), id) for id, score, text in rows)
    return pareto.front_of((point, id) for point, id in points if point)


def top_fitness_by_step(db: Database, task: str, confirmed: bool) -> dict[int, float]:
    query = f"SELECT {STEP}, max(fitness) FROM attempts WHERE task = ? AND fitness IS NOT NULL"
    return dict(db.sql.execute(f"{query} {'AND confirmed' * confirmed} GROUP BY 1", (task,)))


def confirmed_fitness_by_step(db: Database, task: str) -> dict[int, float]:
    query = "SELECT step, fitness FROM bests JOIN attempts USING (id) WHERE bests.task = ? AND fitness IS NOT NULL"
    return dict(db.sql.execute(query, (task,)))


def across_scores(db: Database, task: str, count: int) -> list[int]:
    """The ids of valid programs that are evenly spread from the best to the worst, the best first."""
    query = "SELECT min(id) FROM attempts INDEXED BY by_fitness WHERE task = ? AND fitness IS NOT NULL"
    ids = [id for (id,) in db.sql.execute(f"{query} GROUP BY fitness ORDER BY fitness DESC LIMIT 2000", (task,))]
    return ids[:: -(-len(ids) // count) or 1]


def distinct(db: Database, task: str, count: int, at_most: float = math.inf) -> list[int]:
    """The ids of the best program, and then of the oldest program with each of the best behaviours.

    Programs that only vary or polish a solution are left out, because they are all much alike.
    """
    query = f"""SELECT min(id) FROM behaviours JOIN attempts USING (id)
               WHERE attempts.task = ?1 AND attempts.fitness <= ?4
               AND (id = ?3 OR NOT (origin = 'tuned' AND source GLOB '{START_GLOB}' OR source GLOB '{VARIATION_GLOB}'))
               GROUP BY digest ORDER BY attempts.fitness DESC, 1 LIMIT ?2"""
    best = db.best(task)
    return [id for (id,) in db.sql.execute(query, (task, count, best and best.id, at_most))]
