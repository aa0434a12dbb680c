"""Saves and restores the state of a plug-in, so that a continued run goes on exactly as it would have."""

import inspect
import pickle
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from upslope.envs.plugins import blamed


def snapshot(plugin: Any) -> dict[str, bytes]:
    """A plug-in's attributes, pickled one by one. Those that cannot be, such as connections and locks, are left out."""
    if isinstance(plugin, msgspec.Struct | partial) or inspect.isroutine(inspect.unwrap(plugin)):
        return {}
    state, pickled = plugin.__getstate__() or {}, {}
    attributes = (state[0] or {}) | state[1] if isinstance(state, tuple) else state  # A class with slots gives two.
    for name, value in attributes.items():
        with suppress(pickle.PicklingError, TypeError, AttributeError):
            pickled[name] = pickle.dumps(value)
    return pickled


def dump(plugin: Any, initial: Mapping[str, bytes]) -> Any:
    """The state, ready to be written as JSON. A msgspec Struct is its own state.

    Of any other object, only the attributes that differ from the snapshot `initial` are kept. Its constructor makes the
    others again, so a key that it holds never reaches the run's folder.
    """
    if isinstance(plugin, msgspec.Struct):
        return plugin
    return {name: pickled for name, pickled in snapshot(plugin).items() if pickled != initial.get(name)}


def restore[T](plugin: T, stored: msgspec.Raw) -> T:
    """A plug-in that has just been built, with the state that `dump` gave."""
    with blamed(f"The saved state of {type(plugin).__name__} does not fit its code any more"):
        if isinstance(plugin, msgspec.Struct):
            return msgspec.json.decode(stored, type=type(plugin))
        for name, pickled in msgspec.json.decode(stored, type=dict[str, bytes]).items():
            object.__setattr__(plugin, name, pickle.loads(pickled))
    return plugin
