"""Folders in OpenEvolve's and ShinkaEvolve's formats, and real ones where UPSLOPE_OPENEVOLVE names a checkout."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers import as_json, chat_server, history, is_denied, need, refusal, upslope, write_files

from upslope import api
from upslope.envs.formats import openevolve

SEED = "# EVOLVE-BLOCK-START\ndef guess():\n    x = 0.1\n    return x\n# EVOLVE-BLOCK-END\n"
LOADS = "import runpy\ndef x(path): return runpy.run_path(path)['guess']()\n"
CASCADE = f"""{LOADS}
from openevolve.evaluation_result import EvaluationResult
def evaluate(path, bonus=0): return {{"combined_score": x(path) + bonus}}
def evaluate_stage1(path): return EvaluationResult({{"combined_score": x(path), "early": 1}}, {{"hint": b"go up"}})
def evaluate_stage2(path): return {{"combined_score": 1 / (x(path) - 0.75), "word": "dropped"}}
"""


def folder(evaluator, config="", **more):
    return write_files(
        Path("task"), {"initial_program.py": SEED, "evaluator.py": evaluator, "config.yaml": config} | more
    )


def guessing(x):
    return f"def guess(): return {x}"


def test_a_cascade_goes_on_at_its_threshold_and_a_later_failure_keeps_the_score():
    with api.judge(folder(CASCADE, "evaluator: {cascade_thresholds: [0.5]}")) as judge:
        low, high, broken, crashed = (judge.score(guessing(x)) for x in (0.25, 1, 0.75, "1 / 0"))
    assert (low.score, high.metrics) == (0.25, {"combined_score": 4, "early": 1}) and "hint: go up" in high.feedback
    assert (broken.score, broken.metrics["stage2_passed"]) == (0.75, 0)
    assert crashed.status == "error" and "ZeroDivisionError" in crashed.feedback and "upslope-" not in crashed.feedback
    assert api.score(folder(CASCADE, "evaluator: {cascade_evaluation: false, evaluator_args: {bonus: 2}}")).score == 2.1


@pytest.mark.parametrize(
    ("result", "status", "score"),
    [
        ("{'a': 1, 'b': numpy.float32(2), 'size': 50, 'fine': True, 'c': numpy.nan, 'note': 'x'}", "ok", 1.5),
        ("{'combined_score': '0.5', 'a': 9}", "ok", 0.5),
        ("{'combined_score': numpy.inf}", "invalid", None),
        ("{'combined_score': 0.0, 'error': 'it crashed'}", "invalid", None),
        ("None", "error", None),
        ("exit(0)", "error", None),
    ],
)
def test_fitness_is_openevolves_and_a_failure_is_no_score(result, status, score):
    task = folder(
        f"import numpy\nfrom sys import exit\nasync def evaluate(path): return {result}",
        "database: {feature_dimensions: [size]}",
    )
    outcome = api.score(task)
    assert (outcome.status, outcome.score) == (status, score)


def test_evaluators_can_use_their_folder_pools_and_compilers():
    need("gcc")
    evaluator = """
import getpass, subprocess, sys, helper
getpass.getuser()
from concurrent.futures import ProcessPoolExecutor
def evaluate(path):
    subprocess.run(["gcc", path, "-o", "built"], check=True)
    subprocess.run([sys.executable, "-c", "import numpy, openevolve.evaluation_result"], check=True)
    with ProcessPoolExecutor(2) as pool:
        pooled = sum(pool.map(abs, range(-9, 0)))
    return {"combined_score": subprocess.run("./built").returncode + helper.TEN + int(open("data.txt").read()) + pooled}
"""
    files = {
        "init_program.c": "int main() { return 3; }",
        "Evaluator.py": evaluator,
        "helper.py": "TEN = 10",
        "data.txt": "100",
    }
    assert api.score(write_files(Path("task"), files)).score == 158


KEYS = {
    ".env": "KEY=sk-secret",
    "sub/.env": "KEY=sk-secret",
    "run.sh": "export OPENAI_API_KEY=sk-secret",
    "keys.env": "sk-secret",
    "launch.py": "import os\nos.environ['OPENAI_API_KEY'] = 'sk-secret'",
    "data/notes.txt": "sk-secret",
}
NEEDS_FILES = f"""{LOADS}
import os, sqlite3, subprocess
def evaluate(path): pass
def evaluate_stage1(path):
    total = float(subprocess.check_output(["cat", "data/a.txt"]))
    total += sqlite3.connect("file:b.db?immutable=1", uri=True).execute("PRAGMA user_version").fetchone()[0]
    if x(path) == 0.2:
        import late
        total += late.C
    if x(path) == 0.3:
        open("rare.txt")
    return {{"combined_score": total + x(path) - 11}}
def evaluate_stage2(path):
    return {{"combined_score": float(open(os.path.dirname(__file__) + "/data/stage2.txt").read())}}
"""


def test_a_program_reads_only_what_the_evaluator_needs():
    needed = {"data/a.txt": "1", "late.py": "C = 0.125", "data/stage2.txt": "7", "rare.txt": ""}
    task = folder(NEEDS_FILES, "llm: {api_key: sk-secret}", **KEYS, **needed).resolve()
    with closing(sqlite3.connect(task / "b.db")) as db:
        db.execute("PRAGMA user_version = 10")
    with api.judge(task) as judge:
        assert [judge.score(guessing(x)).score for x in (0.1, 0.2, 0.9)] == pytest.approx([0.1, 0.325, 7])
        for name in (*KEYS, "config.yaml"):
            for reading in (f"open('{task}/{name}').read()", f"open('{name}').read()"):
                outcome = judge.score(f"raise Exception({reading})")
                assert outcome.status == "error" and "sk-secret" not in outcome.feedback and "Errno" in outcome.feedback
        assert judge.score(guessing(f"len(open('{task}/evaluator.py').read())")).score > 0
        linked = f"import os\nos.symlink('{task}/.env', 'link')\n" + guessing("open('link')")
        assert "Permission denied: 'link'" in judge.score(linked).feedback
        for name in ("evaluator.py", "new.py"):
            assert is_denied(judge.score(guessing(f"open('{task}/{name}', 'a')")))
        with pytest.raises(api.UserError, match=r"reads .*rare\.txt.*--param read="):
            judge.score(guessing(0.3))
    assert api.score(task, guessing(0.3), param={"read": str(task / "rare.txt")}).score == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("of_seed", "of_child", "named"),
    [
        ({"combined_score": 1}, {"combined_score": (0.5,), "time": 9}, "`combined_score` must be one finite number"),
        ({"combined_score": 1}, {"combined_score": None, "time": 9}, "`combined_score` must be"),
        ({"combined_score": 1, "time": 1}, {"time": 9}, "no `combined_score`"),
        ({"combined_score": 1}, {"Combined Score": 0.5, "time": 9}, "no `combined_score`"),
        ({"accuracy": 0.5, "speed": 1}, {"speed": 9}, "no `accuracy`"),
    ],
)
def test_a_score_is_never_guessed(of_seed, of_child, named):
    task = folder(f"{LOADS}def evaluate(path): return {of_seed} if x(path) == 0.1 else {of_child}")
    outcome = api.score(task, guessing(1))
    assert outcome.status == "invalid" and named in outcome.feedback


def test_a_mean_of_metrics_is_said_to_be_one(server):
    summary = api.search(folder("def evaluate(path): return {'a': 1, 'b': 2}"), endpoint=server.url, steps=0)
    assert summary["best_score"] == 1.5 and "mean of its metrics" in summary["warnings"][-1]


def test_settings_carry_over_the_rest_are_listed_once_and_its_endpoint_is_never_called(server):
    with chat_server() as theirs:
        config = f"""
max_iterations: 64
random_seed: 7
log_level: INFO
llm: {{api_base: "{theirs.url}", api_key: sk-secret, temperature: 0.7, max_tokens: 500}}
prompt: {{system_message: Guess high.}}
database: {{num_islands: 3}}
"""
        task = folder(f"{LOADS}def evaluate(path): return {{'combined_score': x(path)}}", config)
        said = upslope("search", "--task", task, "--endpoint", server.url, "--out", "run").stdout
    assert not theirs.requests and len(server.requests) == 64 and b"sk-secret" not in Path("run/run.db").read_bytes()
    assert (server.requests[0]["temperature"], server.requests[0]["max_tokens"]) == (0.7, 500)
    assert server.requests[0]["messages"][0]["content"].startswith("Guess high.")
    assert said.count("log_level, llm.api_base, llm.api_key") == 1 and "could forge" in said
    assert "could forge" in upslope("export", "run", "--out", "out").stdout.splitlines()[0]
    assert "could forge" in upslope("check", task).stdout and not as_json("status", "run")["score_protected"]
    assert json.loads(Path("run/best/result.json").read_text())["score_protected"] is False
    assert as_json("search", "--out", "run", "--steps", 3)["attempts"] == 96
    (task / "evaluator.py").write_text("def evaluate(path): return {'combined_score': 1}")
    assert "verifier of task changed" in refusal("search", "--out", "run", "--steps", 4)


def test_a_checkpoint_is_a_first_population_and_is_rescored(server):
    task = folder(f"{LOADS}def evaluate(path): return {{'combined_score': x(path)}}")
    for step, x in ((9, 0.5), (10, 0.7)):
        program = json.dumps({"id": "a", "code": guessing(x), "metrics": {"combined_score": 99}})
        write_files(Path(f"output/checkpoints/checkpoint_{step}"), {"programs/a.json": program})
    api.search(task, from_run="output", endpoint=server.url, steps=0, out="run")
    assert [row[6] for row in history(Path("run"))] == [0.1, 0.7]


def test_a_programs_own_faults_are_its_own_however_the_evaluator_treats_them():
    with api.judge(folder("def evaluate(path): exec(open(path).read())")) as judge:
        assert judge.score("import not_here").status == "error"
    assert api.score(folder("def evaluate(path): return {'combined_score': 0.0}"), "def f(:").status == "error"


def test_what_is_missing_or_ambiguous_is_named():
    assert "needs the module not_here" in refusal("score", folder("import not_here"))
    write_files(
        Path("two"), {"initial_program.py": SEED, "evaluator.py": CASCADE, "config_a.yaml": "", "config_b.yaml": ""}
    )
    assert "--param config=NAME" in refusal("score", "two")
    assert as_json("score", "two", "--param", "config=config_b.yaml")["score"] == 0.1


SHINKA = """
import argparse
from shinka.core import run_shinka_eval
parser = argparse.ArgumentParser()
parser.add_argument("--program_path"), parser.add_argument("--results_dir")
args = parser.parse_args()
run_shinka_eval(
    args.program_path, args.results_dir, "guess", 3, get_experiment_kwargs=lambda n: {},
    validate_fn=lambda x: (x <= 1, "too high"),
    aggregate_metrics_fn=lambda xs: {"combined_score": sum(xs), "public": {"runs": 3}, "private": {"secret": 42}},
)
"""


def test_shinkas_helper_verdict_and_statement(tiny):
    launch = "raise SystemExit\nsearch_task_sys_msg = 'Guess well.'"
    task = write_files(Path("task"), {"initial.py": SEED, "evaluate.py": SHINKA, "run_evo.py": launch})
    with api.judge(task) as judge:
        good, high = judge.score(guessing(0.5)), judge.score(guessing(2))
        assert (good.score, good.metrics, judge.task.spec.statement) == (1.5, {"runs": 3}, "Guess well.")
    assert (high.status, high.feedback) == ("invalid", "Validation failed: too high") and "42" not in good.feedback
    assert api.train(task, model=tiny, steps=2, tune=False)["best_score"] > 0.31


MATHS = "alphaevolve_math_problems/"
EXAMPLES = {"circle_packing": (0.371827, 0), "circle_packing_with_artifacts": (0.364237, 0)}
EXAMPLES |= dict.fromkeys(["function_minimization", "claude_code_quickstart"], (1.35, 0.2))
EXAMPLES |= {"k_module_problem": (0, 0), "background_blur": (1.0, 0.3)}
EXAMPLES |= {
    MATHS + name: (score, 0)
    for name, score in {
        "circle_packing_rect": 0, "heilbronn_triangle": 0,
        "heilbronn_convex/13": 0.010423, "heilbronn_convex/14": 0.011155,
        "hexagon_packing/11": 0.491262, "hexagon_packing/12": 0.492739, "kissing_number": 0.003373,
        "minimizing_max_min_dist/2": 0.019791, "minimizing_max_min_dist/3": 0.017991,
    }.items()
}  # fmt: skip


@pytest.mark.parametrize("name", EXAMPLES)
def test_real_examples_get_openevolves_scores(name):
    if not (root := os.environ.get("UPSLOPE_OPENEVOLVE")):
        pytest.skip("UPSLOPE_OPENEVOLVE is not set")
    outcome, (score, noise) = api.score(Path(root, "examples", name)), EXAMPLES[name]
    assert outcome.score == pytest.approx(score, abs=noise + 1e-6), outcome.feedback


def test_a_checkpoints_programs_without_a_score_come_after_negative_scores(tmp_path):
    scores = {"none": {}, "worse": {"combined_score": -5}, "text": {"error": "x"}, "better": {"combined_score": -1}}
    (tmp_path / "programs").mkdir()
    for name, metrics in scores.items():
        (tmp_path / "programs" / f"{name}.json").write_text(json.dumps({"code": name, "metrics": metrics}))
    assert openevolve.checkpoint_programs(tmp_path) == ["better", "worse", "none", "text"]
