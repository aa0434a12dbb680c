"""Framed messages between processes, and the plain data that may leave the sandbox."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import Any

import msgpack

# The hash seed is fixed so that a program's score depends on its source alone.
PLAIN_ENVIRONMENT = {"PYTHONHASHSEED": "0"} | dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)
_ARRAY, _BIG_INT = 1, 2


class TooLarge(ValueError):
    pass


class Channel:
    """One end of a socket pair. A peer that has gone raises EOFError; a missed deadline, TimeoutError."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end

    def send(self, message: bytes, deadline: float | None = None) -> None:
        self._wait_until(deadline)
        try:
            self.socket.sendall(len(message).to_bytes(8) + message)
        except ConnectionError:
            raise EOFError from None

    def receive(self, deadline: float | None = None, limit: int = sys.maxsize) -> bytes:
        size = int.from_bytes(self._read(8, deadline))
        if size > limit:
            raise TooLarge
        return self._read(size, deadline)

    def _read(self, size: int, deadline: float | None) -> bytes:
        chunks = []
        while size:
            self._wait_until(deadline)
            try:
                chunks.append(self.socket.recv(min(size, 1 << 18)))
            except ConnectionError:
                raise EOFError from None
            if not chunks[-1]:
                raise EOFError
            size -= len(chunks[-1])
        return b"".join(chunks)

    def _wait_until(self, deadline: float | None) -> None:
        if deadline is not None:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            self.socket.settimeout(left)


def spawn(module: str, environment: Mapping[str, str]) -> tuple[subprocess.Popen[bytes], Channel]:
    """Start `module` with a channel as its standard input.

    It gets a session of its own: Ctrl-C reaches only the trainer, and the rest end as their channels close.
    """
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", "-u", "-m", module]
        process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=2, env=environment, start_new_session=True)
    return process, Channel(ours)


def channel_to_parent() -> Channel:
    """The other end of `spawn`. Standard input is left empty, so that no stray read can reach the channel."""
    end = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as empty:
        os.dup2(empty.fileno(), 0)
    return Channel(end)


def pack(value: Any, limit: int) -> bytes:
    """Encode plain data. Tuples, sets and ranges become lists, and numpy scalars become Python's."""
    import numpy as np

    def simplify(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic) and item.nbytes > limit:
            raise TooLarge
        if isinstance(item, np.ndarray) and item.ndim and _numeric(item.dtype):
            return msgpack.ExtType(_ARRAY, msgpack.packb([item.dtype.str, item.shape, np.asarray(item).tobytes()]))
        if isinstance(item, np.ndarray | np.generic) and (_numeric(item.dtype) or item.dtype.kind in "OU"):
            return item.tolist()
        if isinstance(item, int):
            return msgpack.ExtType(_BIG_INT, item.to_bytes(item.bit_length() // 8 + 1, signed=True))
        if isinstance(item, set | frozenset | range):
            if len(item) > limit:
                raise TooLarge
            return list(item)
        raise TypeError(f"it holds a {getattr(item, 'dtype', type(item).__name__)}")

    packed: bytes = msgpack.packb(value, default=simplify)
    if len(packed) > limit:
        raise TooLarge
    return packed


def unpack(message: bytes) -> Any:
    """Decode what a candidate sent. Nothing in it can run code."""
    import numpy as np

    def restore(kind: int, data: bytes) -> Any:
        if kind == _BIG_INT:
            return int.from_bytes(data, signed=True)
        dtype, shape, content = msgpack.unpackb(data)
        if not _numeric(np.dtype(dtype)):
            raise ValueError(f"an array of {dtype}")
        return np.frombuffer(content, dtype).reshape(shape).copy()

    def table(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
        return {_hashable(key): value for key, value in pairs}

    return msgpack.unpackb(message, ext_hook=restore, object_pairs_hook=table, strict_map_key=False)


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def _numeric(dtype: Any) -> bool:
    return bool(dtype.kind in "biuf" and dtype.itemsize <= 8)
