"""Calls the methods of an object in another process, on this machine or another.

    serve(channel, Calculator())          # in one process
    Remote(channel).call("add", 1, 2)     # in the other

Requests and replies are pickles, and reading a pickle can run any code, so both ends must be our own processes. A
candidate program is never served this way: `sandbox/program.py` uses the same `Channel`, but accepts only plain data.
"""

import os
import pickle
import secrets
import socket
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from multiprocessing import AuthenticationError, connection
from typing import Any, NamedTuple

from upslope.envs.errors import MachineError, UserError
from upslope.envs.sandbox.channel import Channel


class _Reply(Enum):
    """A request is answered by any number of items, and then by one result or one error."""

    ITEM = auto()
    RESULT = auto()
    ERROR = auto()


class Remote:
    """The calling end of a channel. Only one thread may use it at a time.

    A `UserError` or `MachineError` of the remote method is raised here. A peer that has gone raises `EOFError`.
    """

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._streaming = False

    def call(self, method: str, *args: Any) -> Any:
        """Call a method and wait for its result."""
        self.send(method, *args)
        return self.receive()

    def send(self, method: str, *args: Any) -> None:
        """Start a call. Collect its result with `receive`, even if it is None, before making the next call."""
        with suppress(UserError, MachineError):
            while self._streaming:  # The caller left a stream early, and the rest of it is still to arrive.
                self._next_reply()
        self.channel.send(pickle.dumps((method, args)))

    def receive(self) -> Any:
        """Wait for the result of the call that `send` started."""
        kind, value = self._next_reply()
        if kind is _Reply.ITEM:
            raise TypeError("The remote method is a generator, so it must be called with `stream`.")
        return value

    def stream(self, method: str, *args: Any) -> Iterator[Any]:
        """Start a method that is a generator at once, and return an iterator over its items as they arrive."""
        self.send(method, *args)
        self._streaming = True
        return self._items()

    def close(self) -> None:
        """Close the channel, which ends the peer's `serve`."""
        self.channel.close()

    def _items(self) -> Iterator[Any]:
        while True:
            kind, value = self._next_reply()
            if kind is not _Reply.ITEM:
                return
            yield value

    def _next_reply(self) -> tuple[_Reply, Any]:
        kind, value = pickle.loads(self.channel.receive())
        self._streaming = kind is _Reply.ITEM
        if kind is _Reply.ERROR:
            raise value
        return kind, value


def serve(channel: Channel, handler: object) -> None:
    """Answer a `Remote`'s calls with the methods of `handler`, until the peer closes the channel.

    A `UserError` or `MachineError` goes to the caller. Any other exception is a bug, and is raised here.
    """
    while True:
        try:
            method, args = pickle.loads(channel.receive())
        except EOFError:
            return
        for reply in _replies(handler, method, args):
            try:
                channel.send(pickle.dumps(reply))
            except EOFError:
                return


def _replies(handler: object, method: str, args: tuple[Any, ...]) -> Iterator[tuple[_Reply, Any]]:
    try:
        result = getattr(handler, method)(*args)
        if isinstance(result, Generator):
            for item in result:
                yield _Reply.ITEM, item
            result = None
        yield _Reply.RESULT, result
    except (UserError, MachineError) as error:
        yield _Reply.ERROR, error


class Address(NamedTuple):
    """All that `connect` needs. Whoever has the key can run code in the listening process, so keep it private."""

    host: str
    port: int
    key: bytes


class Listener:
    """Accepts TCP connections from processes that were given its `address`."""

    def __init__(self, listener: connection.Listener, key: bytes) -> None:
        self._listener = listener
        host, port = listener.address
        self.address = Address(host, int(port), key)

    def accept(self) -> Channel:
        """Wait for the next peer that knows the key. Any other connection is dropped."""
        while True:
            with suppress(AuthenticationError, EOFError, ConnectionError):
                return _as_channel(self._listener.accept())


@contextmanager
def listen(host: str) -> Iterator[Listener]:
    """Listen on a free port of `host`, with a new random key. Traffic is not encrypted."""
    key = secrets.token_bytes(32)
    with connection.Listener((host, 0), backlog=128, authkey=key) as listener:
        yield Listener(listener, key)


def connect(address: Address) -> Channel:
    """Connect to a `Listener`. If it has gone, this raises `EOFError`."""
    try:
        return _as_channel(connection.Client((address.host, address.port), authkey=address.key))
    except ConnectionError:
        raise EOFError from None


def _as_channel(authenticated: connection.Connection) -> Channel:
    """Take over the socket of a connection, once `multiprocessing` has had both ends prove that they know the key."""
    with authenticated:
        end = socket.socket(fileno=os.dup(authenticated.fileno()))
    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Small replies must not wait to fill a packet.
    return Channel(end)
