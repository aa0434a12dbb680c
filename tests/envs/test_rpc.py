"""Calling another process: results, streams, errors, a peer that goes, and who may connect."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import AuthenticationError

import pytest

from upslope.envs import rpc
from upslope.envs.errors import MachineError, UserError
from upslope.envs.loading import load_task
from upslope.envs.sandbox.channel import Channel
from upslope.envs.verify.pool import VerifierPool


class Calculator:
    def __init__(self):
        self.go_on = threading.Event()

    def add(self, a, b):
        return a + b

    def fail(self, error):
        raise error

    def count(self, n, error=None):
        yield from range(n)
        if error:
            raise error

    def pause(self):
        yield "before"
        assert self.go_on.wait(10)
        yield "after"


def served(handler):
    ours, theirs = map(Channel, socket.socketpair())
    server = threading.Thread(target=rpc.serve, args=(theirs, handler), daemon=True)
    server.start()
    return rpc.Remote(ours), server, theirs


def test_calls_give_results_and_errors_until_the_caller_closes():
    remote, server, _ = served(Calculator())
    assert remote.call("add", 1, 2) == 3
    for kind in (UserError, MachineError):
        with pytest.raises(kind, match="why"):
            remote.call("fail", kind("why"))
    remote.send("add", b"x" * 3_000_000, b"y")
    assert len(remote.receive()) == 3_000_001
    remote.close()
    server.join(10)
    assert not server.is_alive()


def test_a_stream_yields_items_as_they_come_and_may_fail_or_be_left():
    remote, _, _ = served(calculator := Calculator())
    items = remote.stream("pause")
    assert next(items) == "before"
    calculator.go_on.set()
    assert list(items) == ["after"]
    assert list(remote.stream("count", 0)) == []
    with pytest.raises(MachineError, match="late"):
        list(remote.stream("count", 2, MachineError("late")))
    assert next(remote.stream("count", 5, MachineError("never read"))) == 0
    assert remote.call("add", 1, 2) == 3


def test_a_peer_that_has_gone_raises_eof():
    remote, _, theirs = served(Calculator())
    theirs.shut_down()
    with pytest.raises(EOFError):
        remote.call("add", 1, 2)


def test_only_a_peer_with_the_key_gets_a_channel():
    with ThreadPoolExecutor() as threads, rpc.listen("127.0.0.1") as listener:
        serving = threads.submit(lambda: rpc.serve(listener.accept(), Calculator()))
        with pytest.raises(AuthenticationError):
            rpc.connect(listener.address._replace(key=b"wrong"))
        remote = rpc.Remote(rpc.connect(listener.address))
        assert remote.call("add", 1, 2) == 3
        remote.close()
        serving.result(10)
    with pytest.raises(EOFError):
        rpc.connect(listener.address)


def test_a_pool_scores_through_the_pool_of_another_process():
    task = load_task("circle-packing")
    with VerifierPool(task, workers=1) as pool, VerifierPool(task, workers=1) as other:
        remote, _, theirs = served(other)
        pool.enlist([remote], instead=True)
        assert pool.score(task.seed).score == pytest.approx(task.spec.known.seed, rel=1e-5)
        assert not pool.workers[0].running
        theirs.shut_down()
        with pytest.raises(MachineError, match="has ended"):
            pool.score(task.seed)
