import math
from collections import Counter
from random import Random

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from upslope.buffers.samplers import Entry
from upslope.buffers.samplers.islands import Islands
from upslope.buffers.samplers.puct import Puct
from upslope.buffers.samplers.rank import Diverse, Rank
from upslope.buffers.samplers.seeds import Seeds


def filled(sampler, fitnesses):
    for id, fitness in enumerate(fitnesses):
        sampler.add(Entry(id, fitness, origin="reply" if id else "seed", behaviour=str(fitness)))
    return sampler


def shares(sampler, draws=20_000):
    random = Random(0)
    return {id: count / draws for id, count in Counter(sampler.draw(random) for _ in range(draws)).items()}


def islands(capacity=10_000, archive=1000, count=10):
    return Islands(capacity, archive, count)


def test_rank_chances_fall_exponentially():
    drawn = shares(filled(Rank(3.0), range(40)))
    for rank in range(4):
        assert drawn[39 - rank] == pytest.approx(math.exp(-rank / 3) - math.exp(-(rank + 1) / 3), abs=0.01)


def test_rank_keeps_the_shortest_of_programs_that_score_alike():
    sampler = Rank()
    for id, (fitness, length) in enumerate([(1.0, 50), (1.0 + 1e-15, 90), (1.0, 40), (1.0 + 1e-9, 99)]):
        sampler.add(Entry(id, fitness, length))
    assert shares(sampler).keys() == {2, 3}


def test_slight_variations_of_the_best_do_not_fill_the_ranks():
    assert shares(filled(Rank(), [1.0, 1.5, *(2 + n * 1e-7 for n in range(100))])).keys() == {0, 1, 101}


def test_children_join_the_current_island_which_moves_on_every_hundred():
    sampler = filled(islands(), [0.0] + [-1.0] * 49)
    assert [len(island) for island in sampler.homes] == [50] + [1] * 9
    assert filled(islands(), range(100)).current == 0
    assert filled(islands(), range(101)).current == 1


def test_the_best_tenth_migrates_to_both_neighbours_after_fifty_arrivals():
    sampler = filled(islands(), range(51))
    ids = [[id for _, id in island] for island in sampler.homes]
    assert ids[1] == ids[9] == [0, 46, 47, 48, 49, 50] and ids[2] == [0]


def test_parents_come_from_the_island_its_archive_and_everyone():
    sampler = islands(archive=2)
    sampler.everyone = [(0.0, 0), (1.0, 1), (2.0, 2), (3.0, 3)]
    sampler.homes[0] = [(0.0, 0), (2.0, 2)]
    assert shares(sampler) == pytest.approx({0: 0.1 + 0.05, 1: 0.05, 2: 0.1 + 0.6 + 0.05, 3: 0.05}, abs=0.01)


@given(st.lists(st.floats(-9, 9), min_size=1, max_size=200), st.integers(2, 30), st.integers(1, 4))
def test_the_population_is_bounded_and_keeps_the_best_and_the_newest(fitnesses, capacity, count):
    sampler = filled(islands(capacity, 3, count), fitnesses)
    assert len(sampler.everyone) == min(capacity, len(fitnesses))
    assert sampler.everyone[-1][0] == max(fitnesses)
    assert len(fitnesses) - 1 in [id for _, id in sampler.everyone]
    assert all(set(island) <= set(sampler.everyone) and island == sorted(set(island)) for island in sampler.homes)
    assert sampler.draw(Random(0)) in [id for _, id in sampler.everyone]


@pytest.mark.parametrize("make", [Rank, Diverse, Seeds, lambda: Puct(50), lambda: islands(100, 10, 3)])
def test_a_stored_sampler_comes_back_the_same(make):
    sampler = filled(make(), [Random(n).random() for n in range(500)])
    assert msgspec.json.decode(msgspec.json.encode(sampler), type=type(sampler)) == sampler


def test_diverse_keeps_the_shortest_program_of_each_behaviour_even_at_equal_scores():
    sampler = Diverse()
    for id, (length, behaviour) in enumerate([(50, "a"), (40, "a"), (60, "a"), (99, "b")]):
        sampler.add(Entry(id, 1.0, length, behaviour=behaviour))
    assert shares(sampler).keys() == {1, 3}


def family():
    """A seed with children 1 and 2, and 3 is a child of 1."""
    sampler = Puct(1000)
    for id, fitness, parent in [(0, 0.0, None), (1, 2.0, 0), (2, 1.0, 0), (3, 3.0, 1)]:
        if parent is not None:
            sampler.visit(parent, fitness)
        sampler.add(
            Entry(id, fitness, origin="seed" if parent is None else "reply", parent=parent, behaviour=str(fitness))
        )
    return sampler


def test_puct_scores_are_the_best_child_plus_a_bonus_by_rank_and_visits():
    bonus = 2 * math.sqrt(1 + 3)  # The range of the values found, and three visits in all.
    assert family().scores() == pytest.approx(
        {3: 3 + 0.4 * bonus, 1: 3 + 0.3 * bonus / 2, 2: 1 + 0.2 * bonus, 0: 2 + 0.1 * bonus / 4}
    )


def test_a_puct_batch_holds_no_relatives_and_a_parent_keeps_two_children():
    sampler = family()
    assert [sampler.draw(Random(0), turn) for turn in range(3)] == [3, 2, 3]
    sampler.add(Entry(4, 1.5, parent=0, behaviour="new"))
    sampler.add(Entry(5, 3.0, parent=3, behaviour="3.0"))
    assert sampler.states.keys() == {0, 1, 3, 4}
