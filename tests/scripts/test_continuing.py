"""Nothing is lost, and an interrupted run ends as the same run."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from helpers import (
    BIN,
    GUESS_VERIFIER,
    ROOT,
    all_gone,
    as_json,
    descendants,
    history,
    make_task,
    refusal,
    started,
    upslope,
    wait_for,
    weights,
)

from upslope import api
from upslope.rl.runs.run import Run

SLOW = "import time\n" + GUESS_VERIFIER.replace("    return verify", "    time.sleep(0.03)\n    return verify")


@pytest.fixture
def search(tmp_path, server):
    task = make_task(tmp_path / "guess", verifier=SLOW)
    return ["search", "--task", task, "--endpoint", server.url, "--parents", 2, "--samples", 6, "--sampler", "islands"]


def finished(folder):
    return [row[:7] for row in history(folder) if row[5]] if (folder / "run.db").exists() else []


def test_any_signal_at_any_moment_loses_nothing_and_changes_nothing(search):
    upslope(*search, "--steps", 16, "--out", "whole")
    moments, run = random.Random(0), Path("broken")
    for number in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        count = len(finished(run))
        with started(BIN / "upslope", *search, "--steps", 16, "--out", run) as process:
            wait_for(lambda count=count: len(finished(run)) > count)
            time.sleep(moments.uniform(0, 0.2))
            seen, helpers = finished(run), descendants(process)
            process.send_signal(number)
            assert process.wait() == (-9 if number == signal.SIGKILL else 3)
            assert all_gone(helpers) and "Traceback" not in process.stdout.read()
        assert set(seen) <= set(finished(run))
    summary = as_json(*search, "--steps", 16, "--out", run)
    assert history(run) == history(Path("whole"))
    assert (run / "best/program.py").read_text() == Path("whole/best/program.py").read_text()
    assert json.loads((run / "best/result.json").read_text())["score"] == summary["best_score"]


def test_a_candidate_and_its_children_die_with_the_trainer(tmp_path):
    task = make_task(tmp_path / "t", seed="import os\nos.fork()\nwhile True: pass")
    with started(BIN / "upslope", "train", "--task", task) as process:
        wait_for(lambda: len(descendants(process)) >= 4)
        helpers = descendants(process)
        process.kill()
        assert all_gone(helpers)


def test_training_under_the_launcher_survives_kills_bit_for_bit(guess, tiny):
    options = [
        "--task",
        guess,
        "--model",
        tiny,
        "--steps",
        20,
        "--checkpoint-every",
        7,
        "--cache-tokens",
        500,
        "--tune-rounds",
        1,
    ]
    launch = [BIN / "accelerate", "launch", ROOT / "scripts/train.py", *options, "--out", "broken"]
    upslope("train", *options, "--out", "whole")
    for step, victim in ((3, "trainer"), (10, "launcher"), (15, "terminal")):
        with started(*launch, start_new_session=True) as process:
            assert any(line.startswith(f"step {step} ") for line in process.stdout)
            everyone = descendants(process)
            if victim == "terminal":
                os.killpg(process.pid, signal.SIGINT)
            else:
                (everyone[0] if victim == "trainer" else process).kill()
            assert all_gone(everyone)
        assert as_json("status", "broken")["step"] < 20
    assert (
        "Redoing the update"
        in subprocess.run(list(map(str, launch)), capture_output=True, text=True, check=True).stdout
    )
    assert history(Path("broken")) == history(Path("whole")) and weights("broken") == weights("whole")
    assert len({row[5] for row in history(Path("whole"))}) > 2


@pytest.mark.parametrize(("kilobytes", "learns"), [(40, False), (400, False), (1500, True)])
def test_a_full_disk_stops_the_run_and_the_same_command_continues_it(search, tiny, kilobytes, learns):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("mounting a small disk needs user namespaces")
    command = ["train", *search[1:3], "--model", tiny, "--checkpoint-every", 1] if learns else search
    command = [*map(str, command), "--steps", "6"]
    script = f"""
        mkdir disk && mount -t tmpfs -o size={kilobytes}k none disk
        "$@" --out disk/run; echo $? > first
        mount -o remount,size=99m disk && "$@" --out disk/run && cp -r disk/run broken
    """
    done = subprocess.run(
        ["unshare", "-Urm", "sh", "-c", script, "sh", BIN / "upslope", *command], capture_output=True, text=True
    )
    assert (Path("first").read_text(), done.returncode) == ("3\n", 0), done.stderr
    assert "same command" in done.stderr and "Traceback" not in done.stderr
    upslope(*command, "--out", "whole")
    assert history(Path("broken")) == history(Path("whole"))


def test_two_processes_cannot_write_one_run_but_status_can_read_it(search):
    with started(BIN / "upslope", *search, "--steps", 10**6, "--out", "run"):
        wait_for(lambda: len(finished(Path("run"))) > 1)
        assert "Another process is writing" in refusal(*search, "--out", "run")
        assert as_json("status", "run")["running"]
    assert not as_json("status", "run")["running"]


def test_steps_are_a_total_and_the_folder_alone_is_enough_to_continue(search, tmp_path):
    upslope(*search, "--steps", 1, "--out", "run")
    assert as_json(*search, "--steps", 1, "--out", "run")["attempts"] == 12
    assert as_json("search", "--out", tmp_path / "run", "--steps", 3, "--workers", 1, cwd="/")["attempts"] == 36
    assert as_json("search", "--config", "run/config.yaml", "--out", "copy")["attempts"] == 36
    assert history(Path("copy")) == history(Path("run"))
    upslope(*search, "--steps", 3, "--seed", 1, "--out", "other")
    assert history(Path("other")) != history(Path("run"))


def test_a_run_is_not_continued_as_something_else(search, tmp_path):
    (tmp_path / "guess/rules.py").write_text("LIMIT = 1")
    (tmp_path / "guess/evaluate.py").write_text("import rules\n" + SLOW)
    upslope(*search, "--steps", 1, "--out", "run")
    before = history(Path("run"))
    for change, reason in (
        (["--task", "autocorr-1"], "its task is guess, not autocorr-1"),
        (["--edit", "rewrite"], "its edit is functions, not rewrite"),
        (["--samples", 7], "its samples is 6, not 7"),
        (["--timeout", 5], "the limits of guess changed"),
    ):
        said = refusal("search", "--out", "run", *change)
        assert reason in said and "--from run" in said
    assert "made by `search`" in refusal("train", "--out", "run")
    (tmp_path / "guess/notes.txt").write_text("not part of the verifier")
    upslope(*search, "--out", "run")
    (tmp_path / "guess/rules.py").write_text("LIMIT = 2")
    assert "the verifier of guess changed" in refusal(*search, "--out", "run")
    assert history(Path("run")) == before


def test_from_rescores_the_programs_under_the_new_verifier(search, tmp_path):
    old = as_json(*search, "--steps", 3, "--out", "old")["best_score"]
    (tmp_path / "guess/evaluate.py").write_text(GUESS_VERIFIER.replace("x <= 1", "x <= 0.5"))
    new = as_json(*search, "--from", "old", "--steps", 0, "--out", "new")
    assert 0.1 < new["best_score"] <= 0.5 < old and new["attempts"] == 0
    assert "other than" in refusal(*search, "--from", "old", "--out", "old")


def test_adapters_carry_over_to_from_search_and_evaluate(guess, tiny, tmp_path):
    upslope("train", "--task", guess, "--model", tiny, "--steps", 12, "--learning-rate", 3e-3, "--out", "old")
    assert (
        as_json("train", "--from", "old", "--steps", 0, "--out", "new")["best_score"]
        == as_json("status", "old")["best_score"]
    )
    assert weights("new") == weights("old")
    assert as_json("train", "--from", "old", "--steps", 1, "--out", "new")["step"] == 1
    assert weights("new") != weights("old")

    unseen = make_task(tmp_path / "unseen")
    result = as_json("evaluate", "old", "--task", unseen, "--seeds", 2, "--steps", 2)
    base, checkpoint = (result["tasks"]["unseen"][arm] for arm in ("base", "checkpoint"))
    assert len(base["best_scores"]) == len(checkpoint["best_scores"]) == 2 and result["trained_on"] == ["guess"]
    assert history(Path(base["runs"][0])) != history(Path(checkpoint["runs"][0]))
    upslope("search", "--task", unseen, "--checkpoint", "old", "--steps", 2, "--out", "frozen")
    assert history(Path("frozen")) == history(Path(checkpoint["runs"][0]))

    shutil.rmtree("old/checkpoints")
    assert "is damaged" in refusal("train", "--out", "old", "--steps", 13)


def test_a_damaged_run_gets_one_message_from_every_command(search):
    upslope(*search, "--steps", 1, "--out", "run")
    database = Path("run/run.db")
    database.write_bytes(database.read_bytes()[:9000])
    for command in (["status", "run"], ["export", "run", "--out", "x"], [*search, "--out", "run"]):
        assert "is damaged" in refusal(*command)
    database.unlink()
    assert "damaged run" in refusal(*search, "--out", "run")
    assert Path("run/best/program.py").exists()


def test_the_run_records_that_it_was_not_confined(search):
    upslope(*search, "--steps", 1, "--out", "run", "--sandbox", "limits")
    upslope(*search, "--steps", 2, "--out", "run", "--sandbox", "confined")
    with Run.open(Path("run")) as run:
        assert run.summary()["sandbox"] == "limits"


def test_running_ahead_gives_the_same_run_interrupted_or_not(search):
    command = [*search, "--steps", 8, "--ahead", "--tune", "--tune-rounds", 1, "--out"]
    assert as_json(*command, "whole")["attempts"] == 8 * 12
    for count in (20, 70, 150):
        with started(BIN / "upslope", *command, "broken"):
            wait_for(lambda count=count: len(finished(Path("broken"))) > count)
    upslope(*command, "broken")
    assert history(Path("broken")) == history(Path("whole"))
    lags = [id // 10**8 - parent // 10**8 for id, parent, _, reply, *_ in history(Path("whole")) if reply and parent]
    assert min(lags) == 2


def test_a_context_that_is_too_short_does_not_trap_the_run(search):
    upslope(*search, "--steps", 1, "--out", "run")
    assert "leaves no room" in refusal("search", "--out", "run", "--context", 4096, "--steps", 2)
    assert "leaves no room" in refusal("search", "--out", "run", "--context", 4200, "--steps", 2)
    assert as_json("search", "--out", "run", "--context", 9000)["step"] == 2
    assert as_json("search", "--out", "run", "--context", 4096, "--reply-tokens", 512, "--steps", 3)["step"] == 3


def test_from_keeps_the_problem_and_its_run_is_not_wiped(tmp_path, server):
    task = make_task(tmp_path / "t", toml="[params]\na = 1\nb = 1")
    common = ["search", "--endpoint", server.url, "--steps", 0]
    upslope(*common, "--task", task, "--param", "a=2", "--timeout", 600, "--out", "old")
    upslope(*common, "--from", "old", "--param", "b=3", "--out", "new")
    with Run.open(Path("new")) as run:
        assert (run.tasks[0].spec.params, run.tasks[0].spec.limits.seconds) == ({"a": 2, "b": 3}, 600)
    assert "its seed is 0" in refusal(*common, "--task", task, "--seed", 1, "--out", "new")


def test_a_task_that_extends_a_built_in_one_continues_after_an_upgrade_touches_the_verifier():
    Path("mine").mkdir()
    Path("mine/task.toml").write_text('extends = "hadamard"\n')
    api.search("mine", generator="random", tune=False, steps=1, out="run")
    with Run.open(Path("run"), write=True) as run:
        identities = run.db.fact("identities", dict)
        identities["mine"]["verifier"]["evaluate.py"] = "as it was in an earlier release"
        run.db.remember(identities=identities)
    assert api.search(steps=2, out="run")["step"] == 2
