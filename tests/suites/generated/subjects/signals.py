"""Which signals are blocked in the program's code that the driver calls on its own threads."""

from __future__ import annotations

import signal
import threading
from ctypes import c_int, c_size_t
from functools import partial

from driver import GATE_SECONDS, Driver
from program import Scripts
from values import NULL, HostNode, out


def masks(at_creation: set[int], at_first_call: set[int], cu: Driver) -> None:
    """The two masks tell whether a thread has its own, or that of the thread that started it."""
    signal.pthread_sigmask(signal.SIG_SETMASK, at_creation)
    cu.context()
    signal.pthread_sigmask(signal.SIG_SETMASK, at_first_call)
    called = threading.Semaphore(0)

    def note(what: str, *_: object) -> None:
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        cu.note(f"blocked in {what}", sorted(map(int, blocked)))
        called.release()

    def wait() -> None:
        cu.setup.cuCtxSynchronize()
        assert called.acquire(timeout=GATE_SECONDS)

    cu.setup.cuLaunchHostFunc(NULL, host := cu.callback(partial(note, "a host function")), 0)
    wait()
    cu.setup.cuStreamAddCallback(
        NULL, cu.callback(partial(note, "a callback"), c_size_t, c_int), 0, 0
    )
    wait()
    graph = cu.setup.cuGraphCreate(out, 0)
    cu.setup.cuGraphAddHostNode(out, graph, None, 0, HostNode(fn=host))
    cu.setup.cuGraphLaunch(cu.setup.cuGraphInstantiateWithFlags(out, graph, 0), NULL)
    wait()
    destructor = cu.callback(partial(note, "a destructor"))
    cu.setup.cuUserObjectRelease(cu.setup.cuUserObjectCreate(out, None, destructor, 1, 1), 1)
    wait()


MIX = Scripts([partial(masks, set(), set()), partial(masks, {signal.SIGUSR1}, {signal.SIGUSR2})])
