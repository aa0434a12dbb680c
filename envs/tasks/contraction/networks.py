"""Tensor networks, generated or read from JSON, and what an order of contraction costs on one."""

import json
import math
import random
from collections import Counter
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

# Lengths, and the largest dimension. "all" takes from each family in turn.
FAMILIES = {"small": (16, 32, 8), "middle": (3, 64, 8192), "large": (3, 1024, 8)}
EXHAUSTIVE = 6  # Up to this many tensors at one index are merged in the best order, and more are merged greedily.
MAX_TENSORS = 100_000
Label = str | int
Legs = dict[Label, int]  # For each label of a merged tensor, how many of the original tensors in it had the label.


class Network(NamedTuple):
    name: str
    inputs: list[tuple[Label, ...]]
    output: tuple[Label, ...]
    sizes: dict[Label, int]


def generate(family: str, seed: int, index: int) -> Network:
    from cotengra.utils import lattice_equation

    family = list(FAMILIES)[index % 3] if family == "all" else family
    (shortest, longest, dimension), numbers = FAMILIES[family], random.Random(f"{family}/{seed}/{index}")
    shape = [2, numbers.randint(shortest, longest)]
    inputs, _, _, sizes = lattice_equation(
        shape, cyclic=[False, True], d_min=2, d_max=dimension, seed=numbers.getrandbits(32)
    )
    return Network(f"{family}-{index}", list(map(tuple, inputs)), (), dict(sizes))


def read(path: Path) -> list[Network]:
    """A file holds one network, or a list of them."""
    try:
        value = json.loads(path.read_bytes())
        if isinstance(value, list) and value:
            return [_network(f"{path.name}[{n}]", each) for n, each in enumerate(value)]
        return [_network(path.name, value)]
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}: {error.msg}.") from None
    except (ValueError, OSError, RecursionError) as error:
        raise ValueError(f"{path}: {error}.") from None


def _network(name: str, value: Any) -> Network:
    table = {key.lower(): item for key, item in value.items()} if isinstance(value, dict) else {}
    inputs, output, sizes = table.get("inputs"), table.get("output") or [], table.get("size_dict")
    if not isinstance(inputs, list) or not isinstance(sizes, dict):
        raise ValueError("a network is an object with `inputs`, `output` and `size_dict`")
    if not 2 <= len(inputs) <= MAX_TENSORS:
        raise ValueError(f"a network has from 2 to {MAX_TENSORS:,} tensors, and this one has {len(inputs):,}")
    for labels in (*inputs, output):
        if not isinstance(labels, list | str) or not all(type(label) in (str, int) for label in labels):
            raise ValueError(f"{str(labels)[:80]} is not a list of labels")
    used = {str(label): label for labels in inputs for label in labels}  # JSON's keys are always text.
    for label in (*used, *map(str, output)):
        size = sizes.get(label)
        if label not in used:
            raise ValueError(f"the open label '{label}' is on no tensor")
        if not isinstance(size, int | float) or not 1 <= size < math.inf or size % 1:
            raise ValueError(f"the label '{label}' needs a whole, positive size in `size_dict`, and has {size!r}")
    tensors, open_labels = (
        [tuple(used[str(label)] for label in labels) for labels in inputs],
        [used[str(k)] for k in output],
    )
    return Network(
        name, tensors, tuple(open_labels), {used[key]: int(size) for key, size in sizes.items() if key in used}
    )


class Contraction:
    """Counts FLOPs as cotengra does, in exact integers: a merge costs the product of both tensors' dimensions."""

    def __init__(self, network: Network) -> None:
        self.sizes = network.sizes
        self.needed = Counter(label for labels in (*network.inputs, network.output) for label in labels)
        self.tensors = {n: self._open(Counter(labels)) for n, labels in enumerate(network.inputs)}
        self.holders: dict[Label, set[int]] = {label: set() for label in self.sizes}
        for n, legs in self.tensors.items():
            for label in legs:
                self.holders[label].add(n)
        self.flops = self.largest = 0
        self.merges: list[tuple[int, int]] = []

    def follow(self, order: list[Label]) -> None:
        for label in order:
            self._merge_all(sorted(self.holders[label]))
        self._merge_all(sorted(self.tensors))  # Parts that no summed index joins.

    def _merge_all(self, group: list[int]) -> None:
        while len(group) > 1:
            kept, gone = group if len(group) == 2 else self._next_pair(group)
            self._merge(kept, gone)
            self.merges.append((kept, gone))
            group.remove(gone)

    def _merge(self, kept: int, gone: int) -> None:
        first, second = self.tensors[kept], self.tensors.pop(gone)
        both = _joined(first, second)
        self.tensors[kept] = legs = self._open(both)
        self.flops, self.largest = self.flops + self._size(both), max(self.largest, self._size(legs))
        for label in second:
            self.holders[label].discard(gone)
            self.holders[label].add(kept)

    def _next_pair(self, group: list[int]) -> tuple[int, int]:
        if len(group) > EXHAUSTIVE:
            smallest = sorted(group, key=lambda n: self._size(self.tensors[n]))[:EXHAUSTIVE]
            return min(
                combinations(smallest, 2), key=lambda pair: self._size(_joined(*map(self.tensors.__getitem__, pair)))
            )

        @cache
        def best(members: tuple[int, ...]) -> tuple[int, tuple[int, int], Legs]:
            """The least cost of merging these, a first pair that achieves it, and the result."""
            if len(members) == 1:
                return 0, (members[0], members[0]), self.tensors[members[0]]
            options = []
            for left in (part for count in range(1, len(members) // 2 + 1) for part in combinations(members, count)):
                (a, _, first), (b, pair, second) = best(left), best(tuple(n for n in members if n not in left))
                both = _joined(first, second)
                options.append(
                    (a + b + self._size(both), pair if len(members) > 2 else (members[0], members[1]), self._open(both))
                )
            return min(options, key=lambda option: option[0])

        return best(tuple(group))[1]

    def _open(self, legs: Legs) -> Legs:
        return {label: count for label, count in legs.items() if count < self.needed[label]}

    def _size(self, legs: Legs) -> int:
        return math.prod(map(self.sizes.__getitem__, legs))


def _joined(first: Legs, second: Legs) -> Legs:
    both = first | second
    for label in first.keys() & second.keys():
        both[label] += first[label]
    return both
