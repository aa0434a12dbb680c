"""Stands in for the evaluator of OpenEvolve's circle-packing example, which its package does not include.

It does what costs time in that one: a new interpreter for each candidate, and then a check of the answer.
Set OPENEVOLVE_EVALUATOR to the path of the real one to measure against that.
"""

import json
import subprocess
import sys

import numpy as np

RUNNER = (
    "import json, runpy, sys; print(json.dumps([a.tolist() for a in runpy.run_path(sys.argv[1])['run_packing']()]))"
)


def evaluate(program_path: str) -> dict[str, float]:
    answer = subprocess.run([sys.executable, "-c", RUNNER, program_path], capture_output=True, check=True, timeout=60)
    centres, radii = map(np.array, json.loads(answer.stdout)[:2])
    gaps = np.linalg.norm(centres[:, None] - centres, axis=2) - radii - radii[:, None] + 2 * np.diag(radii)
    valid = gaps.min() >= -1e-6 and (np.minimum(centres, 1 - centres).min(axis=1) >= radii - 1e-6).all()
    return {"combined_score": float(radii.sum() / 2.635 * valid)}
