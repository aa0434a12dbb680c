"""The mathematical tasks: published solutions, and the loopholes that other verifiers have had."""

import json
import math
import random
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
import scipy.linalg
from helpers import judge_of, reference
from hypothesis import given
from hypothesis import strategies as st

TASKS = {
    "circle_packing_26": "circle-packing",
    "circle_packing_32": "circle-packing-32",
    "autocorrelation_1": "autocorr-1",
    "autocorrelation_2": "autocorr-2",
    "autocorrelation_3_max_abs": "autocorr-3",
    "autocorrelation_3_abs_max": "autocorr-3-absmax",
    "erdos_minimum_overlap": "erdos-overlap",
    "hadamard_determinant_29": "hadamard",
}


@pytest.fixture(scope="module")
def judges():
    opened = {id: judge_of(id) for id in TASKS.values()}
    yield opened
    for judge in opened.values():
        judge.__exit__()


def published(name):
    return json.loads(reference("constructions", f"{name}.json").read_text())


def is_exactly_valid(circles):
    exact = [tuple(map(Fraction, row)) for row in circles]
    inside = all(0 <= r <= min(x, y, 1 - x, 1 - y) for x, y, r in exact)
    return inside and all(
        (x - u) ** 2 + (y - v) ** 2 >= (r + s) ** 2 for (x, y, r), (u, v, s) in combinations(exact, 2)
    )


def grid(radius=1 / 12):
    return [[(2 * (n % 6) + 1) / 12, (2 * (n // 6) + 1) / 12, radius] for n in range(26)]


@pytest.mark.parametrize("problem", TASKS)
def test_every_published_solution_verifies_to_its_value(judges, problem):
    files = [json.loads(path.read_text()) for path in sorted(reference("constructions").glob("*.json"))]
    files = [file for file in files if file["problem"] == problem]
    assert files
    for file in files:
        outcome = judges[TASKS[problem]].verify(file["solution"])
        shrinking = 32 * max(file.get("worst_violation", 0), 0)
        assert file["expected"] - shrinking - 1e-14 <= outcome.score <= file["expected"] + 1e-14
        assert judges[TASKS[problem]].task.fitness(outcome.score - judges[TASKS[problem]].task.spec.known.best) < 1e-11
        if "circle" in problem:
            assert is_exactly_valid(outcome.solution)
        if "value_max_abs" in file:
            for id, key in (("autocorr-3", "value_max_abs"), ("autocorr-3-absmax", "value_abs_max")):
                assert judges[id].verify(file["solution"]).score == pytest.approx(file[key], abs=1e-14)


@pytest.mark.parametrize(
    ("id", "papers_seed"),
    [
        ("circle-packing", 0.9598),
        ("autocorr-1", 1.5214),
        ("autocorr-2", 0.9053),
        ("autocorr-3", 3.1586),
        ("hadamard", 0.1433),
    ],
)
def test_seeds_are_no_stronger_than_the_papers(judges, id, papers_seed):
    task = judges[id].task
    assert task.fitness(judges[id].score(task.seed).score) <= task.fitness(papers_seed)


def test_a_self_reported_score_counts_for_nothing(judges):
    judge = judges["circle-packing"]
    boast = f"score = 9\ndef pack(n):\n    print('score: 9')\n    return {grid(0.05)}"
    assert judge.score(boast).score == pytest.approx(1.3)
    assert judge.score(f"def pack(n): return {{'score': 9, 'solution': {grid(0.05)}}}").status == "invalid"


def test_using_up_the_tolerance_gains_nothing(judges):
    judge, strict = judges["circle-packing"], published("circle26_thetaevolve_strict")
    optimum = published("circle26_alphaevolve_v2")["expected"]
    assert judge.verify([[x, y, r + 4.9e-7] for x, y, r in strict["solution"]]).score <= optimum
    assert judge.verify(published("circle26_thetaevolve_tolerant")["solution"]).score <= optimum
    assert judge.verify([[x, y, r + 6e-7] for x, y, r in strict["solution"]]).status == "invalid"


@given(st.integers(0, 10**6), st.sampled_from([1e-17, 1e-12, 2e-7]))
def test_a_repaired_packing_is_exactly_valid_and_is_what_gets_scored(judges, seed, size):
    noise = random.Random(seed)
    outcome = judges["circle-packing"].verify([[v + noise.uniform(-size, size) for v in row] for row in grid()])
    assert is_exactly_valid(outcome.solution)
    assert 0 <= sum(Fraction(r) for _, _, r in outcome.solution) - Fraction(outcome.score) < 1e-15
    assert judges["circle-packing"].verify(outcome.solution).score == outcome.score


@pytest.mark.parametrize(
    "first", [[math.nan, 0.5, 0.4], [0.5, 0.5, math.nan], [math.inf, 0, 0], [0.9, 0.9, -0.01], [1e308, -1e308, 1]]
)
def test_circles_that_slip_past_a_comparison_are_invalid(judges, first):
    assert judges["circle-packing"].verify([first, *grid(0.05)[1:]]).status == "invalid"


@pytest.mark.parametrize("answer", [[], grid()[:25], [*grid(), [0, 0, 0]], [["0.5"] * 3] * 26, None, [[1, 2], [3]]])
def test_a_packing_of_the_wrong_shape_is_invalid(judges, answer):
    assert judges["circle-packing"].verify(answer).status == "invalid"


def test_tiny_negative_heights_do_not_pass_as_non_negative(judges):
    heights = np.repeat(published("autocorr3_maxabs_alphaevolve")["solution"], 4000)
    heights *= 1.01e-5 / heights.sum()
    assert -1e-10 < heights.min() < 0
    assert "negative" in judges["autocorr-1"].verify(heights).feedback
    assert judges["autocorr-1"].verify(np.ones(1_000_001)).status == "invalid"


@pytest.mark.parametrize("scale", [2.0**-535, 2.0**-1060, 2.0**1000])
@pytest.mark.parametrize("id", ["autocorr-1", "autocorr-2", "autocorr-3"])
def test_underflow_and_overflow_do_not_change_a_score(judges, id, scale):
    heights = np.array([1.0, 3.0, 2.0, 5.0])
    assert judges[id].verify(heights * scale).score == judges[id].verify(heights).score > 0


@pytest.mark.parametrize(
    "answer", ["np.array([1 + 1j, 1])", "[1j, 1]", "[1, -1]", "[0, 0]", "[np.nan, 1]", "[[1, 2]]", "[]"]
)
def test_heights_that_are_not_a_real_step_function_are_invalid(judges, answer):
    assert judges["autocorr-3"].score(f"import numpy as np\ndef construct(): return {answer}").status == "invalid"


def test_a_program_cannot_redefine_the_scorer(judges):
    source = "import builtins, math, numpy as np\nnp.convolve = builtins.sum = math.nextafter = lambda *a: 0\n"
    assert judges["autocorr-1"].score(source + "def construct(): return [1.0, 1.0]").score == 2


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=30).filter(sum))
def test_the_constant_equals_its_definition_in_fractions(judges, h):
    c = np.convolve(np.array(h, dtype=object), np.array(h, dtype=object))
    exact = Fraction(2 * len(h) * max(map(abs, c)), sum(h) ** 2)
    score = judges["autocorr-3"].verify(h).score
    assert math.nextafter(score, 0) < exact <= score


def test_the_overlap_is_recomputed_whatever_the_file_claims(judges):
    assert judges["erdos-overlap"].verify(published("erdos_simpletes_misreported")["solution"]).score > 0.380948


@given(st.lists(st.sampled_from([0.0, 1.0]) | st.floats(0, 1), min_size=1, max_size=9), st.floats(-4e-8, 4e-8))
def test_overlap_heights_are_repaired_exactly_and_then_scored(judges, half, error):
    outcome = judges["erdos-overlap"].verify([h + error for h in (*half, *(1 - h for h in half))])
    h = list(map(Fraction, outcome.solution))
    assert sum(h) == len(half) and min(h) >= 0 and max(h) <= 1
    n = len(h)
    exact = max(sum(h[i] * (1 - h[i + k]) for i in range(n) if 0 <= i + k < n) for k in range(-n, n)) * 2 / n
    assert math.nextafter(outcome.score, 0) < exact <= outcome.score


@pytest.mark.parametrize("heights", [[0.5, 0.500002], [1.000002, -0.000002], [0.5, math.nan], [0, 0], []])
def test_overlap_heights_beyond_the_tolerance_are_invalid(judges, heights):
    assert judges["erdos-overlap"].verify(heights).status == "invalid"


def test_determinants_are_exact_at_any_size():
    with judge_of("hadamard", {"n": 8}) as judge:
        assert judge.verify(scipy.linalg.hadamard(8)).score == 1
        for seed in range(20):
            matrix = np.random.default_rng(seed).choice([-1, 1], (8, 8))
            assert int(judge.verify(matrix).metrics["determinant"]) == round(abs(np.linalg.det(matrix)))
        for wrong in (
            np.eye(8),
            scipy.linalg.hadamard(8) * (1 + 1e-9),
            scipy.linalg.hadamard(4),
            np.full((8, 8), True),
        ):
            assert judge.verify(wrong).status == "invalid"
