"""The built-in prompt: the statement, the parent, and what is known about how the parent did."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from random import Random

from upslope.buffers.records import Attempt
from upslope.envs import blocks
from upslope.envs.task import Task
from upslope.rl.prompts.listing import listing


def prompt(
    task: Task,
    parent: Attempt,
    others: Sequence[Attempt],
    *,
    details: bool,
    code: str,
    prefill: str,
    notes: Sequence[str],
    random: Random,
    fits: Callable[[str], bool],
    instructions: str,
) -> str:
    """The fullest prompt that fits. It drops the feedback first, then the advice, then more and more of the code."""
    remarks = _details(task, parent, random) if details and parent.source else []
    remarks[1:1] = notes
    if task.files:
        around = "\n\n".join([task.statement, "", *remarks])
        files = listing(task, parent, instructions, lambda shown: fits(around + shown))
        return "\n\n".join([task.statement, files, *remarks])
    # A model that continues the code reads it in its own turn. Showing it twice only helps a capable model.
    shown = code if details or not prefill else ""

    def text(remarks: Sequence[str], program: str) -> str:
        fenced = [f"The current program:\n```{task.spec.language}\n{program}```"] if program else []
        return "\n\n".join([task.statement, *fenced, *remarks])

    while len(remarks) > 1 and not fits(text(remarks, shown)):
        remarks.pop()
    if not shown or fits(text(remarks, shown)):
        return text(remarks, shown)
    chars = bisect_left(range(len(shown)), True, key=lambda chars: not fits(text(remarks, _excerpt(shown, chars)))) - 1
    if chars < 1:  # A prefill can still be shortened to make room. Otherwise the caller refuses the prompt.
        return text(remarks, "" if prefill else shown)
    return text(remarks, _excerpt(shown, chars))


def _details(task: Task, parent: Attempt, random: Random) -> list[str]:
    """The score, one piece of advice and the verifier's feedback, in falling order of usefulness."""
    better = "higher" if task.spec.direction == "max" else "lower"
    notes = [
        f"It scores {parent.score!r}; {better} is better. A program may run for {task.spec.limits.seconds:g} seconds."
    ]
    if task.files:  # The limit covers its builds too, and the last digits of a timing mean nothing.
        notes = [f"It scores {parent.score or 0:.4g}; {better} is better."]
    for name, direction in task.spec.objectives.items():
        if name in parent.metrics:
            notes[0] += (
                f" Its {name} is {parent.metrics[name]:.6g}; {'higher' if direction == 'max' else 'lower'} is better."
            )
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
