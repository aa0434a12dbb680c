"""The `functions` edit format, in which the model is asked for one kind of change, and for the changed functions alone.

Which kind of change pays differs from task to task, so the request is drawn by what has lately paid on this one.
"""

from collections.abc import Sequence
from random import Random

from upslope.buffers import stats
from upslope.buffers.population import PROGRESS, Population
from upslope.buffers.records import Attempt
from upslope.envs.task import Task
from upslope.rl.edits import reader, rewrite
from upslope.rl.edits.applying import parts_of, scope
from upslope.rl.edits.passages import passages
from upslope.rl.edits.reader.outlines import canonical, defined
from upslope.rl.types import Edit

BRIEFLY = " Reply with one fenced code block and nothing else. Put in it only {}, without comments or usage examples."
CHANGED = BRIEFLY.format("the functions that you change or add, each whole")
NAMED = " {name}. Keep its arguments, and change no other function."
# Each request's first words, by which it is recognised in stored prompts, and its rest.
REQUESTS = {
    "Improve the program's score.": "{scope}" + CHANGED,
    "Improve the program's score with one small change.": "{scope}" + CHANGED,
    "Improve the program's score by adding one step or term that it lacks.": "{scope}" + CHANGED,
    "Improve the program's score by rewriting the function": NAMED + BRIEFLY.format("that function"),
}
REMEMBERED_REPLIES = 256


def edit(task: Task, parent: Attempt, random: Random, *, programs: Population | None = None) -> Edit:
    if not (chosen := _function_to_rewrite(task, parent, random)):
        return rewrite.edit(task, parent, random)
    code, (path, name), history = parent.source or "", chosen, []
    if programs:  # Tiny gains are not counted, or a timid request would win.
        least_gain = PROGRESS * programs.standings[task.id].gain
        history = stats.recent_groups(programs.db, task.id, REMEMBERED_REPLIES, least_gain)
    request = draw(history, random)
    rest = REQUESTS[request].format(scope=scope(task, code), name=f"`{name}` in {path}" if path else f"`{name}`")
    return reader.edit_for(task, code, request + rest, asked_for=path if "{name}" in REQUESTS[request] else "")


def _function_to_rewrite(task: Task, parent: Attempt, random: Random) -> tuple[str, str] | None:
    """A file and a name. In a repository, a function's chance is its share of the benchmark's time."""
    if not task.files:
        language = canonical(task.spec.language)
        names = sorted({name for block in parts_of(parent.source or "")[1::2] for name in defined(block, language)})
        return ("", random.choice(names)) if names else None
    if not (functions := [each for each in passages(task, parent) if each.name]):
        return None
    (chosen,) = random.choices(functions, [each.share + 1e-9 for each in functions])
    return chosen.path, chosen.name


def draw(history: Sequence[stats.GroupYield], random: Random) -> str:
    """Thompson sampling of each request's improving children per token. Each starts with one, at the usual cost."""
    usual_cost = (1 + sum(group.tokens for group in history)) / (1 + sum(group.improving for group in history))

    def plausible_yield(request: str) -> float:
        own = [group for group in history if group.instructions.startswith(request)]
        improving, tokens = sum(group.improving for group in own), sum(group.tokens for group in own)
        return random.gammavariate(1 + improving, 1 / (usual_cost + tokens))

    return max(REQUESTS, key=plausible_yield)
