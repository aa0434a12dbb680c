"""What the report says about a run. Each part has a bounded size, however long the run is."""

from collections import defaultdict
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

from msgspec.structs import replace

from upslope.buffers import stats
from upslope.buffers.database import STEP
from upslope.buffers.records import Attempt
from upslope.envs import blocks, fileset
from upslope.envs.errors import MachineError, UserError
from upslope.envs.loading import load_task
from upslope.envs.outcome import Outcome, Status
from upslope.envs.program import Program, is_variation
from upslope.envs.task import Task
from upslope.envs.verify.pool import VerifierPool
from upslope.rl import registry
from upslope.rl.runs import failures, resume, showing
from upslope.rl.runs.run import Run

BINS, ANCESTORS, PROGRAMS, ERRORS, RECENT_FAILURES = 40, 40, 150, 10, 20_000
TEXT_CHARS, EXAMPLES = 6000, 3


class Learning(NamedTuple):
    """How the replies changed over the run. The steps are grouped into at most `BINS` stretches."""

    steps: list[int]  # Where each stretch ends.
    counts: dict[str, list[int]]  # Replies, by status.
    series: dict[str, tuple[list[int], list[float]]]


class Change(NamedTuple):
    record: Attempt
    author: str
    gain: float | None
    skipped: int  # How many ancestors were left out before this one. Its diff includes their changes.
    diff: str
    idea: str


class Row(NamedTuple):
    record: Attempt
    author: str
    news: str  # The first line that its parent lacks, or why it failed.


class Error(NamedTuple):
    replies: int
    status: str
    message: str  # Without its numbers.
    examples: list[Attempt]


def learning(run: Run) -> Learning:
    steps = stats.steps(run.db)[1:]
    width, last = -(-len(steps) // BINS) or 1, len(steps)
    query = f"""SELECT ({STEP} - 1) / ?, status, count(*), total(reward), count(reward), total(tokens) FROM attempts
                NOT INDEXED WHERE origin = 'reply' AND status IS NOT NULL AND {STEP} <= ? GROUP BY 1, 2"""
    ends = [min(end, last) for end in range(width, last + width, width)]
    counts, sums = dict[str, list[int]](), [[0.0] * 4 for _ in ends]
    for stretch, status, *totals in run.db.sql.execute(query, (width, last)):
        counts.setdefault(status, [0] * len(ends))[stretch] = totals[0]
        sums[stretch] = [a + b for a, b in zip(sums[stretch], totals, strict=True)]
    entropies = [
        [step.training["entropy"] for step in steps[n * width : end] if "entropy" in step.training]
        for n, end in enumerate(ends)
    ]
    values = {
        "mean reward": [reward / rewarded if rewarded else None for _, reward, rewarded, _ in sums],
        "entropy, nats a token": [fmean(each) if each else None for each in entropies],
        "tokens in a reply": [tokens / replies if tokens else None for replies, _, _, tokens in sums],
    }
    known = {
        name: [(end, value) for end, value in zip(ends, each, strict=True) if value is not None]
        for name, each in values.items()
    }
    return Learning(
        ends,
        counts,
        {name: ([p[0] for p in points], [p[1] for p in points]) for name, points in known.items() if points},
    )


def ancestry(run: Run, task: Task, most: int = ANCESTORS) -> list[Change]:
    """The changes that led to the best program. Of many, it shows those that gained most, and always the last.

    Trials that follow each other count as one change.
    """
    line = [run.db.attempt(id) for id in run.db.lineage(run.best(task).id)]
    line[:0] = [run.seed(task)] if line[0].origin == "user" else []
    ends = [n for n in range(len(line)) if {each.origin for each in line[n : n + 2]} != {"tuned"} or n == len(line) - 1]
    gains = {after: _gain(line[before], line[after]) or 0.0 for before, after in pairwise(ends)}
    largest = sorted(gains, key=lambda n: (line[n].origin != "user", -task.fitness(gains[n])))[: most - 1]
    # A fitted edit gains only in its trials, but the idea came from the reply, so that is shown too.
    replies = [before for before, after in pairwise(ends) if after in largest and line[after].origin == "tuned"]
    shown, changes = sorted({0, *largest, *replies, len(line) - 1}), []
    for before, after in pairwise(shown):
        diff = showing.difference(run, *(replace(line[n], source=readable(line[n].source)) for n in (before, after)))
        idea = ", ".join(run.db.noted(f"stimuli/{line[after].id}", list[str]) or [])
        gain, author = _gain(line[before], line[after]), showing.author(run, line[after].origin)
        changes.append(Change(line[after], author, gain, after - before - 1, cut(diff), idea))
    return changes


def programs(run: Run, task: Task, most: int = PROGRAMS) -> tuple[list[Row], int]:
    """The best programs, one for each score as it is shown, and how many others are as good as the last of them.

    A refiner's trials get a fifth of the places, so that they do not crowd out the replies.
    """
    query = "SELECT id, fitness, origin FROM attempts INDEXED BY by_fitness WHERE task = ? AND fitness <= ?"
    best = run.best(task)  # Any higher score on record was luck, which reruns did not confirm.
    ids, trials, seen = {f"{best.fitness:.7g}": best.id}, 0, 0
    for id, fitness, origin in run.db.sql.execute(f"{query} ORDER BY fitness DESC, id", (task.id, best.fitness)):
        if len(ids) == most:
            break
        seen += 1
        if (shown := f"{fitness:.7g}") not in ids and (origin != "tuned" or (trials := trials + 1) <= most // 5):
            ids[shown] = id
    return [row(run, run.db.attempt(id)) for id in ids.values()], max(seen - len(ids), 0)


def row(run: Run, attempt: Attempt) -> Row:
    if attempt.duplicate_of is not None:
        news = f"the same as {showing.name_of(attempt.duplicate_of)}"
    else:
        news = _news(run, attempt) if attempt.status in (Status.OK, None) else failures.cause(attempt.feedback)[:200]
    return Row(attempt, showing.author(run, attempt.origin), news)


def errors(run: Run) -> list[Error]:
    """The commonest errors of the latest failed replies."""
    query = """SELECT id, status, feedback FROM attempts NOT INDEXED
               WHERE origin = 'reply' AND status NOT IN ('ok', 'duplicate') ORDER BY id DESC LIMIT ?"""
    kinds = defaultdict(list)
    for id, status, feedback in run.db.sql.execute(query, (RECENT_FAILURES,)):
        kinds[status, failures.kind_of(feedback)].append(id)
    commonest = sorted(kinds.items(), key=lambda kind: -len(kind[1]))[:ERRORS]
    return [Error(len(ids), *kind, list(map(run.db.attempt, ids[:EXAMPLES]))) for kind, ids in commonest]


def picture(run: Run, task: Task) -> tuple[bytes | None, str]:
    """A picture of the best program's result, or a sentence that says why there is none."""
    best = run.best(task)
    details = run.db.details(best.id)
    # A chart of results by instance can still be drawn by a newer version of a built-in task.
    now = resume.as_it_is_now(run, task)
    if not now and task.is_built_in and details.solution is None:
        now = load_task(task.id)
    if not now:
        return None, "There is no picture, because the task has changed or gone."
    if details.solution is None and not details.instances:
        return None, ""
    try:
        outcome = Outcome(Status.OK, best.score, "", details.metrics, details.solution, details.instances)
        with VerifierPool(now, run.config.sandbox, workers=1) as verifier:
            image = verifier.ask("picture", outcome)
    except (UserError, MachineError) as error:
        return None, f"There is no picture. {error}"
    return (
        (None, "There is no picture, because drawing it took too long.") if isinstance(image, Outcome) else (image, "")
    )


def readable(source: str | None) -> str:
    """A program without the long line that holds its solution."""
    code, start = Program.parse(source or "")
    if not start:
        return code
    code = blocks.without_markers(code)
    for extension in registry.extensions():
        code = extension.in_brief(code)
    return f"START = ...  # The solution that it starts from, which is listed apart.\n{code}"


def cut(text: str | None, chars: int = TEXT_CHARS) -> str:
    text = text or ""
    return (
        text
        if len(text) <= chars
        else f"{text[: chars // 2]}\n[{len(text) - chars:,} characters left out]\n{text[-chars // 2 :]}"
    )


def _news(run: Run, attempt: Attempt) -> str:
    old = set(readable(run.db.attempt(attempt.parent).source).splitlines() if attempt.parent is not None else [])
    if is_variation(attempt.source or ""):  # Its parent may well have made the same change to another solution.
        old = {line for line in old if "(START," not in line}
    new = (line.strip() for line in readable(attempt.source).splitlines() if line.strip() and line not in old)
    if fileset.is_patch(attempt.source or ""):
        new = (line[1:].strip() for line in new if line.startswith("+") and not line.startswith("+++"))
    return next(new, "the same code, less a line or from another solution")[:120]


def _gain(before: Attempt, after: Attempt) -> Any:
    return None if before.score is None or after.score is None else after.score - before.score
