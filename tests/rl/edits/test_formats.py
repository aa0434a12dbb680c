from random import Random

import pytest
from helpers import child_of, plugin
from hypothesis import given
from hypothesis import strategies as st

from upslope.buffers.records import Attempt
from upslope.envs import blocks
from upslope.envs.loading import load_tasks
from upslope.rl.types import NoEdit

(TASK,) = load_tasks(["circle-packing"])
PARENT = "a = 1\n# EVOLVE-BLOCK-START\na = 1\nb = 2  \n# EVOLVE-BLOCK-END\nc = 3\n"


def child(edit, reply, parent=PARENT, truncated=False):
    return child_of(
        plugin("edit", edit)(TASK, Attempt(0, "t", "seed", source=parent), Random(0)), parent, reply, truncated
    )


def change(old, new):
    return f"<<<<<<< SEARCH\n{old}=======\n{new}>>>>>>> REPLACE\n"


@pytest.mark.parametrize(
    ("reply", "block"),
    [
        (change("a = 1\n", "a = 5\n"), "a = 5\nb = 2  \n"),
        ("Here:\n```\n" + change("b = 2\n", "") + "```", "a = 1\n"),
        (change("a = 1\n", "a = 5\n") + change("a = 5\nb = 2\n", "z = 0\n"), "z = 0\n"),
        (change("b = 2\n", "b = 7\n").replace("\n", "\r\n"), "a = 1\nb = 7\n"),
    ],
)
def test_a_diff_changes_the_block(reply, block):
    assert blocks.split(child("diff", reply)) == [blocks.split(PARENT)[0], block, blocks.split(PARENT)[2]]


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("I would add a loop.", "no SEARCH/REPLACE"),
        (change("a = 1\n", "a = 5\n") + change("missing\n", "x\n"), "block 2 is not in the program"),
        (change("= 2\n", "= 3\n"), "not in the program"),
        (change("c = 3\n", "c = 4\n"), "outside"),
        (change("b = 2\n", "x" * 200_001 + "\n"), "longer than"),
        ("<think>\n" + change("b = 2\n", "b = 3\n") + "</think>On reflection, no.", "no SEARCH/REPLACE"),
        (change("b = 2\n", "b = 3\n") + "</think>On reflection, no.", "no SEARCH/REPLACE"),
        ("<think>\n" + change("b = 2\n", "b = 3\n"), "no SEARCH/REPLACE"),
    ],
)
def test_a_diff_that_cannot_be_applied_whole_is_no_edit(reply, reason):
    with pytest.raises(NoEdit, match=reason):
        child("diff", reply)


def test_a_reply_that_was_cut_off_is_no_edit():
    with pytest.raises(NoEdit, match="cut off"):
        child("diff", change("b = 2\n", "b = 3\n"), truncated=True)


@pytest.mark.parametrize(
    "reply",
    [
        "```python\nz = 9\n```",
        "Use `z`:\n```\nz\n```\n```python\n# EVOLVE-BLOCK-START\nz = 9\n# EVOLVE-BLOCK-END\n```\nDone.",
        "```py\na = 'tampered'\n# EVOLVE-BLOCK-START\nz = 9\n# EVOLVE-BLOCK-END\nc = 'tampered'\n```",
        "1. Like so:\n   ```python\n   z = 9\n   ```",
    ],
)
def test_a_rewrite_replaces_the_block_and_nothing_else(reply):
    assert child("rewrite", reply) == PARENT.replace("a = 1\nb = 2  \n", "z = 9\n")


def test_a_file_without_markers_is_one_block():
    assert child("rewrite", "```\nz = 9\n```", parent="a = 1\n") == "z = 9\n"
    assert child("diff", change("a = 1\n", "z = 9\n"), parent="a = 1\n") == "z = 9\n"


def test_a_rewrite_needs_code_for_every_block():
    for reply, parent in (("z = 9", PARENT), ("```\nz = 9\n```", PARENT + PARENT)):
        with pytest.raises(NoEdit):
            child("rewrite", reply, parent)


@given(
    st.sampled_from(["diff", "rewrite", "line"]),
    st.lists(st.sampled_from([*blocks.lines_of(PARENT + change("", "")), "```\n", "</think>"])),
)
def test_no_reply_changes_a_fixed_part(edit, lines):
    try:
        result = child(edit, "".join(lines))
    except NoEdit:
        return
    assert blocks.split(result)[::2] == blocks.split(PARENT)[::2]


def test_a_rewrite_drops_dead_code_and_keeps_what_the_task_calls():
    parent = "def pack(n):\n    return 1\ndef dead():\n    pass\ndef other():\n    pass\n"
    assert child("rewrite", "```\ndef pack(n):\n    return 2\n```", parent) == "def pack(n):\n    return 2\n"
    assert "def pack" in child("rewrite", "```\n# EVOLVE-BLOCK-START\ndef other():\n    return 2\n```", parent)
