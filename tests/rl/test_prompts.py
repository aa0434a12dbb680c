from collections import Counter
from random import Random

import pytest
from helpers import characters, plugin, prompt_for
from hypothesis import given
from hypothesis import strategies as st

from upslope.buffers.records import Attempt
from upslope.envs.errors import UserError
from upslope.envs.loading import load_tasks
from upslope.rl.small import line

(TASK,) = load_tasks(["circle-packing"])


def build(edit="diff", details=True, room=10**6, source=TASK.seed, seed=0):
    parent = Attempt(0, TASK.id, "seed", score=2.6359830849176067, feedback="Circle 3 is small. " * 20, source=source)
    return prompt_for(TASK, parent, plugin("edit", edit)(TASK, parent, Random(seed)), Random(seed), details, room)


def test_a_capable_model_sees_the_parent_its_whole_score_and_the_feedback():
    user = build().user
    assert all(part in user for part in ("Place 26 circles", TASK.seed, "2.6359830849176067", "Circle 3 is small."))


def test_a_small_model_sees_the_statement_and_continues_the_parent():
    user, prefill, _ = build("line", details=False)
    assert "Place 26 circles" in user and "2.63" not in user and "Circle 3" not in user
    assert prefill.startswith("```python\nimport numpy") and not prefill.endswith(" ")


def test_one_advice_is_drawn_by_weight():
    drawn = Counter(tuple(advice.text in build(seed=seed).user for advice in TASK.spec.advice) for seed in range(500))
    assert drawn.keys() == {(True, False), (False, True)} and drawn[False, True] / 500 == pytest.approx(0.7, abs=0.06)


def test_the_feedback_gives_way_before_the_parent():
    user = build(room=len(build().user) - 1).user
    assert TASK.seed in user and "Circle 3" not in user


@given(
    st.sampled_from(["functions", "diff", "rewrite", "line", "constant"]),
    st.booleans(),
    st.integers(800, 4000),
    st.integers(0, 400),
    st.integers(0, 99),
)
def test_a_prompt_always_fits(edit, details, room, lines, seed):
    source = TASK.seed.replace("    ring", "    i = i + 0\n" * lines + "    ring", 1)
    prompt = build(edit, details, room, source, seed)
    assert characters(prompt) <= room and "Place 26 circles" in prompt.user
    if edit == "line":
        assert line.edit_of(source, Random(seed)).prefill.endswith(prompt.prefill.removeprefix("```python\n"))


def test_a_statement_that_cannot_fit_is_refused():
    with pytest.raises(UserError, match="leaves no room"):
        build(room=100)
