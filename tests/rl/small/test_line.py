import ast
import re
from random import Random

import pytest
from helpers import child_of, plugin
from hypothesis import given
from hypothesis import strategies as st

from upslope.buffers.records import Attempt
from upslope.envs import blocks
from upslope.envs.loading import built_in_ids, load_task, load_tasks
from upslope.rl.small import line, pruning

PARENT = "a = 1\n# EVOLVE-BLOCK-START\na = 1\nb = 2  \n# EVOLVE-BLOCK-END\nc = 3\n"


def line_children(parent, reply):
    return {child_of(line.edit_of(parent, Random(seed)), parent, reply) for seed in range(900)}


def test_a_line_edit_replaces_or_extends_one_expression():
    endings = [f" {operator} 7" for operator in line.OPERATORS] + [" + 1.0 * 7", " + 0.1 * 7"]
    assert line_children("s = 'é=#'; x = (1 +\n  2)  # why\n", " 7 # seven\nmore") == {
        "s = 7; x = (1 +\n  2)  # why\n",
        "s = 'é=#'; x = 7  # why\n",
        *(f"s = 'é=#'{ending}; x = (1 +\n  2)  # why\n" for ending in endings),
        *(f"s = 'é=#'; x = (1 +\n  2){ending}  # why\n" for ending in endings),
    }


def test_a_program_grows_and_shrinks_by_whole_lines():
    parent = "def f(a):\n    x = 1\n    y = 2\n    return y\n"
    assert parent.replace("2\n", "2\n    y = a\n") in line_children(parent, " a\n")
    assert parent.replace("1\n    y = 2", "a") in line_children(parent, " a\n")
    several = " a\n    if a:\n        y = 3\n    return 0\nz"
    assert parent.replace("1\n    y = 2", "a\n    if a:\n        y = 3") in line_children(parent, several)


def test_a_long_statement_is_continued_in_a_new_one():
    parent = f"x = {' + '.join('a' * 20)}\n"
    children = line_children(parent, " b\n")
    assert f"{parent}x = x + 0.1 * b\n" in children and all(len(each.split("\n")[0]) < len(parent) for each in children)


def test_a_forced_prefix_uses_the_variables_in_sight_and_its_bracket_is_closed():
    plans = [line.edit_of("def f(a, b):\n    return a\n", Random(seed)) for seed in range(20)]
    plan = next(plan for plan in plans if plan.forced_prefixes)
    assert {" (a <", " abs(b -"} <= set(plan.forced_prefixes) and not any(
        "np." in prefix for prefix in plan.forced_prefixes
    )
    assert plan.apply(" (a < 3\n").endswith("* (a < 3)\n")


def test_a_line_edit_can_cut_a_formula_short():
    assert {"x = a + 7\n", "x = a + (b) - 7\n"} <= line_children("x = a + (b) - c\n", " 7\n")


@pytest.mark.parametrize("reply", [" g(7)) + 99\n", " g(7), 99)\n"])
def test_an_edit_of_an_argument_keeps_the_rest_of_the_line(reply):
    assert {"x = f(a * g(7), b) + 1\n", "x = f(a, g(7)) + 1\n"} <= line_children("x = f(a, b) + 1\n", reply)


@pytest.mark.parametrize("reply", [" b:\n", " b\n"])
def test_a_condition_keeps_one_colon(reply):
    assert line_children("if (a):\n    f(k=1)\n", reply) == {"if b:\n    f(k=1)\n"}


def test_the_model_continues_the_parent_up_to_the_cut():
    prefills = {line.edit_of(PARENT, Random(seed)).prefill for seed in range(99)}
    assert {"a = 1\na =", "a = 1\na = 1\nb = 2 *"} <= prefills and not any("c" in prefill for prefill in prefills)


@given(st.sampled_from(load_tasks(built_in_ids())), st.randoms())
def test_line_edits_of_every_seed_stay_well_formed(task, random):
    source = task.seed
    for n in range(5):
        source = child_of(line.edit_of(source, random), source, f" (0.{n})\n")
        ast.parse(source)
    assert source != task.seed and blocks.split(source)[::2] == blocks.split(task.seed)[::2]


@pytest.mark.parametrize("id", ["bin-packing", "cache", "contraction", "polyomino"])
def test_a_policy_is_editable_as_a_whole_and_line_edits_keep_to_its_formulas(id):
    task = load_task(id)
    parent, named = Attempt(0, id, "seed", source=task.seed), re.findall(r"`(\w+)\(", task.statement)
    (block,) = blocks.split(task.seed)[1::2]
    assert named and all(f"def {name}(" in block for name in named)
    plumbing = task.seed.partition(f"def {task.spec.formulas[0]}(")[0]
    for name in ("line", "constant"):
        edits = [plugin("edit", name)(task, parent, Random(seed)) for seed in range(40)]
        children = {child_of(edit, task.seed, " 7\n") for edit in edits}
        assert len(children) > 3 and all(child.startswith(plumbing) for child in children)
    pruned = pruning.variants(task.seed, task.spec.formulas)
    assert pruned and all(child.startswith(plumbing) for child in pruned)
