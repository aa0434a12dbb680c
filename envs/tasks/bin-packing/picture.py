from typing import Any


def draw(figure: Any, results: list[dict[str, Any]]) -> None:
    axes, results = figure.subplots(), results[:60]
    for rule, marker in {"first_fit": "v", "best_fit": "s"}.items():
        excess = [100 * (each["baselines"][rule] / each["lower_bound"] - 1) for each in results]
        axes.plot(excess, marker, label=rule.replace("_", " "), alpha=0.7)
    axes.plot([100 * (each["bins"] / each["lower_bound"] - 1) for each in results], "ko", label="this program", ms=5)
    axes.set_xticks(range(len(results)), [each["name"][:20] for each in results], rotation=60, ha="right")
    axes.set(ylabel="bins over the lower bound, %", ylim=(0, None))
    figure.legend(loc="outside upper center", ncols=3)
