"""A baseline that needs no model: the edit moves one of the parent's numbers, whatever the reply says."""

from random import Random

from upslope.rl.edits.plan import NoEdit, Plan
from upslope.rl.small import constants


def plan(parent: str, random: Random) -> Plan:
    if not (found := constants.find(parent)):
        raise NoEdit("it has no number that may change")

    def apply(reply: str) -> str:
        numbers = Random(f"{salt}/{reply}")
        chosen = numbers.choice(found)
        return constants.with_values(parent, [chosen], [constants.moved(chosen.value, numbers)])

    salt = random.random()
    return Plan(parent, "Say anything.", apply)
