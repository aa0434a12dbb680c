"""The prompt for one group, made to fit."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from random import Random

from upslope.buffers.records import Attempt, Prompt
from upslope.envs import blocks
from upslope.envs.errors import UserError
from upslope.envs.task import MAX_PROGRAM_CHARS, Task
from upslope.rl.edits.plan import Plan, without_reasoning

FAILED_EDIT_CHARS = 6000


def build(
    task: Task,
    parent: Attempt,
    plan: Plan,
    details: bool,
    random: Random,
    fits: Callable[[Prompt], bool],
    first: Sequence[str] = (),
) -> Prompt:
    """The fullest prompt that fits. The feedback goes first, then the advice, then more and more of the parent."""
    notes = _notes(task, parent, random) if details and parent.source else []
    notes[1:1] = first

    def prompt(notes: list[str], chars: int) -> Prompt:
        # A model that continues the parent reads it in its own turn; showing it twice only helps a capable one.
        shown = (
            [f"The current program:\n```{task.spec.language}\n{_excerpt(plan.parent, chars)}```"] if plan.parent else []
        )
        paragraphs = [task.fill(task.spec.statement), *(shown if details or plan.lead is None else []), *notes]
        prefill = "" if plan.lead is None else "```python\n" + _last_lines(plan.lead, chars)
        return Prompt("\n\n".join([*paragraphs, plan.instructions]), prefill)

    for count in range(len(notes), min(1, len(notes)) - 1, -1):
        if fits(whole := prompt(notes[:count], MAX_PROGRAM_CHARS)):
            return whole
    chars = bisect_left(range(len(plan.parent)), True, key=lambda chars: not fits(prompt(notes[:1], chars))) - 1
    if chars < 1:
        raise UserError(
            f"The statement of {task.id} leaves no room for a program and a reply in the model's context. "
            "Shorten it, lower --reply-tokens, or raise --context."
        )
    return prompt(notes[:1], chars)


def failure(child: Attempt) -> str:
    """What a repair is told."""
    edit = without_reasoning(child.reply or "").strip()[:FAILED_EDIT_CHARS]
    return f"An earlier try was:\n{edit}\n\nIt failed, so avoid its mistake:\n{child.feedback}"


def _notes(task: Task, parent: Attempt, random: Random) -> list[str]:
    """What a capable model can use, the most useful first."""
    better = "higher" if task.spec.direction == "max" else "lower"
    notes = [
        f"It scores {parent.score!r}; {better} is better. A program may run for {task.spec.limits.seconds:g} seconds."
    ]
    if advice := task.spec.advice:
        notes.append(task.fill(random.choices(advice, [each.weight for each in advice])[0].text))
    if parent.feedback:
        notes.append(f"The verifier's remarks on the current program:\n{parent.feedback}")
    return notes


def _excerpt(source: str, chars: int) -> str:
    """Whole lines from the start of the first block on, where the program cannot be shown whole."""
    if len(source) <= chars:
        return source
    first_block = blocks.editable_spans(source)[0].start
    start = source.rfind("\n", 0, min(max(first_block - 1, 0), len(source) - chars)) + 1
    kept = source[start : start + chars]
    kept = kept[: kept.rfind("\n") + 1] or kept + "\n"
    gap = "# (lines left out)\n"
    return (gap if start else "") + kept + (gap if start + len(kept) < len(source) else "")


def _last_lines(text: str, chars: int) -> str:
    if len(text) <= chars:
        return text
    kept = text[len(text) - chars :]
    return kept.partition("\n")[2] or kept
