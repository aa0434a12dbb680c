"""A comparison in words and rows, for the terminal and the report alike."""

from typing import Any

LABELS = {
    "best_score": "best score",
    "at_equal_attempts": "at {attempts:,} attempts",
    "at_equal_time": "at {seconds:,.0f} s",
    "train_score": "whole training set",
    "held_out_score": "held out",
    "area": "area under the curve",
    "valid_share": "valid share",
    "improving_share": "improving share",
    "score_at_k": "Score@{k}",
    "avg_at_k": "Avg@{k}",
    "tuner_share": "tuner's share of the gain",
    "lines": "lines of code",
    "characters": "characters",
    "complexity": "complexity",
    "program_seconds": "program's seconds",
    "seconds": "search's seconds",
}
MARKS = {"better": " +", "worse": " -", "within noise": " ~", "too few seeds to tell": " ?"}
MARKS["too few parents to tell"] = " ?"
REPLY_LABELS = {
    "valid_share": "valid share",
    "improving_share": "improving share",
    "improving_among_valid": "improving share of the valid",
    "distinct_among_valid": "distinct share of the valid",
    "mean_gain": "mean gain",
    "best_of_k": "gain of the best of {k}",
}
REPLY_LEGEND = (
    "Replies to the same parents, with 95% intervals over the parents. Against base: "
    "+ higher, - lower, ~ within noise, ? too few parents to tell."
)


def rows(id: str, task: dict[str, Any], k: int, reference: str) -> list[list[str]]:
    """A header, then a row for each figure, with a column for each arm."""
    arms = task["arms"]
    names = dict.fromkeys(name for arm in arms.values() for name in arm["figures"])
    labels = {name: label.format(k=k, **task["equal"]) for name, label in LABELS.items() if name in names}
    labels |= {name: name for name in names if name.startswith("test ")}
    if all(
        arm["figures"]["best_score"]["values"] == arm["figures"]["at_equal_attempts"]["values"] for arm in arms.values()
    ):
        del labels["best_score"]
    table = [[f"{id} ({'higher' if task['direction'] == 'max' else 'lower'} is better)", *arms]]
    table += [
        [label, *(_cell(arm["figures"].get(name, {})) for arm in arms.values())] for name, label in labels.items()
    ]
    table.append([f"attempts to match {reference}", *map(_match, arms.values())])
    return [row for row in table if any(row[1:])]


def reply_rows(id: str, replies: dict[str, Any]) -> list[list[str]]:
    """Every figure for all parents, and the two that matter most for each third of them."""
    whole = replies["stages"]["all"]
    table = [[f"{id}, {whole['parents']} held-out parents", *whole["arms"]]]
    for stage, figures in replies["stages"].items():
        for name in REPLY_LABELS if stage == "all" else ("improving_share", "mean_gain"):
            label = REPLY_LABELS[name].format(k=replies["k"]) + ("" if stage == "all" else f", {stage} parents")
            table.append([label, *(_cell(arm[name]) for arm in figures["arms"].values())])
    return table


def verdict(id: str, task: dict[str, Any], reference: str) -> str:
    """Which arm has the best mean at equal attempts, and whether that is more than noise."""
    figures = {name: arm["figures"]["at_equal_attempts"] for name, arm in task["arms"].items()}
    figures = {name: each for name, each in figures.items() if name == reference or "verdict" in each}
    if len(figures) < 2:
        return f"On {id}, no two arms can be compared yet by their best scores."
    sign = 1 if task["direction"] == "max" else -1
    first, second, *_ = sorted(figures, key=lambda name: -sign * figures[name]["mean"])
    if figures[first]["mean"] == figures[second]["mean"]:
        return f"On {id}, {first} and {second} are level."
    rival = second if first == reference else reference
    judged = figures[rival if first == reference else first]["verdict"]
    certainty = "beyond the noise" if judged in ("better", "worse") else judged
    scores = f"{figures[first]['mean']:.6g} against {figures[rival]['mean']:.6g} for {rival}"
    return f"On {id}, {first} leads, with {scores}: {certainty}."


def findings(tasks: dict[str, Any], reference: str) -> list[str]:
    """One plain sentence for each task and arm."""
    sentences = []
    for id, task in tasks.items():
        for name, arm in task["arms"].items():
            sentences += [f"{name}: {warning}" for warning in arm["warnings"]]
            for figure, label in (("at_equal_attempts", "best score"), ("held_out_score", "held-out score")):
                if verdict := arm["figures"].get(figure, {}).get("verdict"):
                    how = f"is {verdict} than" if verdict in ("better", "worse") else "against"
                    caveat = "" if verdict in ("better", "worse") else f": {verdict}"
                    difference = _cell(arm["figures"][figure]["difference"])
                    sentences.append(f"{id}, {label}: {name} {how} {reference}{caveat}. Difference: {difference}.")
    return sentences


def legend(reference: str) -> str:
    return (
        f"Means over seeds, with 95% t intervals. Against {reference}: "
        "+ better, - worse, ~ within noise, ? too few seeds to tell."
    )


def _match(arm: dict[str, Any]) -> str:
    if "attempts_to_match" not in arm:
        return ""
    return "never" if arm["attempts_to_match"] is None else f"{arm['attempts_to_match']:,}"


def _cell(figure: dict[str, Any]) -> str:
    values = figure.get("values", [])
    if "mean" not in figure:
        return ""
    interval = f" ({figure['low']:.4g} to {figure['high']:.4g})" if figure["low"] != figure["high"] else ""
    missing = f", {len(values) - values.count(None)} of {len(values)} seeds" if None in values else ""
    return f"{figure['mean']:.4g}{interval}{missing}{MARKS.get(figure.get('verdict', ''), '')}"
