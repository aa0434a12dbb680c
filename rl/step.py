"""The method: draw parents, prompt, generate, apply, score, reward, store. Every command runs this one step."""

from contextlib import suppress
from dataclasses import dataclass

from upslope.buffers.population import Population
from upslope.buffers.records import Seconds
from upslope.rl import asking
from upslope.rl.refining import Refining
from upslope.rl.rewards.rewarder import Rewarder
from upslope.rl.runs.recorder import Recorder
from upslope.rl.runs.scoring import Scorer
from upslope.rl.runs.spending import CapReached
from upslope.rl.runs.steering import Steering
from upslope.rl.types import Batch, Generator, Prompter


@dataclass(frozen=True)
class Search:
    """The parts of the method. assembly.py builds them from a run's settings and plug-ins."""

    parents: int  # How many a step draws.
    samples: int  # How many children each of them gets.
    seed: int
    population: Population
    steering: Steering
    prompter: Prompter
    generator: Generator
    scorer: Scorer
    refine: Refining
    reward: Rewarder
    recorder: Recorder


def step(search: Search, number: int, ahead: bool = False) -> Batch | None:
    """Run one step, or what an interruption left of it. With `ahead`, generate the next while this one is scored.

    A cap on spending ends a step early. If it comes before the first reply, there is no step.
    """
    seconds = Seconds()
    with seconds.timing("generate"), suppress(CapReached):
        for each in range(search.recorder.next_to_propose, number + ahead + 1):
            propose(search, each)
    if not search.scorer.resume(number):
        return None
    last = number + bool(ahead and search.scorer.resume(number + 1))
    with seconds.timing("score"):
        groups = search.scorer.groups(number)
    with seconds.timing("tune"):
        refinement = search.refine(number, groups)
    with seconds.timing("other"):
        groups = [search.reward(group, refinement.credit) for group in groups]
    batch = Batch(number, groups, search.scorer.rollouts(number))
    search.recorder.store(batch, refinement, seconds, proposed=last)
    return batch


def propose(search: Search, number: int) -> None:
    """Have the model write a step's children. Each is stored, and starts being scored, as soon as it exists."""
    search.steering.take_in(number)
    parents = search.population.draw_parents(number, search.parents, search.seed)
    questions = search.prompter.questions(parents)
    done = search.scorer.resume(number)
    for children, rollouts in asking.children(search.generator, questions, search.samples, search.seed, done):
        search.scorer.submit(children, rollouts)
