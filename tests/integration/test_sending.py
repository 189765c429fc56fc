"""A request is sent without waiting for the replies to earlier ones."""

import random

import pytest
from harness import pool, storage, wait_until_steady


@pytest.mark.parametrize("family", ["unix", "ipv4"])
def test_an_idle_server_takes_large_values_of_any_size(rig, family):
    """For some of these sizes, the socket takes all but the last few kilobytes at first."""
    server = rig.memcached(rig.address(family))
    client = rig.proxy(pools={"main": pool([server], timeout="10s")}).connect()
    sizes = random.Random(1)
    for _ in range(200):
        client.set(b"small", b"x")
        client.set(b"large", b"x" * sizes.randrange(100_000, 1_000_000))


def test_a_request_does_not_wait_for_the_reply_of_a_server_that_has_slowed_down(rig):
    server = rig.scripted()
    proxy = rig.proxy(pools={"main": pool([server], timeout="60s")})
    first, second = proxy.connect(), proxy.connect()
    for is_slow in [False] * 10 + [True] * 2:
        first.send(storage(b"a", b"x"))
        request = server.next_request()
        if is_slow:
            wait_until_steady(server.is_idle, "the server")
        request.answer(b"STORED\r\n")
        assert first.reply() == b"STORED\r\n"

    first.send(storage(b"a", b"x"))
    unanswered = server.next_request()
    second.send(storage(b"b", b"x"))
    assert server.next_request().line == b"set b 0 0 1\r\n"
    unanswered.answer(b"STORED\r\n" * 2)
    assert (first.reply(), second.reply()) == (b"STORED\r\n", b"STORED\r\n")
