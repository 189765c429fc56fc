"""A failed allocation closes a client that chose its size. Any other ends the process."""

import contextlib
import resource

import psutil
import pytest

from harness import SANITIZER, storage

pytestmark = pytest.mark.skipif(SANITIZER is not None, reason="a sanitizer has its own allocator")

MB = 1 << 20


def start_with_room(rig, room):
    """A proxy whose address space can grow by `room` bytes, and a client that it has served."""
    proxy, _ = rig.cluster(1, limits={"value": "64MB"})
    client = proxy.connect()
    client.set(b"k", b"v")
    limit = psutil.Process(proxy.process.pid).memory_info().vms + room
    resource.prlimit(proxy.process.pid, resource.RLIMIT_AS, (limit, limit))
    return proxy, client


def test_a_value_with_no_memory_closes_only_its_client(rig):
    proxy, bystander = start_with_room(rig, 16 * MB)

    greedy = proxy.connect()
    with contextlib.suppress(ConnectionError):
        greedy.send(storage(b"large", bytes(32 * MB)))
        assert greedy.rest() == b""

    assert bystander.get(b"k") == b"v"
    assert proxy.connect().get(b"k") == b"v"


def test_a_small_allocation_that_fails_exits_with_a_message(rig):
    proxy, _ = start_with_room(rig, 0)

    # The proxy keeps each unfinished request in a small buffer of its own.
    with contextlib.suppress(ConnectionError):
        for _ in range(800):
            proxy.connect().send(b"set k 0 0 20000\r\n" + bytes(15000))

    assert proxy.wait() == 1
    assert proxy.log()[-1].endswith("error out of memory")
