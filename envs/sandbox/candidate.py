"""The code in the candidate's own process. It loads the program, and then answers the verifier's calls.

The program can tamper with all of this, so the other side trusts nothing that it sends.
"""

import functools
import linecache
import mmap
import os
import pickle
import socket
import sys
import traceback
from types import CodeType, ModuleType
from typing import Any

from upslope.envs.outcome import Status
from upslope.envs.sandbox import randomness
from upslope.envs.sandbox.channel import Channel, TooLarge
from upslope.envs.sandbox.plain import pack

FILE_NAME = "program.py"
# We release this when the program fails, because reporting that memory has run out takes some memory.
RESERVE = mmap.mmap(-1, 16 << 20, mmap.MAP_PRIVATE)


def deny_imports(packages: list[str]) -> None:
    class Refusal:
        @staticmethod
        def find_spec(name: str, *_: Any) -> None:
            if name.partition(".")[0] in packages:
                raise ImportError(f"This task does not allow {name}.")

    if packages:
        sys.meta_path.insert(0, Refusal)
        for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
            del sys.modules[name]


def warm_up() -> None:
    """Run, in the forkserver, the code that every candidate runs.

    Python sets much up on first use. Doing that before forking saves each candidate the page faults.
    """
    for _ in range(10):
        request = ("load", "program", "import numpy as np\ndef f(n): return np.array([[1.0, n]]) * np.ones(2)", None)
        _encode(_perform(*pickle.loads(pickle.dumps(request))), 1 << 20)
        _encode(_perform("call", "program", "f", (1,), {}), 1 << 20)


def serve(channel: Channel, limit: int) -> None:
    """Answer requests until the channel closes. `limit` is the size of the largest reply, in bytes."""
    pid = os.getpid()
    channel.send(b"confined")
    while True:
        request = pickle.loads(channel.receive())  # Pickles only ever come in, from the trusted verifier.
        try:
            answer = socket.recv_fds(channel.socket, 1, 8)[1] if request == ("files",) else _perform(*request)
            reply = _encode(answer, limit)
        except BaseException as error:
            RESERVE.close()
            status = Status.MEMORY if isinstance(error, MemoryError) else Status.ERROR
            reply = pack([status, _describe(error)], limit)
        if os.getpid() != pid:  # The program forked and its child returned here too. Only the parent answers.
            return
        channel.send(reply)


def _perform(action: str, module: str, *details: Any) -> Any:
    """Carry out `call`, `get` or `load`. The answer to `load` says which of the module's names are callable."""
    if action == "call":
        name, args, kwargs = details
        return getattr(sys.modules[module], name)(*args, **kwargs)
    if action == "get":
        return getattr(sys.modules[module], *details)
    source, seed = details
    if seed is not None:
        randomness.seed_globally(seed)
    linecache.cache[f"{module}.py"] = (len(source), None, source.splitlines(keepends=True), f"{module}.py")
    loaded = _instance(module, compile(source, f"{module}.py", "exec", dont_inherit=True))
    return {name: callable(value) for name, value in vars(loaded).items()}


def _instance(name: str, code: CodeType, seed: int | None = None) -> ModuleType:
    """Run a module's code. A task's driver can call the module's `__again__()` for a new copy with fresh state."""
    module = sys.modules[name] = ModuleType(name) if seed is None else randomness.module_with_own_generators(name, seed)
    vars(module)["__again__"] = functools.partial(_instance, name, code)
    exec(code, vars(module))
    return module


def _encode(answer: Any, limit: int) -> bytes:
    try:
        return pack([Status.OK, answer], limit)
    except TooLarge:
        return pack([Status.INVALID, f"The answer is larger than {limit >> 20} MB."], limit)
    except (TypeError, ValueError) as error:
        plain = "numbers, strings, lists, dicts and real arrays"
        return pack([Status.INVALID, f"The answer is not plain data ({plain}): {error}."], limit)


def _describe(error: BaseException) -> str:
    """A traceback of only the program's own lines. Other frames would put this machine's paths into prompts."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == FILE_NAME]
    cause = "".join(traceback.format_exception_only(error))[:1000]
    return ("".join(traceback.format_list(frames[-3:]))[-1000:] + cause).rstrip().encode(errors="replace").decode()
