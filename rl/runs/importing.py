"""The programs that `--from` takes over: from a run of ours, or from one of OpenEvolve's checkpoints."""

from pathlib import Path

from upslope.buffers import stats
from upslope.envs import blocks
from upslope.envs.task import MAX_PROGRAM_CHARS, Task
from upslope.rl.runs.run import Run, exists

IMPORTED = 100  # Programs that are rescored for each task.
CONSIDERED = 2000  # The best distinct behaviours, among which the most different are sought.


def foreign_programs(folder: Path) -> list[str] | None:
    from upslope.envs.formats import openevolve

    return None if exists(folder) else openevolve.checkpoint_programs(folder)


def programs(folder: Path, task: Task) -> list[str]:
    """Of the task of the same name, or else of every task: rescoring shows which of them fit."""
    if foreign := foreign_programs(folder):
        return [source for source in foreign if _can_be_edited(source)][:IMPORTED]
    with Run.open(folder) as run:
        ids = [each.id for each in run.tasks]
        chosen = [id for name in ([task.id] if task.id in ids else ids) for id in _best_and_most_different(run, name)]
        return [source for id in chosen if (source := run.db.attempt(id).source)]


def _can_be_edited(source: str) -> bool:
    try:
        return len(source) <= MAX_PROGRAM_CHARS and bool(blocks.split(source))
    except ValueError:  # It has lost a marker.
        return False


def _best_and_most_different(run: Run, task: str) -> list[int]:
    """Half by score, and then each time the program whose vector is farthest from those taken."""
    import numpy as np

    ids = stats.distinct(run.db, task, CONSIDERED)
    vectors = [run.db.vector(id) for id in ids]
    if len(ids) <= IMPORTED or len(set(map(len, vectors))) > 1 or len(vectors[0]) < 2:
        return ids[:IMPORTED]
    points, taken = np.array(vectors), list(range(IMPORTED // 2))
    distances = np.min([np.linalg.norm(points - points[n], axis=1) for n in taken], axis=0)
    while len(taken) < IMPORTED:
        taken.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(points - points[taken[-1]], axis=1))
    return [ids[n] for n in sorted(set(taken))]
