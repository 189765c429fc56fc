"""A key that is being handed over behaves as one item, whichever worker or proxy gets a request."""

import pytest
from harness import PATIENCE, hit, in_background, pool, storage, wait_until_steady
from harness.resize import ROLLING_OUT, lifetime, resize, start

STORED = b"STORED\r\n"
NOT_STORED = b"NOT_STORED\r\n"


def identified(proxy, *relays):
    for relay in relays:
        relay.wait_until_identified(proxy)
    return proxy


def overlap(relay, client, request):
    """The reply to a request that runs as far as it can before `relay` is released."""
    reply = in_background(client.ask, request)
    wait_until_steady(reply.done, "the request")
    relay.release()
    return reply.result(PATIENCE)


def in_pause(rig, old, new, **config):
    """A start with `previous` has no rollout of its own, but has all of the pause after one."""
    previous = {"servers": [old.address], "until": "2099-01-01T00:00:00Z"}
    main = pool([new], previous=previous, **ROLLING_OUT)
    return identified(rig.proxy(pools={"main": main}, **config), old, new)


@pytest.mark.needs("delete_by_cas")
def test_a_slow_mover_does_not_bring_back_a_key_that_another_proxy_has_deleted(rig):
    old, new = (rig.relay(server) for server in rig.servers(2))
    old.server.store({b"k": b"5"})
    slow, quick = (in_pause(rig, old, new).connect() for _ in range(2))
    new.stop_at(b"ms k ", lambda: slow.send(b"incr k 0\r\n"))

    deleted = in_background(quick.ask, b"delete k\r\n")
    wait_until_steady(deleted.done, "the delete")
    assert not deleted.done(), "the slow mover's copy would arrive after it"
    new.release()

    assert deleted.result(PATIENCE) == b"DELETED\r\n"
    slow.reply()
    assert quick.get(b"k") is None


@pytest.mark.threaded
@pytest.mark.needs("delete_by_cas")
def test_a_move_does_not_undo_a_touch(rig):
    old, new = (rig.relay(server) for server in rig.servers(2))
    old.server.exchange(b"set k 0 100 1\r\nA\r\n")
    proxy = in_pause(rig, old, new, threads=2)
    contender, holder = proxy.connect(), proxy.connect()
    new.stop_at(b"ms k ", lambda: contender.send(storage(b"k", b"B", b"add")))

    assert overlap(new, holder, b"touch k 1000\r\n") == b"TOUCHED\r\n"

    assert contender.reply() == NOT_STORED
    assert lifetime(new.server, b"k") > 900


@pytest.mark.threaded
@pytest.mark.parametrize(
    ("ask", "reply"),
    [(b"get k\r\n", hit(b"k", b"A") + b"END\r\n"), (storage(b"k", b"B", b"add"), NOT_STORED)],
    ids=["get", "add"],
)
def test_a_set_of_a_key_that_cannot_be_copied_leaves_no_moment_without_it(rig, ask, reply):
    source = rig.memcached()
    old, new = rig.relay(rig.dialect("1.5.22", source)), rig.relay(rig.memcached())
    proxy = identified(start(rig, [old], threads=2), old)
    source.store({b"k": b"A"})
    resize(proxy, [new])
    identified(proxy, new)
    holder, other = proxy.connect(), proxy.connect()
    new.stop_at(b"set k ", lambda: holder.send(storage(b"k", b"A")))

    assert overlap(new, other, ask) == reply

    assert holder.reply() == STORED
    assert source.fetch([b"k"]) == {}


def test_an_add_does_not_overwrite_a_key_that_stays_on_a_server_without_cas(rig):
    source = rig.memcached(options=["-C"])
    dialect = rig.dialect("1.5.22", source)
    old = rig.relay(dialect)
    proxy = identified(start(rig, [old]), old)
    source.store({b"k": b"A"})
    resize(proxy, [rig.memcached()])

    assert proxy.exchange(storage(b"k", b"B", b"add")) == NOT_STORED
    assert proxy.fetch([b"k"]) == {b"k": b"A"}
    assert b"cas" not in dialect.verbs(), "a real 1.5.22 without CAS would store it"


# One client's pipeline, while the key is used where it is


def rolling_out(rig, old):
    proxy = identified(start(rig, [old]), old)
    new = rig.relay(rig.memcached())
    resize(proxy, [new], **ROLLING_OUT)
    return identified(proxy, new).connect()


def test_an_append_that_is_too_large_does_not_run_after_the_next_set(rig):
    client = rolling_out(rig, rig.relay(rig.memcached()))
    client.set(b"k", b"x" * 1_048_000)

    client.send(storage(b"k", b"a" * 900, b"append") + storage(b"k", b"B"))

    assert [client.reply(), client.reply()] == [NOT_STORED, STORED]
    assert client.get(b"k") == b"B"


def test_a_set_does_not_run_after_a_later_one_that_was_refused(rig):
    client = rolling_out(rig, rig.relay(rig.memcached()))

    client.send(b"delete k\r\n" + storage(b"k", b"A") + storage(b"k", b"x" * 1_048_570))

    assert [client.reply() for _ in range(3)][2].startswith(b"SERVER_ERROR")
    assert client.get(b"k") is None


@pytest.mark.parametrize(
    ("second", "part", "endings"),
    [
        (storage(b"k", b"BB"), b"replace k 0 0 2", [b"BB", None]),
        (b"delete k\r\n", b"delete k", [None]),
        (b"get k\r\n", b"get k\r\n", [b"A", b"other"]),
    ],
    ids=["set", "delete", "get"],
)
def test_a_key_that_is_created_between_two_requests_does_not_reorder_them(
    rig, second, part, endings
):
    server = rig.memcached()
    old = rig.relay(server)
    client = rolling_out(rig, old)
    old.insert_before(part, b"set k 0 0 5 noreply\r\nother\r\n")

    client.send(storage(b"k", b"A") + second)

    _, reply = client.reply(), client.reply()
    value = client.get(b"k")
    assert value in endings
    assert not reply.startswith(b"VALUE") or reply == hit(b"k", value) + b"END\r\n"


@pytest.mark.needs("delete_by_cas")
def test_a_key_that_a_touch_has_moved_to_a_stand_in_does_not_come_back(rig):
    old, stand_in = rig.servers(2)
    owner = rig.relay(rig.memcached())
    previous = {"servers": [old.address], "until": "2099-01-01T00:00:00Z"}
    main = pool([owner, stand_in], previous=previous, **ROLLING_OUT)
    proxy = identified(rig.proxy(pools={"main": main}), owner)
    [key] = proxy.keys_on(owner)
    old.store({key: b"old"})

    def switch(action, news):
        since = len(proxy.log())
        action()
        proxy.wait_for_log(news, since)
        proxy.reload()

    switch(owner.refuse, "is out")
    assert proxy.exchange(b"touch %s 900\r\n" % key) == b"TOUCHED\r\n"
    assert stand_in.fetch([key]) == {key: b"old"}
    switch(owner.listen, "is back")
    proxy.store({key: b"new"})
    switch(owner.refuse, "is out")
    assert proxy.fetch([key]) == {}
