import importlib.util
import json
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def run_shinka_eval(
    program_path: str,
    results_dir: str,
    experiment_fn_name: str,
    num_runs: int,
    get_experiment_kwargs: Callable[[int], dict[str, Any]] | None = None,
    aggregate_metrics_fn: Callable[[list[Any]], dict[str, Any]] | None = None,
    validate_fn: Callable[[Any], tuple[bool, str | None]] | None = None,
    *_: Any,
    **__: Any,
) -> tuple[dict[str, Any], bool, str | None]:
    """Like ShinkaEvolve's, but all runs are made in turn. Options for plots, early stopping and workers are ignored."""
    try:
        spec = importlib.util.spec_from_file_location("program", program_path)
        assert spec and spec.loader
        spec.loader.exec_module(sys.modules.setdefault("program", importlib.util.module_from_spec(spec)))
        experiment = getattr(sys.modules["program"], experiment_fn_name)
        results = [
            experiment(**(get_experiment_kwargs(n) if get_experiment_kwargs else {"seed": n + 1}))
            for n in range(num_runs)
        ]
        verdicts = [validate_fn(result) for result in results] if validate_fn else []
        faults = [f"Validation failed: {reason}" for valid, reason in verdicts if not valid]
        metrics = aggregate_metrics_fn(results) if aggregate_metrics_fn else {}
        if not math.isfinite(metrics.get("combined_score", 0.0)):
            faults.append("The score is not finite.")
    except Exception as error:
        metrics, faults = {"combined_score": 0.0}, [f"{type(error).__name__}: {error}"]
    metrics.pop("extra_data", None)
    fault = faults[0] if faults else None
    Path(results_dir).mkdir(parents=True, exist_ok=True)
    for name, content in (("metrics", metrics), ("correct", {"correct": not faults, "error": fault})):
        text = json.dumps(content, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
        Path(results_dir, f"{name}.json").write_text(text)
    return metrics, not faults, fault
