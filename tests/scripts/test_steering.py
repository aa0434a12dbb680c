"""Seeing into a run, steering it, capping its cost, and publishing it."""

import csv
import json
import os
import pty
import shlex
import shutil
import subprocess
import termios
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import (
    BIN,
    as_json,
    chat_server,
    guess_again,
    history,
    make_task,
    refusal,
    started,
    upslope,
    wait_for,
    write_files,
)

from upslope import api

MINE = "def guess():\n    x = 0.999\n    return x\n"
SMALL = {"parents": 2, "samples": 2}


def prompts(run, step):
    with api.open_run(run) as opened:
        return [each.prompt for each in opened.attempts(origin="reply") if each.step == step]


def test_an_attempt_is_shown_by_its_id_by_its_place_or_as_the_best(guess, server):
    summary = api.search(guess, endpoint=server.url, steps=1, out="run")
    shown = as_json("show", "run", "1.2.3")
    assert shown == as_json("show", "run", 100020003) and shown["prompt"] in str(shown["messages"][0]["content"])
    assert shown["reply"].startswith("<<<") and "-    x = 0.1\n+    x = " in shown["diff"] and shown["reward"]
    assert api.show("run")["score"] == summary["best_score"] and "== Diff\n@@" in upslope("show", "run").stdout
    assert "has no attempt" in refusal("show", "run", "9.0.0") and "STEP.GROUP.SAMPLE" in refusal("show", "run", "1.2")


@pytest.mark.parametrize("ahead", [False, True])
def test_hints_and_programs_reach_a_live_run_and_an_interruption_changes_nothing(guess, ahead):
    def search(out, interrupted_at=None):
        def answer(body):
            if len(server.requests) == 6:  # In the middle of step 2.
                api.hint(out, "Try <b>0.9</b>.")
                api.add(out, MINE)
            return (400, {"error": "no"}) if len(server.requests) == interrupted_at else guess_again(body)

        with chat_server(answer) as server:
            for _ in range(2):
                with suppress(api.UserError):
                    api.search(guess, endpoint=server.url, steps=4, out=out, concurrency=1, ahead=ahead, **SMALL)
        return history(Path(out))

    assert search("whole") == search("in-step-2", 7) == search("in-step-3", 10)
    assert [{"Try <b>0.9" in prompt for prompt in prompts("whole", step)} for step in (2, 3, 4)] == [
        {False},
        {True},
        {True},
    ]
    assert any("x = 0.999" in prompt for step in (3, 4) for prompt in prompts("whole", step))
    summary = as_json("status", "whole")
    assert (summary["best_score"], summary["best_origin"], summary["attempts"]) == (0.999, "user", 16)
    assert "the user added" in summary["warnings"][0] and [each["step"] for each in summary["interventions"]] == [3, 3]


def test_a_stopped_run_takes_them_when_it_goes_on_and_a_copy_is_not_the_models(guess, server):
    api.search(guess, endpoint=server.url, steps=1, out="run", **SMALL)
    Path("mine.py").write_text(MINE.replace("0.999", "7"))
    assert "not added, as it gets `invalid`" in refusal("add", "run", "mine.py")
    Path("mine.py").write_text(MINE)
    assert "when the run is continued" in upslope("add", "run", "mine.py").stdout
    upslope("hint", "run", "Withdrawn.")
    upslope("hint", "run", "--clear")
    with chat_server(lambda _: f"```\n{MINE}```", models=["other"]) as other:
        summary = api.search(endpoint=other.url, model="other", temperature=0.5, steps=2, out="run")
    assert {(each["model"], each["temperature"]) for each in other.requests} == {("other", 0.5)}
    assert summary["best_origin"] == "user" and "Withdrawn" not in "".join(prompts("run", 2))
    assert [each["kind"] for each in summary["interventions"]] == ["temperature", "model", "add", "hint", "clear"]
    assert api.show("run", "2.0.0")["twin"] == api.show("run")["id"]


def billing(wanted):
    """A server whose replies would have `wanted` tokens, and that keeps its own account."""
    bill = {"prompt_tokens": 0, "completion_tokens": 0}

    def answer(body):
        usage = {"prompt_tokens": len(str(body["messages"])) // 3, "completion_tokens": min(wanted, body["max_tokens"])}
        with lock:
            bill.update({name: bill[name] + count for name, count in usage.items()})
        choice = {
            "message": {"content": guess_again(body)},
            "finish_reason": "stop" if wanted <= body["max_tokens"] else "length",
        }
        return 200, {"choices": [choice], "usage": usage | {"prompt_tokens_details": {"cached_tokens": 7}}}

    lock = threading.Lock()
    return answer, bill


@pytest.mark.parametrize("wanted", [40, 5000])
@pytest.mark.parametrize(("cap", "amount"), [("tokens", 200), ("tokens", 9000), ("cost", 0.002), ("cost", 0.1)])
def test_a_cap_is_never_passed_and_is_nearly_used_up(guess, wanted, cap, amount):
    answer, bill = billing(wanted)
    with chat_server(answer) as server:
        for _ in range(2):  # The same command again must not pass it either.
            summary = api.search(guess, endpoint=server.url, price=[2, 8], out="run", **{cap: amount})
    spent = {
        "tokens": bill["completion_tokens"],
        "cost": (2 * bill["prompt_tokens"] + 8 * bill["completion_tokens"]) / 1e6,
    }
    assert 0.3 * amount < spent[cap] <= amount and summary["limit"] == cap
    assert summary["usage"] == {
        "prompt_tokens": bill["prompt_tokens"],
        "cached_tokens": 7 * len(server.requests),
        "reply_tokens": bill["completion_tokens"],
        "dollars": pytest.approx(spent["cost"]),
    }
    assert summary["best_score"] > 0.1 if wanted == 40 else summary["truncated"] <= summary["tokens"] // 4096


def test_a_cap_holds_through_a_kill_and_through_a_change_of_other_limits(guess):
    answer, bill = billing(4000)
    with chat_server(lambda body: [answer(body), time.sleep(2 * is_slow)][0]) as server:
        is_slow, flags = True, ["search", "--task", guess, "--endpoint", server.url, "--out", "run"]
        upslope(*flags, "--steps", 0)
        assert "--cost needs --price" in refusal(*flags, "--cost", 1)
        flags += ["--price", 0, 10]
        assert "a step about $0.1600 and at first at most $1.3107" in upslope(*flags, "--dry-run").stdout
        api.search(guess, endpoint=server.url, steps=1, out="run", parents=1, samples=1)
        with started(BIN / "upslope", *flags, "--cost", 0.1):
            wait_for(lambda: len(server.requests) == 2)
        is_slow = False
        assert "Reached its --cost" in upslope(*flags, "--steps", 50).stdout
    assert bill["completion_tokens"] <= 10_000


def test_a_local_model_is_held_to_its_tokens_too(tiny, guess):
    summary = api.train(guess, model=tiny, tokens=100, tune=False, out="run")
    assert 50 < summary["usage"]["reply_tokens"] <= 100 < summary["usage"]["prompt_tokens"] and summary["checkpoint"]
    assert api.export("run", "out")["tasks"]["guess"]["libraries"]["torch"]


def test_patience_stops_a_stalled_run_and_a_hint_renews_it(guess):
    settings = {"generator": lambda _: f"```\n{MINE}```", "patience": 3, "out": "run"} | SMALL
    summary = api.search(guess, **settings)
    assert (summary["best_step"], summary["step"], summary["limit"]) == (1, 4, "patience")
    api.hint("run", "Go on.")
    assert api.search(guess, **settings)["step"] == 7


def test_baselines_stand_beside_the_held_out_score():
    done = upslope(
        "search", "--task", "cache", "--param", "traces=2", "--generator", "random", "--steps", 0, "--out", "run"
    )
    baselines = as_json("status", "run")["held_out_baselines"]
    assert (
        baselines["S3-FIFO"]
        == api.score("cache", split="held-out", param={"traces": 2}).metrics["baselines"]["S3-FIFO"]
    )
    assert f"S3-FIFO {baselines['S3-FIFO']:.6g}" in done.stdout and "Belady" not in baselines


@pytest.mark.parametrize("with_data", [False, True])
def test_an_export_is_rescored_elsewhere_and_holds_nothing_private(tmp_path, server, with_data):
    verifier = """
        import bonus
        def load_instances(paths): return [float(path.read_text()) for path in paths]
        def evaluate(program, instances): return program.guess() * instances[0] + bonus.B + len(open("table").read())
    """
    make_task(Path("base"), verifier=verifier)
    write_files(Path("base"), {"bonus.py": "B = 1", "table": "2", "notes.txt": "private", ".env": "private"})
    write_files(Path("mine"), {"task.toml": 'extends = "../base"\n', "data.txt": "3"})
    api.search("mine", data="mine/data.txt", endpoint=server.url, request={"user": "private"}, steps=1, out="run")
    upslope("export", "run", "--out", "out", *["--with-data"] * with_data)
    for folder in ("base", "mine", "run"):
        shutil.rmtree(folder)
    out = Path("out").rename("elsewhere")
    texts = "".join(path.read_text() for path in out.rglob("*") if path.is_file())
    assert "private" not in texts and str(tmp_path) not in texts and bool([*out.rglob("data.txt")]) == with_data
    result = json.loads((out / "result.json").read_text())
    write_files(out, {} if with_data else {"rescore/data/0/data.txt": "3"})
    assert as_json(*shlex.split(result["reproduce"]["score"])[1:], cwd=out)["score"] == result["score"]


def test_a_study_gives_tables_in_which_text_stays_text_and_figures():
    arms = "{'=1+1': {like: random-edits}, '@b, \"c\"': {like: constants}}"
    Path("s.yaml").write_text(f"tasks: hadamard\nseeds: 2\narms: {arms}\nsettings: {{steps: 1}}")
    result = as_json("study", "s.yaml", "--jobs", 1)
    with open("runs/s/tables/figures.csv", encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["figure"] == "best_score"]
    assert [row["arm"] for row in rows] == ["'=1+1", '\'@b, "c"']
    assert float(rows[0]["mean"]) == result["tasks"]["hadamard"]["arms"]["=1+1"]["figures"]["best_score"]["mean"]
    assert sorted(os.listdir("runs/s/figures")) == [f"hadamard-{axis}.svg" for axis in ("attempts", "seconds", "steps")]


def test_a_terminal_gets_bars_with_the_time_left_and_a_pipe_does_not(guess):
    with chat_server(lambda body: [time.sleep(0.3), guess_again(body)][1]) as server:
        flags = [
            "search",
            "--task",
            guess,
            "--endpoint",
            server.url,
            "--parents",
            1,
            "--samples",
            4,
            "--concurrency",
            1,
        ]
        assert "|" not in upslope(*flags, "--steps", 1).stderr
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, 100))
        process, shown = (
            subprocess.Popen([BIN / "upslope", *map(str, flags), "--steps", "3"], stdout=theirs, stderr=theirs),
            b"",
        )
        os.close(theirs)
        with suppress(OSError):
            while True:
                shown += os.read(ours, 4096)
    assert process.wait() == 0 and b"3 of 4, 00:0" in shown and b"run       67%" in shown and b"step 3" in shown
