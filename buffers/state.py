"""Saves and restores the state of a plug-in, so that a continued run goes on exactly as it would have."""

import pickle
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import msgspec


def dump(plugin: Any, leave_out: Collection[str] = ()) -> Any:
    """The state, ready to be written as JSON.

    A msgspec Struct is its own state. Any other object's attributes are pickled one by one. Those that cannot be, such
    as connections and locks, are left out, and its constructor makes them again.
    """
    if isinstance(plugin, msgspec.Struct):
        return plugin
    state, pickled = plugin.__getstate__() or {}, {}
    attributes = (state[0] or {}) | state[1] if isinstance(state, tuple) else state  # A class with slots gives two.
    for name in attributes.keys() - leave_out:
        with suppress(pickle.PicklingError, TypeError, AttributeError):
            pickled[name] = pickle.dumps(attributes[name])
    return pickled


def restore[T](plugin: T, stored: msgspec.Raw) -> T:
    """A plug-in that has just been built, with the state that `dump` gave."""
    if isinstance(plugin, msgspec.Struct):
        return msgspec.json.decode(stored, type=type(plugin))
    for name, pickled in msgspec.json.decode(stored, type=dict[str, bytes]).items():
        object.__setattr__(plugin, name, pickle.loads(pickled))
    return plugin
