"""Puts a step's questions together from a prompt plug-in and an edit format, and makes them fit the context."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from random import Random
from typing import Any

from msgspec.structs import replace

from upslope.buffers.population import Population
from upslope.buffers.records import Attempt, Key, Prompt, random_for
from upslope.envs.errors import UserError
from upslope.envs.program import Program, literal
from upslope.envs.task import Task
from upslope.rl.edits import rewrite
from upslope.rl.edits.applying import child_source
from upslope.rl.prompts.repair import Repairs, failure_note
from upslope.rl.registry import Bound
from upslope.rl.types import Edit, NoEdit, Question

OTHERS = 4  # How many other programs a prompt plug-in is offered.
FORCED_PREFIX_TOKENS = 16
START_NOTE = "The global variable `START` holds the current program's solution, {}. The new program may start from it."


class QuestionWriter:
    """Writes the question for one parent. It needs no run, so a dry run uses it too."""

    def __init__(self, prompt: Bound, size: Callable[[Prompt], int], room: int, system: str | None = None) -> None:
        """`room` is the number of tokens that a prompt may have."""
        self.prompt, self.size, self.room, self.system = prompt, size, room, system

    def question(
        self,
        task: Task,
        parent: Attempt,
        edit: Edit,
        base: Program,
        random: Random,
        others: Sequence[Attempt] = (),
        notes: Sequence[str] = (),
    ) -> Question:
        """If the prompt is too long, it is written again with fewer others, and at last the prefill is shortened."""
        ending = [*([] if "notes" in self.prompt.options else notes), edit.instructions]
        room = self.room - (FORCED_PREFIX_TOKENS if edit.forced_prefixes else 0)

        def whole(written: Any, prefill: str = edit.prefill) -> Prompt:
            *earlier, (_, user) = self._turns(written)
            fence = f"```{task.spec.language}\n" if edit.prefill else ""
            return Prompt("\n\n".join(filter(None, [user, *ending])), fence + prefill, tuple(earlier)).with_system(
                self.system
            )

        def fits(written: Any, prefill: str = edit.prefill) -> bool:
            return self.size(whole(written, prefill)) <= room

        offered = {"code": base.code, "prefill": edit.prefill, "notes": notes, "random": random, "fits": fits}
        offered["instructions"] = edit.instructions
        for count in range(len(others), -1, -1):
            written = self.prompt(task, without_start(parent), list(others[:count]), **offered)
            if fits(written):
                prompt = whole(written)
                break
        else:
            lengths = range(len(edit.prefill))
            chars = bisect_left(lengths, True, key=lambda n: not fits(written, _last_lines(edit.prefill, n))) - 1
            if chars < 1:
                raise UserError(
                    f"The prompt for {task.id} leaves no room for a program and a reply in the model's context. "
                    "Shorten it or the task's statement, lower --reply-tokens, or raise --context."
                )
            prompt = whole(written, _last_lines(edit.prefill, chars))
        return Question(parent, prompt, partial(child_source, edit, base), edit.stop, edit.forced_prefixes)

    def _turns(self, written: Any) -> list[tuple[str, str]]:
        messages = [{"role": "user", "content": written}] if isinstance(written, str) else written
        turns = []
        for message in messages if isinstance(messages, list | tuple) else [None]:
            match message:
                case {"role": "system" | "user" | "assistant" as role, "content": str(text)}:
                    turns.append((role, text))
                case _:
                    raise self.prompt.wrong_result(written, 'text, or a list of {"role": ..., "content": text}')
        if not turns or turns[-1][0] != "user":
            raise self.prompt.wrong_result(written, "messages of which the last has the role `user`")
        return turns


class EditPrompter:
    """Asks for one edit of each parent. With `repair`, some groups ask again for an edit that failed."""

    def __init__(
        self,
        edit_format: Bound,
        writer: QuestionWriter,
        tasks: Sequence[Task],
        programs: Population,
        seed: int,
        repairs: Repairs | None,
        warm_start: Callable[[Attempt], Any] | None,
        hints: Callable[[str, int], list[str]],
    ) -> None:
        """`warm_start` gives a parent's solution, in a run whose children start from it."""
        self.writer, self.tasks, self.programs = writer, {task.id: task for task in tasks}, programs
        self.edit_format, self.seed, self.repairs, self.warm_start = edit_format, seed, repairs, warm_start
        self.hints = hints

    def questions(self, parents: Mapping[Key, Attempt]) -> dict[Key, Question]:
        best = cache(lambda task: list(map(without_start, self.programs.top(task, OTHERS + 1))))
        return {key: self._question(key, parent, best(parent.task)) for key, parent in parents.items()}

    def _question(self, key: Key, parent: Attempt, best: Sequence[Attempt]) -> Question:
        task, notes = self.tasks[parent.task], self.hints(parent.task, key.step)
        if self.repairs and (failed := self.repairs.failure_for(key, task.id)):
            # A repair asks for the very edit that failed, so it takes the random numbers of that group.
            key, parent = Key.of(failed.id)._replace(sample=0), self.programs.get(failed.parent or 0)
            notes.append(failure_note(failed))
        random = random_for(self.seed, "edit", key.id)
        try:
            edit = edit_of(self.edit_format, task, parent, random)
        except NoEdit:  # A program from another run may offer this format nothing to edit. The seed always does.
            parent = self.programs.seeds[task.id]
            edit = edit_of(self.edit_format, task, parent, random)
        base = edit.base or parent.program
        if self.warm_start and not edit.base and (start := literal(solution := self.warm_start(parent))):
            base = Program(base.code, start)
            shape = f"a list of {len(solution)} items" if isinstance(solution, list) else "as plain data"
            notes.append(START_NOTE.format(shape))
        others = [other for other in best if other.id != parent.id and other.source][:OTHERS]
        return self.writer.question(task, parent, edit, base, random, others, notes)


def edit_of(edit_format: Bound, task: Task, parent: Attempt, random: Random) -> Edit:
    """An empty parent, which a task without a seed starts from, can only be written anew."""
    edit = (edit_format if parent.source else rewrite.edit)(task, without_start(parent), random)
    if not isinstance(edit, Edit):
        raise edit_format.wrong_result(edit, "an `api.Edit`")
    return edit


def without_start(attempt: Attempt) -> Attempt:
    return replace(attempt, source=attempt.program.code)


def _last_lines(text: str, chars: int) -> str:
    if len(text) <= chars:
        return text
    kept = text[len(text) - chars :]
    return kept.partition("\n")[2] or kept
