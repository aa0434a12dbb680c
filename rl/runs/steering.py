"""Sends hints and programs to a run, and takes them in between its steps."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from upslope.buffers.fingerprint import fingerprint_of
from upslope.buffers.population import Population
from upslope.buffers.records import MAX_WIDTH, Attempt, Key
from upslope.envs import fileset
from upslope.envs.errors import UserError, suggest
from upslope.envs.task import Task, checked_seed
from upslope.envs.verify.pool import VerifierPool
from upslope.rl.runs import interventions, resume
from upslope.rl.runs.interventions import INBOX, Intervention
from upslope.rl.runs.run import Run, is_running

MAX_HINT_CHARS = 4000
ADDED_GROUP = MAX_WIDTH - 1


def hint(run: Run, text: str | None, task: str | None) -> dict[str, Any]:
    """Without a text, the earlier hints are withdrawn."""
    if run.config.strategy:
        raise UserError("Ideation develops each program from its words alone, so it takes no hints.")
    if text is not None and not 0 < len(text.strip()) <= MAX_HINT_CHARS:
        raise UserError(f"A hint needs some text, and can have at most {MAX_HINT_CHARS:,} characters.")
    plain = (text or "").strip().encode(errors="replace").decode()
    return _sent(run, Intervention("hint" if plain else "clear", plain, task and _task(run, task).id))


def add(run: Run, source: str, task: str | None) -> dict[str, Any]:
    """The program is scored at once, so that a mistake in it is not found only by reading the run."""
    stored = _task(run, task)
    if not (now := resume.as_it_is_now(run, stored)):
        raise UserError(f"The task {stored.id} has changed or gone, so {run.folder} cannot go on.")
    source = source if now.files else checked_seed(source, "The program")
    with VerifierPool(now, run.config.sandbox, workers=1, hide=[run.folder]) as verifier:
        if (outcome := verifier.score(source)).score is None:
            raise UserError(f"The program was not added, as it gets `{outcome.status}`. {outcome.feedback}")
    source = fileset.source_of(now, fileset.files_of(now, source))
    return _sent(run, Intervention("add", source, now.id)) | {"score": outcome.score}


def _task(run: Run, id: str | None) -> Task:
    ids = [task.id for task in run.tasks]
    if id is None and len(ids) > 1:
        raise UserError(f"{run.folder} has several tasks. Name one with --task.")
    if id not in (None, *ids):
        raise UserError(f"{run.folder} has no task '{id}'. {suggest(str(id), ids)}")
    return run.task(id or ids[0])


def _sent(run: Run, intervention: Intervention) -> dict[str, Any]:
    interventions.send(run.folder, intervention)
    return {"run": str(run.folder), "running": is_running(run.folder)}


class Steering:
    def __init__(
        self,
        folder: Path,
        verifiers: Mapping[str, VerifierPool],
        population: Population,
        confirm: Callable[[int], Sequence[Attempt]],
    ) -> None:
        self.folder, self.verifiers, self.population, self.confirm = folder, verifiers, population, confirm
        self.db, self.history = population.db, interventions.recorded(population.db)

    def hints(self, task: str, step: int) -> list[str]:
        return [f"Advice from the user: {text}" for text in interventions.hints(self.history, task, step)]

    def take_in(self, step: int) -> None:
        """A step that has replies already must go on as it began, so the inbox then waits for the next."""
        for sent in interventions.waiting(self.folder):
            if sent.name not in (each.name for each in self.history):
                if self.db.step(step):
                    return
                self._record(replace(sent, step=step))
            (self.folder / INBOX / sent.name).unlink()

    def _record(self, sent: Intervention) -> None:
        added = self._store(sent) if sent.kind == "add" else None
        with self.db.durably():
            if added:
                self.population.admit([added], self.confirm(added.step), ends_a_step=False)
            self.history.append(replace(sent, text="", attempt=added.id) if added else sent)
            self.db.put_facts(self.population.state() | {"interventions": self.history})

    def _store(self, sent: Intervention) -> Attempt:
        """It joins the last closed step. Its id is then lower than that of any reply that copies it."""
        verifier, last = self.verifiers[sent.task or ""], self.db.last_step()
        number = sum(Key.of(each.attempt).step == last for each in self.history if each.attempt)
        id, task = Key(last, ADDED_GROUP, number).id, verifier.task
        if not list(self.db.select("id = ?", id)):  # It is there if an interruption came before it was recorded.
            outcome = verifier.score(sent.text)
            attempt = Attempt(id, task.id, "user", status=outcome.status, source=sent.text)
            self.db.add([attempt := replace(attempt, fingerprint=fingerprint_of(task, sent.text))])
            self.db.finish(attempt, outcome, None if outcome.score is None else task.fitness(outcome.score), keep=True)
        return self.db.attempt(id)
