"""Checks what a verifier returned, and turns it into an `Outcome`."""

import json
import math
import numbers
from collections.abc import Iterable
from typing import Any, TypeGuard

import msgspec
import numpy as np

from upslope.envs.errors import MachineError, UserError, suggest
from upslope.envs.outcome import Outcome, Status

RESULT_KEYS = ("score", "metrics", "feedback", "solution", "instances", "retry")
FEEDBACK_CHARS = 4000


def to_outcome(result: Any, verifier: str) -> Outcome:
    """`result` is a score, or a dict with some of `RESULT_KEYS`. `verifier` names its author in an error message."""
    if not isinstance(result, dict):
        result = {"score": result}
    for key in result:
        if key not in RESULT_KEYS:
            raise UserError(f"{verifier} returned the unknown key '{key}'. {suggest(str(key), RESULT_KEYS)}")
    if result.get("retry"):
        raise MachineError(f"the verifier says that it failed: {_as_feedback(result['retry'])}")
    score, feedback = result.get("score"), _as_feedback(result.get("feedback") or "")
    if not _is_finite(score):
        return failure(Status.INVALID, feedback or f"The score is not a finite number: {score!r}.")
    try:
        details = {key: _as_json(result[key]) for key in ("metrics", "solution", "instances") if key in result}
        return msgspec.convert({"status": "ok", "score": float(score), "feedback": feedback} | details, Outcome)
    except (TypeError, ValueError, RecursionError) as error:
        return failure(Status.INVALID, f"The verifier's result cannot be stored: {error}")


def with_objectives(outcome: Outcome, objectives: Iterable[str]) -> Outcome:
    """A valid program needs a number for each objective."""
    for name in objectives if outcome.score is not None else ():
        if name != "score" and not _is_finite(outcome.metrics.get(name)):
            advice = "" if name in outcome.metrics else suggest(name, ["score", *outcome.metrics])
            return failure(Status.INVALID, f"The metrics have no number for the objective `{name}`. {advice}".strip())
    return outcome


def failure(status: Status, feedback: str) -> Outcome:
    return Outcome(status, feedback=_as_feedback(feedback))


def _as_feedback(value: Any) -> str:
    """Text of a length that fits a prompt, without any character that cannot be stored as UTF-8."""
    return str(value)[:FEEDBACK_CHARS].encode(errors="replace").decode()


def _is_finite(score: Any) -> TypeGuard[float]:
    try:
        return isinstance(score, numbers.Real) and math.isfinite(score)
    except OverflowError:
        return False


def _as_json(value: Any) -> Any:
    """A copy that JSON can hold: arrays become lists, and numbers that are not finite become None."""

    def simplify(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic) and item.dtype.kind != "c":
            return item.tolist()
        raise TypeError(f"it holds a {type(item).__name__}")

    return json.loads(msgspec.json.encode(value, enc_hook=simplify))
