"""The programs that `--from` takes over: from a run of ours, or from one of OpenEvolve's checkpoints."""

from pathlib import Path

import msgspec

from upslope.buffers import stats
from upslope.envs import blocks, files, fileset
from upslope.envs.task import MAX_PROGRAM_CHARS, Task
from upslope.rl.runs.run import Run, exists

LISTED = "parents.json"  # A folder with this file holds the programs that an evaluation has chosen.
IMPORTED = 100  # The number of programs that are taken over, and scored again, for each task.
CONSIDERED = 2000  # They are chosen among this many of the best programs that behave differently.


def foreign_programs(folder: Path) -> list[str] | None:
    from upslope.envs.formats import openevolve

    if (folder / LISTED).exists():
        return files.read(folder / LISTED, lambda text: msgspec.json.decode(text, type=list[str]))
    return None if exists(folder) else openevolve.checkpoint_programs(folder)


def programs(folder: Path, task: Task) -> list[str]:
    """The programs of the run's task of the same name. If it has none, all are taken, and scoring shows which fit."""
    if foreign := foreign_programs(folder):
        return [source for source in foreign if _can_be_edited(source)][:IMPORTED]
    with Run.open(folder) as run:
        ids = [each.id for each in run.tasks]
        chosen = [id for name in ([task.id] if task.id in ids else ids) for id in _best_and_most_different(run, name)]
        return [source for id in chosen if (source := run.db.attempt(id).source)]


def _can_be_edited(source: str) -> bool:
    try:
        return len(source) <= MAX_PROGRAM_CHARS and (fileset.is_patch(source) or bool(blocks.split(source)))
    except ValueError:  # It has lost a marker.
        return False


def _best_and_most_different(run: Run, task: str) -> list[int]:
    """Take half by their score. Then keep taking the program whose scores by instance are farthest from those taken."""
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
