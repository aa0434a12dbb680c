"""The evolved order of contraction in program.py, for opt_einsum and cotengra.

opt_einsum.contract("ab,bc,cd->ad", x, y, z, optimize=Evolved())
cotengra.array_contract_tree(inputs, output, size_dict, optimize=Evolved())
"""

import runpy
from pathlib import Path
from typing import Any

from opt_einsum.paths import PathOptimizer

PROGRAM = Path(__file__).with_name("program.py")
NETWORKS = runpy.run_path(str(Path(__file__).with_name("networks.py")))
RANDOMNESS = runpy.run_path(str(Path(__file__).with_name("randomness.py")))


class Evolved(PathOptimizer):
    def __init__(self, program: str | Path = PROGRAM) -> None:
        module = RANDOMNESS["module_with_own_generators"]("_evolved_order", 0)  # As when it was scored.
        exec(compile(Path(program).read_bytes(), program, "exec"), vars(module))
        self.find_edge_path = module.find_edge_path

    def __call__(self, inputs: Any, output: Any, size_dict: Any, memory_limit: Any = None) -> list[tuple[int, ...]]:
        """Pairs of positions in the shrinking list of tensors. There is no memory limit."""
        rank = {label: n for n, label in enumerate(size_dict)}

        def ordered(labels: Any) -> tuple[Any, ...]:
            return tuple(sorted(labels, key=rank.__getitem__) if isinstance(labels, set | frozenset) else labels)

        network = NETWORKS["Network"]("", list(map(ordered, inputs)), ordered(output), dict(size_dict))
        contraction = NETWORKS["Contraction"](network)
        contraction.follow(self.find_edge_path(list(network.inputs), network.output, dict(size_dict)))
        path, tensors = list[tuple[int, ...]](), list(range(len(inputs)))
        for kept, gone in contraction.merges:
            path.append(tuple(sorted([tensors.index(kept), tensors.index(gone)])))
            del tensors[path[-1][1]], tensors[path[-1][0]]
            tensors.append(kept)
        return path or [(0,)]
