from typing import Any


def draw(figure: Any, results: list[dict[str, Any]]) -> None:
    axes, results = figure.subplots(), results[:60]
    for name, marker in {"FIFO": "v", "LRU": "s", "S3-FIFO": "D", "Belady": "_"}.items():
        axes.plot([each["baselines"][name] / each["requests"] for each in results], marker, label=name, ms=5, alpha=0.7)
    axes.plot([each["miss_ratio"] for each in results], "ko", label="this program", ms=5)
    axes.set_xticks(range(len(results)), [each["name"][:20] for each in results], rotation=60, ha="right")
    axes.set_ylabel("miss ratio")
    figure.legend(loc="outside upper center", ncols=5)
