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
    """Every run is made, one after another: the options for plots, early stopping and workers have no effect."""
    try:
        spec = importlib.util.spec_from_file_location("program", program_path)
        assert spec and spec.loader
        spec.loader.exec_module(sys.modules.setdefault("program", importlib.util.module_from_spec(spec)))
        experiment = getattr(sys.modules["program"], experiment_fn_name)
        results = [
            experiment(**(get_experiment_kwargs(n) if get_experiment_kwargs else {"seed": n + 1}))
            for n in range(num_runs)
        ]
        faults = [
            f"Validation failed: {reason}"
            for valid, reason in (map(validate_fn, results) if validate_fn else [])
            if not valid
        ]
        metrics = aggregate_metrics_fn(results) if aggregate_metrics_fn else {}
        faults += [] if math.isfinite(metrics.get("combined_score", 0.0)) else ["The score is not finite."]
    except Exception as error:
        metrics, faults = {"combined_score": 0.0}, [f"{type(error).__name__}: {error}"]
    metrics.pop("extra_data", None)
    fault = faults[0] if faults else None
    Path(results_dir).mkdir(parents=True, exist_ok=True)
    for name, content in (("metrics", metrics), ("correct", {"correct": not faults, "error": fault})):
        text = json.dumps(content, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
        Path(results_dir, f"{name}.json").write_text(text)
    return metrics, not faults, fault
