"""`new` and `check`, held-out instances, several seeds, noise and tuning, through the commands."""

import json
import random
import re
from pathlib import Path

import pytest
from helpers import GUESS_VERIFIER, ROOT, as_json, chat_server, history, make_task, refusal, upslope

from upslope.envs.loading import built_in_ids
from upslope.rl.runs.run import Run
from upslope.rl.small import constants


def search(task, server, *more):
    return as_json("search", "--task", task, "--endpoint", server.url, "--out", "run", *more)


def failures(task):
    return {each["name"]: each["detail"] for each in as_json("check", task, status=1)["checks"] if not each["passed"]}


@pytest.mark.parametrize("id", built_in_ids())
def test_every_built_in_task_passes_its_check(id):
    result = as_json("check", id)
    assert {"recorded seed score", "garbage is refused"} <= {each["name"] for each in result["checks"]}
    assert result["ok"] and result["seconds"] > 0


def test_tasks_shows_seed_scores_and_records():
    listed = {task["id"]: task for task in as_json("tasks")["tasks"]}
    assert listed["circle-packing"]["best_known"] > 2.6 and all(task["source"] for task in listed.values())
    assert "0.940186" in upslope("tasks").stdout


def test_new_writes_a_task_that_works_and_never_overwrites():
    upslope("new", "my task")
    assert as_json("check", "my task")["ok"]
    Path("my task/seed.py").write_text("mine")
    assert "exists already" in refusal("new", "my task")
    assert Path("my task/seed.py").read_text() == "mine"


def test_the_manuals_own_task_works(server):
    page = (ROOT / "docs" / "your-task.md").read_text()
    Path("jobs").mkdir()
    for name, code in re.findall(r"^`jobs/(\S+)`:\n\n```\w+\n(.*?)```", page, re.M | re.S):
        Path("jobs", name).write_text(code)
    assert as_json("check", "jobs")["ok"]
    assert search("jobs", server, "--steps", 0)["held_out_score"] > 0


@pytest.mark.parametrize(
    ("verifier", "name", "detail"),
    [
        ("def evaluate(p):\n    assert False, 'never'", "seed scores", "never"),
        (
            "import os\ndef evaluate(p): return p.guess() + os.urandom(1)[0] + os.getpid()",
            "rescoring agrees",
            "`repeats`",
        ),
        ("def evaluate(p): return 1", "garbage is refused", "an empty program scores 1"),
        (
            "def evaluate(p):\n    if p.guess() > 1: raise ValueError\n    return 1",
            "garbage is refused",
            "NaN throughout",
        ),
        (GUESS_VERIFIER.replace('"solution": x', '"solution": x / 2'), "solution verifies", "0.05"),
    ],
)
def test_check_finds_a_broken_task(tmp_path, verifier, name, detail):
    assert detail in failures(make_task(tmp_path / "t", verifier=verifier))[name]


def test_check_finds_the_nan_that_slips_past_min(tmp_path):
    verifier = (
        "def evaluate(p):\n    xs = p.guess()\n    assert not any(x < 0 or x > 1 for x in xs)\n    return min(xs[::-1])"
    )
    found = failures(make_task(tmp_path / "t", seed="def guess(): return [0.1, 0.2]", verifier=verifier))
    assert found == {"garbage is refused": "one NaN scores 0.2"}


CLOSEST = """
def make_instances(seed): return [0.3 + 0.5 * seed]
def load_instances(paths): return [float(line) for path in paths for line in path.read_text().split()]
def evaluate(program, instances):
    return {"score": -abs(program.guess() - sum(instances) / len(instances)), "instances": instances}
"""


def test_the_search_sees_the_training_set_alone_and_both_scores_are_reported(tmp_path, server):
    task = make_task(tmp_path / "t", verifier=CLOSEST)
    search(task, server, "--steps", 5)
    status = as_json("status", "run")
    assert status["best_score"] > -0.02 and status["held_out_score"] == pytest.approx(-0.5, abs=0.02)
    assert status["seed_held_out_score"] == pytest.approx(-0.7) and "held out" in upslope("status", "run").stdout
    assert as_json("score", task, "run/best/program.py", "--split", "held-out")["score"] == status["held_out_score"]
    assert json.loads(Path("run/best/result.json").read_text())["held_out_score"] == status["held_out_score"]
    with Run.open(Path("run"), write=True) as run, run.db.sql:  # As if it had been stopped before the end.
        run.db.sql.execute("DELETE FROM assessments")
    assert "not measured yet" in upslope("status", "run").stdout
    assert as_json("export", "run", "--out", "out")["tasks"]["t"]["held_out_score"] == status["held_out_score"]


def test_evaluate_reports_held_out_scores(tmp_path, tiny, guess):
    upslope("train", "--task", guess, "--model", tiny, "--steps", 1, "--out", "run")
    arms = as_json(
        "evaluate", "run", "--task", make_task(tmp_path / "t", verifier=CLOSEST), "--seeds", 1, "--steps", 2
    )["tasks"]["t"]
    assert all(arms[arm]["held_out_scores"][0] < arms[arm]["best_scores"][0] for arm in ("base", "checkpoint"))


def test_data_is_split_by_file_or_else_by_instance(tmp_path):
    task = make_task(tmp_path / "t", verifier=CLOSEST)
    Path("data").mkdir()
    for name, text in (("a", "1 2 3"), ("b", "4 5"), ("c", "6"), ("README.md", "words"), (".hidden", "words")):
        Path("data", name).write_text(text)
    for data, expected in (("data", [[1, 2, 3, 6], [4, 5], [1, 2, 3, 4, 5, 6]]), ("data/a", [[1, 3], [2], [1, 2, 3]])):
        splits = [["--split", "train"], ["--split", "held-out"], []]
        assert [as_json("score", task, "--data", data, *split)["instances"] for split in splits] == expected
    assert "no held-out" in refusal("score", task, "--data", "data/c", "--split", "held-out")


def test_one_long_trace_is_cut_by_time_sampled_for_the_search_and_replayed_whole(server):
    keys = random.Random(0).choices([f"private-{n}" for n in range(6000)], k=30_000)
    Path("trace.txt").write_text("\n".join(keys))
    summary = search("cache", server, "--data", "trace.txt", "--param", "search_requests=2000", "--steps", 1)
    result = json.loads(Path("run/best/result.json").read_text())
    requests = [part["instances"][0]["requests"] for part in (result, result["train"], result["held_out"])]
    assert requests[0] < 2500 and requests[1:] == [20_000, 10_000]
    assert summary["train_score"] == pytest.approx(summary["best_score"], abs=0.03)
    assert "private" not in json.dumps(server.requests) and b"private" not in Path("run/run.db").read_bytes()
    Path("trace.txt").write_text("\n".join(keys[1:]))
    assert "the data of cache changed" in refusal("search", "--out", "run")


def test_every_seed_starts_the_run(guess, server):
    (guess / "seed_b.py").write_text("def guess():\n    x = 0.2\n    return x\n")
    assert search(guess, server, "--steps", 1)["seed_score"] == 0.1
    assert {row[1] for row in history(Path("run"))} == {None, 0, 1}
    (guess / "seed_c.py").write_text("x = 1")
    assert "seed 3 of guess" in refusal("search", "--task", guess, "--endpoint", server.url)


def test_on_a_noisy_task_siblings_share_seeds_and_luck_does_not_stay_on_top(tmp_path, server):
    # All programs are worth 0. The score is noise of its own for each, and the metric is the seed's alone.
    verifier = """
        import random
        def evaluate(program, seed):
            return {"score": random.Random(f"{seed} {program.guess()}").gauss(0, 1), "metrics": {"seed": seed}}
    """
    task = make_task(tmp_path / "t", verifier=verifier, toml="repeats = 2")
    summary = search(task, server, "--steps", 4, "--parents", 2)
    with Run.open(Path("run")) as run:
        groups = [[a for a in run.db.step(step)[:8] if a.score is not None and not a.confirmed] for step in range(1, 5)]
        seeds = [{run.db.details(attempt.id).metrics["seed"] for attempt in group} for group in groups if group]
        assert len(set().union(*seeds)) == len(seeds) > 1 and max(map(len, groups)) > 1
    assert summary["best_step"] == 0 and summary["best_runs"] >= 8 and 0.5 < summary["best_spread"] < 1.5
    whole = history(Path("run"))
    for steps in (2, 4):
        search(task, server, "--steps", steps, "--parents", 2, "--out", "parts")
    assert history(Path("parts")) == whole


def test_a_lucky_program_that_fails_on_fresh_seeds_is_dropped(tmp_path):
    flaky = "```\nimport random\ndef guess(): return 1 / (random.random() < 0.7)\n```"
    with chat_server(lambda body: flaky.replace("1 /", f"0.{900 + body['seed'] % 99} /")) as server:
        summary = search(make_task(tmp_path / "t", toml="repeats = 3"), server, "--steps", 3, "--edit", "rewrite")
    assert summary["best_score"] == 0.1
    with Run.open(Path("run")) as run:
        assert run.db.sql.execute("SELECT count(*) FROM attempts WHERE status = 'error' AND confirmed").fetchone()[0]


def test_tuning_finds_what_a_silent_model_does_not_and_is_counted_apart(tmp_path):
    task = make_task(tmp_path / "t", verifier=CLOSEST)
    with chat_server(lambda body: "No idea.") as server:
        tuned = search(task, server, "--steps", 3, "--tune")
        plain = search(task, server, "--steps", 3, "--no-tune", "--out", "plain")
    assert tuned["best_score"] > -0.01 and (tuned["attempts"], tuned["trials"]) == (96, 144)
    assert (plain["best_score"], plain["trials"]) == (plain["seed_score"], 0)


def test_tuning_keeps_counts_whole_and_leaves_indices_and_fixed_parts_alone():
    source = "a = 9.0\n# EVOLVE-BLOCK-START\nn = 10\nx = v[0] * 2 - 0.5 ** 3\ns = '7'\n# EVOLVE-BLOCK-END\n"
    tuned = constants.with_values(source, constants.find(source), [11.4, 2.123456, -0.25, 3.2])
    assert tuned == source.replace("10", "11").replace("2 - 0.5 ** 3", "2.123 - (-0.25) ** 3.2")


def test_a_fault_in_a_held_out_file_is_found_before_the_run(server):
    Path("a.txt").write_text("1\n2\n1\n")
    Path("b.csv").write_text("time,key\n1,5\n2,6\n3,7\n4,\n")
    assert "b.csv, line 5" in refusal("search", "--task", "cache", "--data", "a.txt", "b.csv", "--endpoint", server.url)
    assert not server.requests and not list(Path().glob("runs/*"))


def test_a_program_is_never_taken_for_data():
    Path("a.txt").write_text("1\n2\n1\n")
    Path("mine.py").write_text("x = 1\n")
    assert "Put the program before" in refusal("score", "cache", "--data", "a.txt", "mine.py")


def test_a_read_grant_never_opens_the_run(tmp_path):
    task = make_task(tmp_path / "t", toml="[grants]\nread = ['..']")
    with chat_server(lambda body: f"```\nopen({str(tmp_path / 'run/run.db')!r}, 'rb')\n```") as server:
        search(task, server, "--edit", "rewrite", "--steps", 1)
    with Run.open(Path("run")) as run:
        assert "PermissionError" in run.db.step(1)[0].feedback


def test_a_step_without_a_valid_reply_shows_the_commonest_cause(guess):
    def answer(body):
        return f"```\ndef guess(): return missing_{body['seed']}\n```" if len(server.requests) > 8 else "No idea."

    with chat_server(answer) as server:
        output = upslope(
            "search", "--task", guess, "--endpoint", server.url, "--edit", "rewrite", "--steps", 1, "--concurrency", 1
        ).stdout
    assert "No reply was valid. 24 of 32 got `error`: NameError: name 'missing_" in output
