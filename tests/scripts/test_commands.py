"""The commands as users run them, with a chat server in place of a model."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import BIN, as_json, chat_server, guess_again, history, make_task, refusal, upslope, wait_for


def search(task, server, *more, **options):
    return as_json("search", "--task", task, "--endpoint", server.url, "--out", "run", *more, **options)


def test_tasks_lists_the_built_in_ids():
    assert {"circle-packing", "autocorr-3-absmax"} <= {task["id"] for task in as_json("tasks")["tasks"]}


def test_light_commands_do_not_import_torch():
    for command in (["tasks"], ["train", "--help"], ["score", "autocorr-1"], ["status", "nowhere"]):
        done = subprocess.run([sys.executable, "-X", "importtime", BIN / "upslope", *command], capture_output=True)
        assert b"upslope.cli" in done.stderr and b" torch\n" not in done.stderr


def test_score_runs_the_seed_or_a_program(guess):
    assert as_json("score", guess).items() >= {"status": "ok", "score": 0.1, "metrics": {"gap": 0.9}}.items()
    Path("slow.py").write_text("print('\\x1b[2J')\nwhile True: pass")
    assert as_json("score", guess, "slow.py", "--timeout", 0.3, status=1)["status"] == "timeout"
    assert "\\x1b[2J" in upslope("score", guess, "--timeout", 0.3, "slow.py", status=1).stdout
    assert as_json("score", "circle-packing", "--param", "n=2")["score"] == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("text", "status"), [("[1, 1]", 0), ('{"solution": [1, 1], "score": 0}', 0), ("[-1, 2]", 1), ("[NaN]", 1)]
)
def test_verify_takes_a_value_or_an_object(text, status):
    Path("s.json").write_text(text)
    assert as_json("verify", "autocorr-1", "s.json", status=status)["score"] == (None if status else 2)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train --task circle-pakcing", "Did you mean 'circle-packing'"),
        ("train --task circle-packing --stpes 3", "Did you mean '--steps'"),
        ("train --task circle-packing --steps many", "at `steps`"),
        ("train --task circle-packing --edit lines", "Did you mean 'line'"),
        ("train --task circle-packing --param m=3", "no parameter 'm'"),
        ("train --task circle-packing --param n=x", "Parameter n"),
        ("train --task circle-packing --preset theta", "thetaevolve"),
        ("train --task circle-packing --model ./no/such/model", "Cannot load the model './no/such/model'"),
        ("train --task circle-packing --endpoint http://127.0.0.1/v1", "cannot be trained"),
        ("search --task circle-packing --checkpoint .", "neither a checkpoint nor a run"),
        ("search --task circle-packing --endpoint localhost", "must look like"),
        ("train", "--task"),
        ("status nowhere", "not a run"),
        ("score circle-packing missing.py", "missing.py: No such file"),
        ("score circle-packing --data .", "no data file"),
        (f"score circle-packing --data {sys.executable}", "takes no --data"),
        ("verify circle-packing .", "Cannot read"),
        ("export nowhere", "--out"),
    ],
)
def test_wrong_input_gets_one_message_and_leaves_nothing(command, message):
    said = refusal(*command.split())
    assert message in said and said.count("\n") == 1
    assert not list(Path().glob("runs/*"))


def test_an_error_is_json_too():
    assert "not a run" in as_json("status", "nowhere", status=2)["error"]


def test_a_broken_seed_stops_the_run_before_it_starts(tmp_path):
    said = refusal("train", "--task", make_task(tmp_path / "t", seed="def guess(): return 1 / 0"), "--out", "run")
    assert "seed of t" in said and "ZeroDivisionError" in said and not Path("run").exists()


@pytest.mark.parametrize("options", [[], ["--sampler", "islands", "--reward", "score", "--lazy", "1"]])
def test_search_status_and_export_agree(guess, server, options):
    search(guess, server, "--steps", 3, "--parents", 2, "--samples", 5, *options)
    status = as_json("status", "run")
    assert (status["step"], status["attempts"], sum(status["statuses"].values())) == (3, 30, 30)
    assert status["statuses"].keys() == {"ok", "invalid", "duplicate"}
    assert status["best_score"] == max(row[6] or 0 for row in history(Path("run"))) > status["seed_score"] == 0.1
    upslope("export", "run", "--out", "out")
    for folder in ("out", "run/best"):
        assert json.loads(Path(folder, "result.json").read_text())["score"] == status["best_score"]
        assert as_json("score", guess, f"{folder}/program.py")["score"] == status["best_score"]
        assert as_json("verify", guess, f"{folder}/solution.json")["score"] == status["best_score"]


def test_parents_come_from_the_database_as_it_stands(tmp_path, server):
    search(make_task(tmp_path / "t", direction="min"), server, "--steps", 4, "--mean-rank", 0.001)
    rows = history(Path("run"))
    scores = {row[0]: row[6] for row in rows if row[6] is not None}
    assert len({row[1] for row in rows}) > 2
    for id, parent, *_ in rows[1:]:
        assert scores[parent] == min(score for other, score in scores.items() if other // 10**8 < id // 10**8)


def test_a_forgiven_repeat_earns_its_twins_reward_and_is_not_run(guess):
    with chat_server(lambda body: guess_again(body | {"seed": 0})) as server:
        search(guess, server, "--steps", 1, "--parents", 1, "--samples", 2, "--lazy", 1)
    _, first, second = history(Path("run"))
    assert (second[5], second[2], second[7]) == ("duplicate", first[0], first[7]) and first[7] != -0.3


def test_an_exported_program_runs_alone(server):
    search("circle-packing", server, "--steps", 0)
    upslope("export", "run", "--out", "out")
    assert (
        subprocess.run([sys.executable, "-I", "out/program.py"], capture_output=True, check=True).stdout.count(b"\n")
        == 26
    )
    Path("program.py").write_text("mine")
    assert "not from an earlier export" in refusal("export", "run", "--out", ".")
    assert Path("program.py").read_text() == "mine"


@pytest.mark.parametrize(
    ("limit", "steps"), [("--tokens=500", 2), ("--target=0.5", 1), ("--target=0.05", 0), ("--minutes=1e-9", 0)]
)
def test_a_run_stops_at_any_of_its_limits(guess, server, limit, steps):
    assert search(guess, server, limit, "--steps", 9)["step"] == steps


def test_progress_shows_where_the_run_stands(guess, server):
    lines = upslope("search", "--task", guess, "--endpoint", server.url, "--steps", 2).stdout.splitlines()
    assert all(word in lines[-5] for word in ("step 2", "best", "valid", "improving", "640 tokens", "0m00s left"))
    assert "runs/guess-search/best" in lines[-1]


def test_several_tasks_take_turns(tmp_path, guess, server):
    low = make_task(tmp_path / "low", direction="min")
    summary = as_json("search", "--task", guess, low, "--endpoint", server.url, "--steps", 4, "--out", "run")
    assert (
        summary["best_score"] == summary["tasks"]["guess"]["best_score"] > 0.1 > summary["tasks"]["low"]["best_score"]
    )
    assert Path("run/best/low/program.py").exists()


def test_a_reply_is_scored_while_others_are_still_being_generated(guess):
    def last_waits_for_a_score(body):
        if next(arrivals) == 7:
            wait_for(lambda: any(row[5] == "ok" for row in history(Path("run"))[1:]), seconds=30)
        return guess_again(body)

    arrivals = itertools.count()
    with chat_server(last_waits_for_a_score) as server:
        search(guess, server, "--steps", 1, "--parents", 1)
    assert len(server.requests) == 8


def test_a_dry_run_prints_the_plan_and_writes_nothing(guess, tiny):
    plan = as_json("train", "--task", guess, "--model", tiny, "--dry-run", "--workers", 2, "--no-tune", "--timeout", 5)
    assert (plan["device"], plan["sandbox"], plan["config"]["edit"]) == ("cpu", "confined", "line")
    assert plan["tasks"]["guess"]["worst_step_seconds"] == 12 * (5 + 60) and 0 < plan["memory"]["weights"] < 0.01
    assert not Path("runs").exists()
