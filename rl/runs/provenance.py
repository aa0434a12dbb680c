"""What an adapter has been trained on, in its own run or distillation and in all of those before it."""

import hashlib
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

from upslope.envs.task import Task
from upslope.rl.runs import resume
from upslope.rl.runs.run import Run, exists
from upslope.rl.training import checkpoints, distilled

MODEL_LIBRARIES = ("torch", "transformers", "trl", "peft", "vllm", "bitsandbytes")


class Seen(NamedTuple):
    tasks: list[tuple[str, str]]  # Each as its id and its digest.
    programs: set[bytes]  # As fingerprints.
    is_complete: bool  # False if a run in the adapter's past is gone. Then no task can be called unseen.

    @property
    def task_ids(self) -> list[str] | None:
        return list(dict.fromkeys(id for id, _ in self.tasks)) if self.is_complete else None

    def includes(self, task: Task) -> bool:
        """A copy of a task under another name has been seen too."""
        return any(task.id == id or digest_of(task) == digest for id, digest in self.tasks)


def digest_of(task: Task) -> str:
    start = task.files or task.seed
    return hashlib.sha256(f"{task.spec.direction} {task.statement} {start}".encode()).hexdigest()


def record(run: Run) -> None:
    """Note what the run's own model has just been loaded from, and with which libraries."""
    from huggingface_hub import try_to_load_from_cache

    name, revision, libraries = run.config.model or "", None, resume.versions()
    if not Path(name).is_dir() and isinstance(config := try_to_load_from_cache(name, "config.json"), str):
        revision = Path(config).parent.name
    for library in MODEL_LIBRARIES:
        with suppress(PackageNotFoundError):
            libraries[library] = version(library)
    run.db.remember(provenance={"model_revision": revision, "libraries": libraries})


def seen_by(adapter: Path) -> Seen:
    folder, tasks, programs = adapter.parent.parent, [], set()
    if record := distilled.read(folder):
        tasks, programs = list(record.tasks.items()), set(map(bytes.fromhex, record.programs))
        origin = record.checkpoint
    elif exists(folder):
        with Run.open(folder) as run:
            origin = run.config.checkpoint
            if run.learns and adapter.name != checkpoints.name_of(0):
                tasks = [(task.id, digest_of(task)) for task in run.tasks]
                programs = {each for (each,) in run.db.sql.execute("SELECT fingerprint FROM attempts") if each}
    else:
        return Seen([], set(), is_complete=False)
    if not origin or Path(origin).parent == adapter.parent:
        return Seen(tasks, programs, is_complete=True)
    earlier = seen_by(Path(origin))
    return Seen(earlier.tasks + tasks, earlier.programs | programs, earlier.is_complete)
