"""A search by OpenEvolve itself, with its default prompts and database, on one of our tasks and with our verifier."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common import OURS, PEERS, Result, output_of

from upslope import api
from upslope.buffers.fingerprint import fingerprint

# OpenEvolve maximises `combined_score`, and takes 0 for a failure. So it gets a positive number that rises with the
# fitness, beside the score itself and the verifier's feedback.
EVALUATOR = """import json, math, subprocess
from openevolve.evaluation_result import EvaluationResult

def evaluate(path):
    outcome = json.loads(subprocess.run({command!r} + [path], capture_output=True).stdout)
    feedback = {{"feedback": outcome["feedback"]}} if outcome["feedback"] else {{}}
    if outcome["score"] is None:
        return EvaluationResult({{"combined_score": 0.0}}, feedback)
    gain = {sign} * (outcome["score"] - {seed!r}) / abs({seed!r})
    return EvaluationResult({{"combined_score": math.exp(math.asinh(gain)), "score": outcome["score"]}}, feedback)
"""


def search(mode: str, task: str, seed: int, folder: Path, settings: dict[str, Any]) -> list[Result]:
    """A finished search is read again. OpenEvolve saves nothing between checkpoints, so any other starts afresh."""
    with api.judge(task, timeout=settings["timeout"]) as verifier:
        loaded, seed_score = verifier.task, verifier.score(verifier.task.seed).score or 0.0
    if not (folder / "finished").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        command = [str(OURS / "upslope"), "score", "--json", "--timeout", str(settings["timeout"]), task]
        (folder / "seed.py").write_text(loaded.seed)
        (folder / "evaluator.py").write_text(EVALUATOR.format(command=command, sign=loaded.fitness(1), seed=seed_score))
        # Each of our prompts has one piece of the task's advice. OpenEvolve's have them all.
        statement = "\n\n".join([loaded.statement, *(loaded.fill(each.text) for each in loaded.spec.advice)])
        statement += f"\n\nA program may run for {settings['timeout']} seconds."
        (folder / "config.yaml").write_text(json.dumps(_config(mode, statement, seed, settings)))
        command = [str(PEERS / "openevolve-run"), "seed.py", "evaluator.py", "--config", "config.yaml", "--output", "."]
        output_of(*command, cwd=folder, env={"OPENAI_API_KEY": "none"} | os.environ, check_status=False)
        if len(list(_records(folder))) != settings["steps"] * settings["at_once"]:
            raise SystemExit(f"OpenEvolve did not get all of its replies. See {folder / 'logs'}.")
        (folder / "finished").touch()
    seen, results = {fingerprint(loaded.seed)}, []
    for record in sorted(_records(folder), key=lambda record: record["timestamp"]):
        tokens, code = _usage(record)["completion_tokens"], record.get("child_code")
        score, before = (record.get(f"{each}_metrics", {}).get("score") for each in ("child", "parent"))
        # The mending of a parent that failed counts as a gain over the seed, if it is one.
        gain = None if score is None else loaded.fitness(score - (seed_score if before is None else before))
        if code and gain is not None and fingerprint(code) in seen:
            gain = 0.0
        seen.add(fingerprint(code or ""))
        of_seed = f"# Current Program\n```python\n{loaded.seed}" in record["prompt"]["user"]
        results.append(Result(tokens, code is not None, gain, score, of_seed, round=len(results)))
    return results


def _config(mode: str, statement: str, seed: int, settings: dict[str, Any]) -> dict[str, Any]:
    model = {
        "api_base": settings["endpoint"],
        "models": [{"name": settings["model"], "api_base": settings["endpoint"]}],
    }
    model |= {"temperature": settings["temperature"], "max_tokens": settings["reply_tokens"], "timeout": 10**5}
    trace = {"enabled": True, "include_code": True, "include_failures": True, "output_path": "trace.jsonl"}
    return {
        "max_iterations": settings["steps"] * settings["at_once"],
        "random_seed": seed,
        "diff_based_evolution": mode == "diff",
        "llm": model,
        "prompt": {"system_message": statement},
        "evaluator": {"parallel_evaluations": settings["at_once"], "cascade_evaluation": False},
        "evolution_trace": trace | {"buffer_size": 1},
    }


def _records(folder: Path) -> Iterator[dict[str, Any]]:
    """One for each reply. Those that gave no child are in a file of their own."""
    for path in folder.glob("trace*.jsonl"):
        yield from filter(_usage, map(json.loads, path.read_text().splitlines()))


def _usage(record: dict[str, Any]) -> dict[str, int]:
    return record.get("token_usage") or record.get("metadata", {}).get("token_usage") or {}
