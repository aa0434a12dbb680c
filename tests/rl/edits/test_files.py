import subprocess
from pathlib import Path
from random import Random

import pytest
from helpers import plugin, prompt_for
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from upslope.buffers.fingerprint import fingerprint_of
from upslope.buffers.records import Attempt
from upslope.envs import fileset
from upslope.envs.formats.repository import make_task
from upslope.envs.task import Spec
from upslope.rl.edits import reader
from upslope.rl.types import NoEdit

A = 'import os\n\n\ndef f(x):\n    """Eff."""\n    return 1\n\n\ndef both():\n    return 0\n'
B = "from a import f\n\n\nclass K:\n    size = 1\n\n    def m(self):\n        return 2\n\n"
B += "    def n(self):\n        return 3\n\n\ndef g(x):\n    return f(x)\n\n\ndef both():\n    return 0\n"
NEW_F, NEW_G, NEW_BOTH = "def f(x):\n    return 7\n", "def g(x):\n    return 8\n", "def both():\n    return 9\n"
F, G = {"src/a.py": A.replace("return 1", "return 7")}, {"src/b.py": B.replace("return f(x)", "return 8")}
BOTH = {"src/b.py": B.replace("return 0", "return 9")}


def task_of(files):
    return make_task(Path("task"), Spec("Faster.", "max", language="diff"), files, [])


def fenced(code, label="python"):
    return f"```{label}\n{code}```\n"


def swap(old, new):
    return f"<<<<<<< SEARCH\n    return {old}\n=======\n    return {new}\n>>>>>>> REPLACE\n"


def hunk(path, old, new):
    return (
        f"diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-    return {old}\n+    return {new}\n"
    )


def edited(reply, files=None):
    task = task_of(files or {"src/a.py": A, "src/b.py": B})
    return fileset.changed_files(task, reader.apply_to_files(task, task.seed, reply))


@pytest.mark.parametrize(
    "title", ["src/b.py", "b.py", "**src/b.py**", "### `src/b.py`:", "File: ./src/b.py", "In b.py, do:"]
)
def test_a_file_is_named_as_models_name_it(title):
    assert edited(f"{title}\n{fenced(NEW_BOTH)}") == edited(f"{title}\n{swap(0, 9)}") == BOTH


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (fenced(NEW_F), F),
        (swap(1, 7), F),
        (fenced(NEW_F + "\n" + NEW_G), F | G),
        (fenced(NEW_F) + "And:\n" + fenced(NEW_G) + "Run:\n" + fenced("python bench.py\n", "bash"), F | G),
        (fenced(f"# src/a.py\n{NEW_F}\n# src/b.py\n{NEW_BOTH}"), F | BOTH),
        (fenced(NEW_BOTH, "python:src/b.py"), BOTH),
        (fenced(f"src/a.py\n{swap(1, 7)}src/b.py\n{swap(0, 9)}"), F | BOTH),
        (fenced(hunk("src/a.py", 1, 7) + hunk("src/b.py", 0, 9), "diff"), F | BOTH),
        (fenced("def m(self):\n    return 5\n"), {"src/b.py": B.replace("return 2", "return 5")}),
        (fenced("class K:\n    def m(self):\n        return 5\n"), {"src/b.py": B.replace("return 2", "return 5")}),
        ("src/a.py\n" + fenced(A), {}),
    ],
)
def test_each_piece_reaches_its_file_and_nothing_else_is_lost(reply, expected):
    assert edited(reply) == expected


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (fenced(NEW_BOTH), "Both src/a.py and src/b.py have `both`"),
        (swap(0, 9), "Both src/a.py and src/b.py have those lines"),
        (
            fenced(NEW_F) + "tests/test_a.py\n" + fenced("def test():\n    pass\n"),
            "tests/test_a.py, which is not among",
        ),
        (fenced(hunk("bench.py", 1, 7), "diff"), "bench.py, which is not among"),
        (fenced("def new():\n    pass\n"), "not clear which file"),
    ],
)
def test_an_unclear_or_forbidden_reply_is_refused_whole(reply, told):
    with pytest.raises(NoEdit, match=told):
        edited(reply)


def test_a_file_saved_on_windows_stays_so():
    def windows(text):
        return "\ufeff" + text.replace("\n", "\r\n")

    assert edited(fenced(NEW_F), {"a.py": windows(A)}) == {"a.py": windows(F["src/a.py"])}


TEXTS = st.lists(st.sampled_from(["a", "", "-- b", "++ c", "\\ d", "@@ -1 +1 @@", " é"])).map("\n".join)


@given(before=TEXTS, after=TEXTS, ending=st.sampled_from(["\n", "\r\n"]))
def test_we_and_git_apply_a_patch_alike(tmp_path_factory, before, after, ending):
    before, after = (f"start\n{text}".replace("\n", ending) for text in (before, after))
    task, folder = task_of({"my file.txt": before}), tmp_path_factory.mktemp("git")
    patch = fileset.source_of(task, {"my file.txt": after})
    assert fileset.files_of(task, patch) == {"my file.txt": after}
    (folder / "my file.txt").write_bytes(before.encode())
    subprocess.run(["git", "apply", "--allow-empty"], input=patch.encode(), cwd=folder, check=True, capture_output=True)
    assert (folder / "my file.txt").read_bytes() == after.encode()


def test_comments_and_layout_make_no_new_program():
    task = task_of({"src/a.py": A, "src/b.py": B})
    variants = [{}, {"src/b.py": f"# Hello.\n{B}"}, F, F | {"src/b.py": B + "\n"}, G]
    digests = [fingerprint_of(task, fileset.source_of(task, task.files | each)) for each in variants]
    assert digests[0] == digests[1] != digests[2] == digests[3] != digests[4]


def test_where_the_files_do_not_fit_the_profile_chooses():
    def module(n):
        return "".join(f"def f{n}_{k}(x):\n" + f"    x += {n}.{k}\n" * 20 + "\n\n" for k in range(10))

    task = task_of({f"m{n}.py": module(n) for n in range(20)} | {"z.py": B})
    profile = {"m17.py:f17_3": 0.7, "z.py:K.n": 0.2}
    parent = Attempt(0, task.id, "seed", source=task.seed, score=1.0, metrics={"profile": profile})
    edits = [plugin("edit", "functions")(task, parent, Random(n)) for n in range(40)]
    assert {
        name for edit in edits for name in ("`f17_3` in m17.py", "`K.n` in z.py", "`f0_") if name in edit.instructions
    } == {
        "`f17_3` in m17.py",
        "`K.n` in z.py",
    }
    prompt = prompt_for(task, parent, edits[0], Random(0), room=2500).user
    assert (
        len(prompt) <= 2500
        and "x += 17.3\n" in prompt
        and "def f17_4(x): ...\n" in prompt
        and "x += 17.4" not in prompt
    )
    assert "class K:\n    size = 1\n    def m(self): ...\n\n    def n(self):\n        return 3\n" in prompt
    assert "x += 19.9" in prompt_for(task, replace(parent, metrics={}), edits[0], Random(0)).user
