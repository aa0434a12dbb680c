"""Nothing that a run or a user made is deleted, and scores of different meanings are never mixed."""

import shutil
import signal
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest
from helpers import BIN, as_json, history, make_task, started, wait_for, write_files

from upslope import api
from upslope.envs import files
from upslope.rl import dry_run, options
from upslope.rl.training import checkpoints


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def copy_without_log(run, copy):
    shutil.copytree(run, copy, ignore=shutil.ignore_patterns("run.db-*"))


def test_a_copy_of_a_live_run_holds_its_closed_steps_and_a_stale_one_is_refused(guess, tiny):
    def copy(progress):
        if step := getattr(progress, "step", None):
            copy_without_log("run", f"copy-{step}")

    api.train(guess, copy, model=tiny, steps=2, tune=False, checkpoint_every=1, out="run")
    assert history(Path("copy-2")) == history(Path("run"))
    assert api.train(guess, out="copy-1")["step"] == 2 and history(Path("copy-1")) == history(Path("run"))

    api.train(guess, model=tiny, steps=0, tune=False, out="begun")
    shutil.copy("begun/run.db", "copy-2/run.db")
    before = contents("copy-2")
    for task in (guess, None):
        with pytest.raises(api.UserError, match="reached step 2"):
            api.train(task, out="copy-2")
    assert contents("copy-2") == before


def test_copies_made_while_a_reader_holds_the_log_back_are_whole_or_refused(guess, server):
    with ExitStack() as reader:

        def copy(progress):
            if step := getattr(progress, "step", None):
                reader.enter_context(
                    api.open_run("run")
                ) if step % 4 == 1 else reader.close() if step % 4 == 3 else None
            if step and step > 1:  # `best` is brought up to date after this call, so it is the last step's.
                copy_without_log("run", f"copy-{step - 1}")

        api.search(guess, copy, endpoint=server.url, steps=9, parents=1, out="run")
    refused = 0
    for step in range(1, 9):
        try:
            assert api.search(out=f"copy-{step}", steps=0)["step"] >= step
            assert set(history(Path(f"copy-{step}"))) <= set(history(Path("run")))
        except api.UserError as error:
            assert "is damaged" in str(error)
            refused += 1
    assert 0 < refused < 8


def test_starting_again_keeps_what_was_there(guess, server):
    api.search(guess, endpoint=server.url, steps=0, out="run")
    Path("run/best/notes.txt").write_text("mine")
    before = contents("run")
    api.search("hadamard", endpoint=server.url, steps=0, out="run")
    assert contents("run/earlier-start-1") == before and as_json("status", "run")["tasks"].keys() == {"hadamard"}


READERS = {
    "subprocess": "float(subprocess.check_output(['cat', 'w.txt']))",
    "sqlite": "sqlite3.connect('w.db').execute('SELECT w FROM t').fetchone()[0]",
    "outside": "float(open('../w.txt').read())",
    "late import": "__import__('late').W if x > 0.1 else 1",
}


def weigh(weight):
    write_files(Path(), {"w.txt": str(weight), "t/w.txt": str(weight), "t/late.py": f"W = {weight}"})
    with closing(sqlite3.connect("t/w.db")) as db:
        db.executescript(f"DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT {weight} AS w")


@pytest.mark.parametrize(("reader", "toml"), [*((reader, "") for reader in READERS), ("subprocess", "repeats = 2")])
def test_a_changed_verifier_is_noticed_however_it_reads_its_files(tmp_path, server, reader, toml):
    verifier = f"import sqlite3, subprocess\ndef evaluate(p):\n    x = p.guess()\n    return x * ({READERS[reader]})"
    task = make_task(tmp_path / "t", verifier=verifier, toml=toml)
    weigh(1)
    best = api.search(task, endpoint=server.url, steps=1, parents=1, out="run")["best_score"]
    weigh(1.5)
    with pytest.raises(api.UserError, match="the verifier of t changed"):
        api.search(out="run", steps=2)
    result = api.export("run", "out")
    assert result["score"] == best and "verifier has changed" in result["warnings"][0]
    weigh(1)
    assert api.search(out="run", steps=2)["step"] == 2


def test_a_search_is_not_continued_with_random_edits_nor_the_other_way_round(guess, server):
    api.search(guess, endpoint=server.url, edit="line", steps=1, out="model")
    api.search(guess, generator="random", tune=False, steps=1, out="chance")
    for out, generator in (("model", "random"), ("chance", "transformers")):
        with pytest.raises(api.UserError, match="it was made with"):
            api.search(out=out, generator=generator, steps=2)


def test_an_export_removes_and_replaces_only_what_it_wrote(guess, server):
    api.search("cache", endpoint=server.url, steps=0, out="cache", param={"traces": 2})
    api.search(guess, endpoint=server.url, steps=0, out="guessed")
    api.export("cache", "out")
    for folder in ("out", "cache/best"):
        Path(folder, "solution.json").write_text('{"task": "cache", "solution": "mine"}')
        api.export("cache", folder)
        assert "mine" in Path(folder, "solution.json").read_text()
    with pytest.raises(api.UserError, match=r"solution\.json exists"):
        api.export("guessed", "out")

    api.export("guessed", "other")
    api.export("cache", "other")
    assert not Path("other/solution.json").exists()
    for folder in ("other", "cache/best"):
        Path(folder, "program.py").write_text("# Improved by hand.")
    with pytest.raises(api.UserError, match="has been changed since"):
        api.export("cache", "other")
    api.search(out="cache", steps=0)
    assert b"# Improved by hand." in contents("cache").values()


def test_strays_among_checkpoints_are_passed_over_and_a_damaged_adapter_is_refused(guess, tiny):
    api.train(guess, model=tiny, steps=1, tune=False, checkpoint_every=1, keep_checkpoints=1, out="run")
    strays = {"step-000000": "a", "step-000002": "b", "step-000003/notes": "c", "step-000001/notes": "d"}
    write_files(folder := Path("run/checkpoints"), strays)
    (folder / "step-000099").mkdir()
    shutil.copytree(folder / "step-000001", folder / "step-1")
    assert api.train(out="run", steps=3)["checkpoint"].endswith("step-000003")
    assert {b"a", b"b", b"c", b"d"} <= set(contents(folder).values()) and (
        folder / "step-1" / checkpoints.WEIGHTS
    ).exists()
    assert [path.name for path in checkpoints.listed(Path("run"))] == ["step-000003"]

    weights = folder / "step-000003" / checkpoints.WEIGHTS
    weights.write_bytes(weights.read_bytes()[:-100])
    for use in (
        lambda: api.export("run", "out", ["program", "adapter"]),
        lambda: api.train(out="run", steps=4),
        lambda: api.search(guess, checkpoint="run", out="frozen"),
        lambda: api.evaluate("run", guess),
    ):
        with pytest.raises(api.UserError, match=r"adapter_model\.safetensors is damaged"):
            use()
    assert not Path("out").exists()


def test_evaluations_in_one_folder_are_all_kept(guess, tiny, tmp_path):
    api.train(guess, model=tiny, steps=1, tune=False, out="run")
    for task in (guess, make_task(tmp_path / "other"), guess):
        result = api.evaluate("run", task, seeds=1, steps=1, jobs=1)
    assert result["tasks"]["guess"]["arms"]["base"]["figures"]["best_score"]["low"] is None
    page = api.report(result["out"]).read_text()
    assert page.count("guess (higher is better)") == page.count("other (higher is better)") == 1


def test_a_dry_run_refuses_what_the_run_would(guess, server):
    api.search(guess, endpoint=server.url, steps=1, out="run")
    write_files(Path(), {"taken/best/program.py": "", "file": ""})
    common = {"task": [str(guess)], "endpoint": server.url, "out": "new"}
    for settings, cause in (
        ({"out": "run", "task": ["hadamard"]}, "its task is guess"),
        ({"out": "run", "timeout": 3}, "limits of guess changed"),
        ({"out": "taken"}, "damaged run, or not one"),
        ({"out": "file/run"}, "file"),
        ({"context": 4200, "reply_tokens": 4096}, "leaves no room"),
        ({"fit_trials": 5}, "no effect without --tune"),
        ({"reward": "score", "shaping": {"gues": {"low": 0, "high": 1}}}, "Did you mean 'guess'"),
        ({"shaping": {"guess": {"low": 0, "high": 1}}}, "no effect without --reward score"),
        ({"reward": "score", "shaping": {"guess": {"low": 0, "high": 1, "scale": -1}}}, "above 0"),
    ):
        with pytest.raises(api.UserError, match=cause):
            dry_run.plan(options.command(common | settings))
        with pytest.raises(api.UserError, match=cause):
            api.search(**common | settings)


def test_ctrl_c_while_the_command_loads_gives_no_traceback():
    for _ in range(3):
        with started(BIN / "upslope", "score", "circle-packing") as process:
            state = Path(f"/proc/{process.pid}/status")
            wait_for(
                lambda state=state: (
                    "SigBlk:\t0000000000000000" not in state.read_text()
                    or psutil.Process(int(state.parent.name)).children()
                )
            )
            process.send_signal(signal.SIGINT)
            assert (process.stdout.read(), process.wait()) == ("Interrupted.\n", 3)


def test_a_failed_write_leaves_nothing_behind():
    Path("report.html").mkdir()
    with pytest.raises(IsADirectoryError):
        files.write(Path("report.html"), "A page.")
    assert [path.name for path in Path().iterdir()] == ["report.html"]
