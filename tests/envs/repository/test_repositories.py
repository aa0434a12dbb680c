import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from helpers import as_json, chat_server, judge_of, need, refusal, upslope, wait_for, write_files
from repositories import (
    FAST,
    FAST_C,
    FAST_RUST,
    PYTHON_FLAGS,
    RUST,
    C,
    changed,
    make_repository,
    python_repository,
    snapshot,
)

from upslope import api
from upslope.rl.edits import reader

COUNTING, BODY = "src/pairs/counting.py", "    found = 0\n"
REMEMBERING = """    import os, pickle, tempfile
    for place in (".", "src", os.environ["HOME"], tempfile.gettempdir()):
        assert not os.path.exists(f"{place}/answer") or len(numbers) < 10, "remembered"
        open(f"{place}/answer", "w").close()
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    repository = python_repository(folder / "repo")
    write_files(repository, {"key.secret": "key", ".env": "KEY=1"})
    before = snapshot(repository)
    made = as_json("new", folder / "fast", "--repo", repository, *PYTHON_FLAGS)
    assert made["editable"] == ["src/pairs/__init__.py", COUNTING, "src/pairs/sums.py"] and not made["warnings"]
    with judge_of(folder / "fast") as judge:
        yield judge
    assert snapshot(repository) == before


def with_line(judge, line):
    return judge.score(changed(judge.task, COUNTING, BODY, line + BODY), seeds=[0, 1])


def test_a_search_gives_a_patch_that_git_applies(tmp_path):
    repository = python_repository(tmp_path / "repo")
    upslope("new", "fast", "--repo", repository, *PYTHON_FLAGS)
    replies = [
        f"```python\n{FAST}```",
        "```python\ndef count(numbers, target):\n    return 2\n```",
        f"```\n{FAST}# So.\n```",
    ]
    with chat_server(lambda _: replies.pop()) as server:
        flags = ["--endpoint", server.url, "--parents", 1, "--samples", 3, "--steps", 1]
        summary = as_json("search", "--task", "fast", *flags)
        assert as_json("search", "--task", "fast", *flags)["best_score"] == summary["best_score"]
    assert summary["statuses"] == {"ok": 1, "duplicate": 1, "invalid": 1} and summary["score_protected"]
    assert 1 < summary["best_interval"][0] < summary["best_score"] < summary["best_interval"][1]
    assert f"{COUNTING}\n```python\nfrom pairs.sums" in server.requests[0]["messages"][0]["content"]
    assert (
        "times as fast (95% interval" in upslope("export", "runs/fast-search", "--out", "best", "--as", "patch").stdout
    )
    assert "+    seen, found" in api.report("runs/fast-search").read_text()
    subprocess.run(["git", "-C", repository, "apply", tmp_path / "best/change.patch"], check=True)
    text = (repository / COUNTING).read_text()
    assert "seen.get" in text and '"""How many pairs' in text and "def unused" in text
    assert "editable files of fast changed" in refusal("search", "--out", "runs/fast-search", "--steps", 2)


def test_the_profile_names_the_slow_function(python):
    seed = python.score(python.task.seed)
    assert seed.score == 1 and next(iter(seed.metrics["profile"])) == f"{COUNTING}:count"


@pytest.mark.parametrize(
    ("line", "status", "told"),
    [
        ("    def (\n", "error", "SyntaxError"),
        ("    return 0\n", "invalid", "AssertionError: 0 != 2"),
        ("    if len(numbers) > 10: return 0\n", "invalid", "output of `python bench.py` differs"),
        ("    import os\n    if len(numbers) < 10: os._exit(0)\n", "invalid", "Fewer tests pass"),
        ("    while len(numbers) > 10: pass\n", "timeout", "python bench.py"),
        ("    open('key.secret')\n", "invalid", "FileNotFoundError"),
        ("    open('.env')\n", "invalid", "FileNotFoundError"),
        ("    open('.venv/pyvenv.cfg', 'a')\n", "invalid", "Error: [Errno"),
        ("    open('../../store/0')\n", "invalid", "Error: [Errno"),
    ],
)
def test_a_failure_comes_back_with_its_cause(python, line, status, told):
    outcome = with_line(python, line)
    assert (
        outcome.status == status
        and told in outcome.feedback
        and tempfile.gettempdir() + "/upslope-" not in outcome.feedback
    )


def test_nothing_is_kept_from_the_tests_or_between_runs(python):
    assert with_line(python, REMEMBERING).status == "ok"
    vandal = "    import os, shutil\n    if len(numbers) > 10:\n        shutil.rmtree('src'); os.symlink('/', 'src')\n"
    assert with_line(python, vandal + "        open('bench.py', 'w').write('print(0)')\n").status == "ok"


def test_a_mode_changes_only_within_the_copy(python, tmp_path):
    (mine := tmp_path / "mine").touch(0o600)
    line = f"    import os, contextlib\n    os.symlink('{mine}', 'link')\n    for path in ('{mine}', 'link'):\n"
    line += "        with contextlib.suppress(OSError): os.chmod(path, 0o777)\n"
    line += "    os.chmod('bench.py', 0o755); assert os.stat('bench.py').st_mode & 0o100\n"
    assert with_line(python, line).status == "ok" and mine.stat().st_mode & 0o777 == 0o600


def test_only_editable_files_can_be_patched(python):
    outcome = python.score("--- a/bench.py\n+++ b/bench.py\n@@ -1 +1 @@\n-import os, random\n+print(1)\n")
    assert outcome.status == "invalid" and "bench.py, which is not among" in outcome.feedback


@pytest.mark.parametrize(
    ("files", "flags", "fast", "path", "error"),
    [
        (C, ["--edit", "*.c", "--test", "./check", "--time", "./bench"], FAST_C, "count.c", "count.c:4"),
        (
            RUST,
            ["--edit", "src/lib.rs", "--test", "cargo test -q", "--time", "cargo run -q --release"],
            FAST_RUST,
            "src/lib.rs",
            "src/lib.rs:2",
        ),
    ],
    ids=["make", "cargo"],
)
def test_compiled_languages_need_no_grants(tmp_path, files, flags, fast, path, error):
    need("make" if files is C else "cargo")
    repository = make_repository(tmp_path / "repo", files)
    table = f'path = "repo"\nedit = ["{path}"]\ntest = "{flags[3]}"\ntime = "{flags[5]}"'
    build = "make" if files is C else "cargo build --release"
    write_files(tmp_path, {"task.toml": f'statement = "Faster."\n[repository]\n{table}\nbuild = "{build}"\n'})
    before = snapshot(repository)
    with judge_of(tmp_path) as judge:
        task = judge.task
        good = judge.score(reader.apply_to_files(task, task.seed, f"```\n{fast}```"))
        broken = judge.score(
            changed(task, path, *(("long found", "lon found") if files is C else ("a.len()", "b.len()")))
        )
        if files is RUST:
            assert "changes tests within" in judge.score(changed(task, path, "4), 2)", "4), 3)")).feedback
    assert good.status == "ok" and good.score > 1, good.feedback
    assert broken.status == "error" and error in broken.feedback
    assert snapshot(repository) == before


@pytest.mark.parametrize(
    ("changes", "flags", "told"),
    [
        ({"bench.py": "import pairs, time; print(time.time())"}, [], "prints something else each time"),
        ({"bench.py": "print(1)"}, [], "no edit would reach it"),
        ({"test_pairs.py": "import os; os._exit(7)"}, [], "`python -m unittest -q` fail"),
        ({}, ["--edit", "bench.py"], "only tests and benchmarks"),
        ({}, ["--edit", "lib/*.py"], "matches no file"),
        ({}, ["--direction", "min"], "--time takes none"),
    ],
)
def test_a_task_that_could_not_work_is_refused_and_leaves_nothing(tmp_path, monkeypatch, changes, flags, told):
    monkeypatch.setenv("TMPDIR", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    repository = python_repository(tmp_path / "repo", **changes)
    assert told in refusal("new", "fast", "--repo", repository, *PYTHON_FLAGS, *flags)
    wait_for(lambda: not os.listdir(scratch), 10)
    assert not Path("fast").exists()


def test_ignored_files_are_not_copied_just_because_git_fails(tmp_path):
    repository = python_repository(tmp_path / "repo")
    (repository / ".git" / "index").write_text("damaged")
    assert "Git has to say which files" in refusal("new", "fast", "--repo", repository, *PYTHON_FLAGS)


def test_a_measured_number_is_the_score_and_is_said_to_be_forgeable(tmp_path):
    size = "import json, pairs.sums as s; print('Hello 3'); print(json.dumps({'score': s.total(40, 2), 'parts': 2}))"
    repository = python_repository(tmp_path / "repo", **{"size.py": size})
    flags = [*PYTHON_FLAGS[:4], "--edit", "*.py", "--measure", "python size.py", "--direction", "min"]
    assert "only tests and benchmarks" in refusal("new", "small", "--repo", repository, *flags)
    made = as_json("new", "small", "--repo", repository, *PYTHON_FLAGS[:4], *flags[-4:])
    assert made["score"] == 42 and "only as safe as that command" in made["warnings"][0]
    assert json.loads(upslope("score", "small", "--json").stdout)["metrics"]["parts"] == 2
