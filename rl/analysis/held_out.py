"""Compares models reply by reply. Each edits the same parents, which no checkpoint was trained on."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from upslope.buffers import stats
from upslope.buffers.records import Attempt
from upslope.envs import files
from upslope.rl.analysis import measures, noise
from upslope.rl.analysis.comparison import Manifest
from upslope.rl.analysis.noise import Ratio
from upslope.rl.runs import importing
from upslope.rl.runs.run import Run

STAGES = ("early", "middle", "late")
# Each parent is edited once, and nothing but the model's reply counts.
SETTINGS = {"sampler": "imported", "steps": 1, "refiner": "none", "tune": False, "repair": False, "ahead": False}


class Child(NamedTuple):
    gain: float | None  # Over its parent. None if it failed.
    fingerprint: bytes | None


def choose_parents(runs: Sequence[Path], task: str, seen: Collection[bytes], count: int) -> list[str]:
    """Programs that behave differently, evenly spread from the seed's quality to the best, in rising order."""
    found: dict[str, Attempt] = {}
    floor = 0.0
    for folder in runs:
        with Run.open(folder) as run:
            if task in [each.id for each in run.tasks]:
                floor = run.seed(run.task(task)).fitness or 0.0
                for id in stats.distinct(run.db, task, importing.CONSIDERED):
                    if (program := run.db.attempt(id)).origin != "seed" and program.fingerprint not in seen:
                        found.setdefault(run.db.behaviour(id), program)
    ranked = sorted(found.values(), key=lambda program: program.fitness or 0.0)
    # Programs below the seed are taken only if there are too few others.
    ranked = ranked[-max(count, sum((program.fitness or 0.0) >= floor for program in ranked)) :]
    places = {round(n * (len(ranked) - 1) / max(count - 1, 1)) for n in range(count)} if ranked else ()
    return [ranked[place].source or "" for place in sorted(places)]


def store(parents: Sequence[str], folder: Path) -> Path:
    """Write the parents where `--from` can take them."""
    content = msgspec.json.encode(parents)
    (folder := folder / f"parents-{hashlib.sha256(content).hexdigest()[:8]}").mkdir(parents=True, exist_ok=True)
    files.write(folder / importing.LISTED, content)
    return folder


def compare(root: Path, manifest: Manifest, task: str) -> dict[str, Any]:
    """Each arm's figures, for all parents and for each third of them."""
    reference, k = manifest.reference, manifest.k
    if not (runs := {cell.arm: root / cell.run for cell in manifest.replies if cell.task == task}):
        return {"k": k, "stages": {}, "runs": {}}
    children = {arm: _children(folder) for arm, folder in runs.items()}
    parents = sorted(set.intersection(*map(set, children.values())))
    k = min([k, *(len(children[arm][parent]) for arm in runs for parent in parents)])
    stages = {"all": parents} | {
        stage: parents[len(parents) * n // 3 : len(parents) * (n + 1) // 3] for n, stage in enumerate(STAGES)
    }
    tables = {}
    for stage, members in stages.items():
        if members:
            ratios = {arm: [_ratios(children[arm][parent], k) for parent in members] for arm in runs}
            arms = {arm: _figures(ratios[arm], None if arm == reference else ratios[reference]) for arm in runs}
            tables[stage] = {"parents": len(members), "arms": arms}
    return {"k": k, "stages": tables, "runs": {arm: str(folder) for arm, folder in runs.items()}}


def _children(folder: Path) -> dict[int, list[Child]]:
    """By parent. Each reply counts on its own, so one that repeats another program has that program's outcome."""
    found = defaultdict(list)
    with Run.open(folder) as run:
        for child in run.db.step(1):
            parent = run.db.attempt(child.parent or 0)
            fitness = (child if child.duplicate_of is None else run.db.attempt(child.duplicate_of)).fitness
            if parent.origin == "imported" and parent.fitness is not None:
                found[parent.id].append(Child(None if fitness is None else fitness - parent.fitness, child.fingerprint))
    return found


def _ratios(children: Sequence[Child], k: int) -> dict[str, Ratio]:
    """One parent's part in each figure. A child that is worse than its parent is not kept, so it gains nothing."""
    gains = [max(child.gain or 0.0, 0.0) for child in children]
    valid, improving = sum(child.gain is not None for child in children), sum(gain > 0 for gain in gains)
    distinct = {child.fingerprint for child in children if child.gain is not None}
    return {
        "valid_share": Ratio(valid, len(children)),
        "improving_share": Ratio(improving, len(children)),
        "improving_among_valid": Ratio(improving, valid),
        "distinct_among_valid": Ratio(len(distinct), valid),
        "mean_gain": Ratio(sum(gains), len(children)),
        "best_of_k": Ratio(measures.expected_best(gains, k), 1),
    }


def _figures(ours: Sequence[dict[str, Ratio]], theirs: Sequence[dict[str, Ratio]] | None) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for name in ours[0]:
        own, other = [each[name] for each in ours], [each[name] for each in theirs or ()]
        figures[name] = noise.grouped(own)._asdict() if any(each.whole for each in own) else {}
        if figures[name] and any(each.whole for each in other):
            figures[name]["difference"] = noise.grouped(own, other)._asdict()
            figures[name]["verdict"] = noise.grouped_verdict(own, other)
    return figures
