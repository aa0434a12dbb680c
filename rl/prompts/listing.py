"""Shows a repository's files in a prompt. Where they do not fit, the profile decides what is shown."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, groupby

from upslope.buffers.records import Attempt
from upslope.envs import fileset
from upslope.envs.task import Task
from upslope.rl.edits.passages import Passage, passages

MOST_CHARS = 400_000  # No context is filled beyond this, so a longer text need not be measured.
HOT = 0.01  # Functions with this share of the time come before any outline.
WHOLE = "The files that may change:"
PARTIAL = "The files that may change, with parts left out. A function that ends in `...` is shown by its first line:"


def listing(task: Task, parent: Attempt, instructions: str, fits: Callable[[str], bool]) -> str:
    files = fileset.files_of(task, parent.source or "")
    if sum(map(len, files.values())) <= MOST_CHARS and fits(whole := _fenced(WHOLE, files)):
        return whole
    parts = passages(task, parent)
    wishes = _most_useful_first(parts, instructions)
    within = bisect_left(list(accumulate(len(text) for _, text in wishes)), MOST_CHARS)

    def excerpt(count: int) -> str:
        shown = dict(wishes[:count])  # A function's whole text is wished for after its first line, and replaces it.
        by_file = groupby(sorted(shown), key=lambda at: parts[at].path)
        return _fenced(PARTIAL, {path: "".join(shown[at] for at in places) for path, places in by_file})

    return excerpt(max(bisect_left(range(within + 1), True, key=lambda count: not fits(excerpt(count))) - 1, 1))


def _most_useful_first(parts: Sequence[Passage], instructions: str) -> list[tuple[int, str]]:
    """The function that is asked for and the hot ones, then outlines with the hottest file's first, then the rest."""
    heat = defaultdict[str, float](float)
    for part in parts:
        heat[part.path] += part.share
    asked = [at for at, part in enumerate(parts) if f"`{part.name}` in {part.path}" in instructions]
    by_share = sorted(range(len(parts)), key=lambda at: (-parts[at].share, -heat[parts[at].path]))
    hot = dict.fromkeys([*asked, *(at for at in by_share if parts[at].share >= HOT)])
    by_file = sorted(range(len(parts)), key=lambda at: -heat[parts[at].path])
    owners = dict.fromkeys(filter(None, (_class_head(parts, at) for at in hot)))
    wishes = [(at, parts[at].text) for at in hot]
    wishes[1:1] = [(at - 1, parts[at - 1].brief) for at in owners]
    wishes += [(at, parts[at].brief) for at in by_file if at not in hot and parts[at].brief]
    return wishes + [(at, parts[at].text) for at in by_share if at not in hot]


def _class_head(parts: Sequence[Passage], at: int) -> int:
    """The place just after the first line of a method's class, or 0 for anything else."""
    owner = parts[at].name.rpartition(".")[0]
    heads = (
        n + 1 for n in range(at, -1, -1) if not parts[n].name and parts[n].brief[:1].strip() and owner in parts[n].brief
    )
    return next(heads, 0) if owner else 0


def _fenced(title: str, files: Mapping[str, str]) -> str:
    blocks = [title]
    for path, text in files.items():
        text = text.removeprefix("\ufeff").replace("\r\n", "\n").strip("\n")
        fence = "````" if "```" in text else "```"
        blocks.append(f"{path}\n{fence}{fileset.language_of(path)}\n{text}\n{fence}")
    return "\n\n".join(blocks)
