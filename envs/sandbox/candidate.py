"""The candidate's own process: load the program, then answer the verifier's calls.

The program can tamper with all of this, so the other side trusts nothing that it sends.
"""

import linecache
import os
import pickle
import random
import sys
import traceback
from types import ModuleType
from typing import Any

import numpy as np

from upslope.envs.outcome import Status
from upslope.envs.sandbox.channel import Channel, TooLarge, pack
from upslope.envs.sandbox.protocol import RANDOM_SEED

FILE_NAME = "program.py"


def seed_randomness() -> None:
    """Seed the global generators, and those that would otherwise draw their seed from the system."""
    random.seed(RANDOM_SEED)
    np.random.seed(RANDOM_SEED)
    entropy, seed = random.Random(RANDOM_SEED).getrandbits, random.Random.seed
    np.random.bit_generator.randbits = entropy  # type: ignore[attr-defined]
    random.Random.seed = lambda self, a=None, version=2: seed(self, entropy(64) if a is None else a, version)  # type: ignore[method-assign]


def serve(channel: Channel, limit: int) -> None:
    pid = os.getpid()
    module = sys.modules["program"] = ModuleType("program")
    channel.send(b"confined")
    while True:
        request = pickle.loads(channel.receive())  # Inward only: the verifier is trusted.
        try:
            reply = _encode(_perform(module, *request), limit)
        except BaseException as error:
            status = Status.MEMORY if isinstance(error, MemoryError) else Status.ERROR
            reply = pack([status, _describe(error)], limit)
        if os.getpid() != pid:  # The program forked, and both halves returned.
            return
        channel.send(reply)


def _perform(module: ModuleType, action: str, *details: Any) -> Any:
    if action == "load":
        (source,) = details
        linecache.cache[FILE_NAME] = (len(source), None, source.splitlines(keepends=True), FILE_NAME)
        exec(compile(source, FILE_NAME, "exec", dont_inherit=True), vars(module))
        return {name: callable(value) for name, value in vars(module).items()}
    if action == "get":
        return getattr(module, *details)
    name, args, kwargs = details
    return getattr(module, name)(*args, **kwargs)


def _encode(answer: Any, limit: int) -> bytes:
    try:
        return pack([Status.OK, answer], limit)
    except TooLarge:
        return pack([Status.INVALID, f"The answer is larger than {limit >> 20} MB."], limit)
    except (TypeError, ValueError) as error:
        plain = "numbers, strings, lists, dicts and real arrays"
        return pack([Status.INVALID, f"The answer is not plain data ({plain}): {error}."], limit)


def _describe(error: BaseException) -> str:
    """A traceback of the program's own lines: other frames would put this machine's paths into prompts."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == FILE_NAME]
    cause = "".join(traceback.format_exception_only(error))[:1000]
    return ("".join(traceback.format_list(frames[-3:]))[-1000:] + cause).rstrip().encode(errors="replace").decode()
