import math
from itertools import pairwise
from types import SimpleNamespace

import pytest
from helpers import plugin
from hypothesis import given, settings
from hypothesis import strategies as st

from upslope.buffers.population import Standings
from upslope.buffers.records import Attempt, Key
from upslope.envs.outcome import Status
from upslope.rl import options, presets, registry
from upslope.rl.config import Shaping
from upslope.rl.rewards.advantages import entropic, standard
from upslope.rl.rewards.rewarder import is_lazy
from upslope.rl.small.tuner import names_a_variable


def valid(*scores):
    return [Attempt(0, "t", "reply", status=Status.OK, score=score, fitness=score) for score in scores]


def failed(*statuses):
    return [Attempt(0, "t", "reply", status=Status(status)) for status in statuses]


def rewards_of(name, group, parent, seen):
    return plugin("reward", name)(valid(parent)[0], group, standings=Standings(0.0, seen))


def by_rank(group, parent, known):
    return rewards_of("rank", group, parent, known)


def by_score(group, maximise, shaping):
    task = SimpleNamespace(id="t", direction="max" if maximise else "min")
    return plugin("reward", "score", shaping={"t": shaping})(None, group, task=task)


ADVANTAGES = {name: plugin("advantage", name) for name in registry.built_in("advantage")}


def test_the_penalty_ladder():
    group = failed("no_edit", "duplicate", "error", "timeout", "memory", "invalid")
    assert by_rank(group, 0, [0]) == by_score(group, True, None) == [-0.4, -0.3, -0.2, -0.2, -0.2, -0.1]


@pytest.mark.parametrize("size", [1, 100_000])
def test_a_gain_of_1e_7_still_shows_beside_a_failure_in_a_database_of_any_size(size):
    known = [2.6359830 - n * 1e-6 for n in range(size)][::-1]
    worse, better, _ = standard(by_rank(valid(2.6359831, 2.6359832) + failed("error"), known[-1], known))
    assert better - worse > 0.2


def test_rank_by_hand():
    # Among the database's [1, 2, 3]: 4/8 and 7/8. Among the siblings' [1, 2, 9]: 4/8 and 6/8. The parent's score: 0.
    assert by_rank(valid(2, 9, 1), parent=1, known=[1, 2, 3]) == [0.5, 0.8125, 0]


@given(
    st.lists(st.integers(-99, 99), min_size=2, max_size=9), st.sets(st.integers(-99, 99)), st.sampled_from([1e-9, 1e9])
)
def test_rank_keeps_the_order_needs_no_scale_and_beats_any_failure(scores, known, scale):
    rewards = by_rank(valid(*scores), -100, sorted(known))
    assert rewards == by_rank(
        valid(*(score * scale for score in scores)), -100 * scale, [k * scale for k in sorted(known)]
    )
    assert all(
        (a < b) == (x < y) for a, x in zip(scores, rewards, strict=True) for b, y in zip(scores, rewards, strict=True)
    )
    assert all(0 < reward < 1 for reward in rewards)


def test_thetaevolves_reward_by_hand():
    assert by_score(valid(2.5, 10), True, None) == [2.5, 10]
    assert by_score(valid(2, 0.1), False, None) == [0.5, 10]
    assert by_score(valid(0.91, 0.935, 0.96), True, Shaping(0.91, 0.96)) == pytest.approx([0, 1.5, 3])
    assert by_score(valid(1.75), False, Shaping(1.5, 2.5, power=3)) == pytest.approx([3 * 0.75**3])


def test_scores_far_below_zero_beat_a_failure_and_teach_their_order():
    worse, better, failure = by_score(valid(-480, -470) + failed("invalid"), True, None)
    assert failure < worse < better and standard([worse, better]) == pytest.approx([-(0.5**0.5), 0.5**0.5])


SHAPINGS = [
    None,
    *(
        Shaping(**each)
        for name in presets.paths()
        for each in options.gather({"preset": name}).get("shaping", {}).values()
    ),
]
FAILURES = failed(*(status for status in Status if status != Status.OK))
ANY_SCORE = st.floats(allow_nan=False, allow_infinity=False) | st.floats(-3, 3) | st.integers(-3, 3).map(float)


@settings(max_examples=300)
@given(st.lists(ANY_SCORE, min_size=1, max_size=6), st.data(), st.sampled_from([1, -1]), st.sampled_from(SHAPINGS))
def test_every_reward_and_advantage_keeps_the_order_at_any_sign_and_scale(scores, data, sign, shaping):
    scores = sorted({*scores, math.nextafter(scores[0], 0)}, key=lambda score: sign * score)  # The worst first.
    group = [
        Attempt(0, "t", "reply", status=Status.OK, score=score, fitness=sign * score) for score in scores
    ] + FAILURES
    parent, span = sign * data.draw(st.sampled_from(scores) | ANY_SCORE), abs(data.draw(ANY_SCORE))
    by_name = {
        "rank": by_rank(group, parent, sorted({parent, *data.draw(st.lists(ANY_SCORE))})),
        "gain": rewards_of("gain", group, parent, [span]),
        "progress": rewards_of("progress", group, parent, [span]),
        "score": by_score(group, sign == 1, shaping),
    }
    assert set(by_name) == set(registry.built_in("reward")) - {"pareto"}  # It orders points, not scores.
    for name, earned in by_name.items():
        for values in (earned, *(advantage(earned) for advantage in ADVANTAGES.values())):
            ladder = [max(values[len(scores) :]), *values[: len(scores)]]
            assert all(map(math.isfinite, values)) and all(
                low <= high + 1e-12 * (values is not earned) for low, high in pairwise(ladder)
            ), name
    assert all(low < high for low, high in pairwise([-0.1, *by_name["score"][: len(scores)]]))


@pytest.mark.parametrize(("original", "levels"), [(Key(1), [1, 2, 3]), (Key(2), [2, 3]), (Key(5), [3])])
def test_lazy_levels(original, levels):
    repeat = Attempt(Key(5, 1, 1).id, "t", "reply", parent=Key(1).id, duplicate_of=original.id)
    assert [level for level in (1, 2, 3) if is_lazy(repeat, level)] == levels


def test_advantages_by_hand():
    assert standard([1, 2, 3]) == pytest.approx([-1, 0, 1], abs=1e-5)
    assert standard([-0.2] * 3) == [0, 0, 0] and standard([1.0]) == [0]


def test_the_gain_reward_counts_decades_and_pays_nothing_for_a_miss():
    group = [Attempt(0, "t", "reply", status=Status.OK, fitness=f) for f in (3, 1.02, 1 + 1e-9, 0.999, -50, 1)]
    assert rewards_of("gain", group, 1.0, [2.0]) == pytest.approx([1, 0.05 + 0.95 / 3, 0.05, 0, 0, 0])


@given(st.lists(st.integers(-50, 50), min_size=4, max_size=16, unique=True))
def test_the_entropic_advantage_tilts_a_group_by_ln_2(scores):
    ratios = [advantage + 1 for advantage in entropic(scores)]  # Each weight over the mean of the others.
    shares = [ratio / (ratio + len(scores) - 1) for ratio in ratios]
    assert sum(share * math.log(len(scores) * share) for share in shares if share) == pytest.approx(
        math.log(2), abs=1e-6
    )
    assert shares.index(max(shares)) == scores.index(max(scores))


@pytest.mark.parametrize("name", ADVANTAGES)
def test_equal_rewards_teach_nothing(name):
    assert ADVANTAGES[name]([0.1] * 3) == [0] * 3


def test_a_line_that_is_only_a_number_is_told_from_a_formula():
    assert all(map(names_a_variable, [" x", " np.sin(3 * i)\n", " (left < 0.2", " 2 * hits  # 3"]))
    assert not any(map(names_a_variable, [" 1e-3\n    y = x", " np.pi / 2", " abs(3)  # of x"]))
