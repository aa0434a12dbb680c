"""Encodes the plain data that may leave the sandbox: numbers, strings, lists, dicts and real arrays.

It is msgpack, with extensions for arrays and large integers. Unlike a pickle, decoding it can never run code.
"""

from functools import partial
from typing import Any

import msgpack
import numpy as np

from upslope.envs.sandbox.channel import TooLarge

_ARRAY, _BIG_INT = 1, 2


def pack(value: Any, limit: int) -> bytes:
    """Encode plain data. Tuples, sets and ranges become lists, and numpy scalars become Python's."""
    packed: bytes = msgpack.packb(value, default=partial(_simplify, limit))
    if len(packed) > limit:
        raise TooLarge
    return packed


def unpack(message: bytes) -> Any:
    """Decode what a candidate sent, which may be anything."""
    return msgpack.unpackb(message, ext_hook=_restore, object_pairs_hook=_dict, strict_map_key=False)


def _simplify(limit: int, item: Any) -> Any:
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


def _restore(kind: int, data: bytes) -> Any:
    if kind == _BIG_INT:
        return int.from_bytes(data, signed=True)
    dtype, shape, content = msgpack.unpackb(data)
    if not _numeric(np.dtype(dtype)):
        raise ValueError(f"an array of {dtype}")
    return np.frombuffer(content, dtype).reshape(shape).copy()


def _dict(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    return {_hashable(key): value for key, value in pairs}


def _hashable(key: Any) -> Any:
    """A key that was a tuple arrives as a list."""
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def _numeric(dtype: Any) -> bool:
    return bool(dtype.kind in "biuf" and dtype.itemsize <= 8)
