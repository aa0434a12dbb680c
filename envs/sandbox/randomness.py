"""Gives a program the same random numbers each time, in the sandbox and once it is exported.

Exports get a copy of this file, or of `seed_globally` alone. So the file imports nothing from Upslope, and that
function has its own imports.
"""

import builtins
import random
import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

NUMPY_SEEDED = ("default_rng", "SeedSequence", "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def seed_globally(seed: int) -> None:
    """Seed the global generators, and those that would otherwise draw their seed from the system."""
    import contextlib
    import random

    entropy, plain = random.Random(seed).getrandbits, random.Random.seed
    random.Random.seed = lambda self, a=None, version=2: plain(self, entropy(64) if a is None else a, version)  # type: ignore[method-assign]
    random.seed = random._inst.seed
    random.seed(seed)
    with contextlib.suppress(ImportError):
        import numpy

        numpy.random.seed(seed)
        numpy.random.bit_generator.randbits = entropy  # type: ignore[attr-defined]


def module_with_own_generators(name: str, seed: int) -> ModuleType:
    """An empty module whose imports of `random` and `numpy.random` get the numbers that `seed_globally` gives.

    Nothing global changes, so a program can be part of an application that draws random numbers of its own.
    """
    entropy = random.Random(seed).getrandbits

    @cache
    def own_random() -> ModuleType:
        class Random(random.Random):
            def seed(self, a: Any = None, version: int = 2) -> None:
                super().seed(entropy(64) if a is None else a, version)

        return _drawing_from(Random(seed), random, Random=Random)

    @cache
    def own_numpy() -> ModuleType:
        import numpy

        def seeded(make: Callable[..., Any]) -> Callable[..., Any]:
            return lambda seed=None, **more: make(entropy(128) if seed is None and not more else seed, **more)

        makers = {name: seeded(getattr(numpy.random, name)) for name in NUMPY_SEEDED}
        makers["RandomState"] = lambda seed=None: numpy.random.RandomState(
            makers["MT19937"]() if seed is None else seed
        )
        return _drawing_from(None, numpy, random=_drawing_from(numpy.random.RandomState(seed), numpy.random, **makers))

    def own_import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        found = builtins.__import__(name, globals, locals, fromlist, level)
        if found.__name__ in ("numpy", "numpy.random"):
            return own_numpy() if found.__name__ == "numpy" else own_numpy().random
        return own_random() if found is random else found

    module = sys.modules[name] = ModuleType(name)  # `dataclasses` looks for a class's module there.
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": own_import}
    return module


def _drawing_from(generator: Any, module: ModuleType, **more: Any) -> ModuleType:
    """A copy of a module, in which the generator's methods replace the functions of the same names."""
    methods = {name: getattr(generator, name) for name in dir(generator) if name[0] != "_" and name in vars(module)}
    copy = ModuleType(module.__name__)
    vars(copy).update(vars(module) | methods | more)
    return copy
