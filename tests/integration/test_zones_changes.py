"""A change to a zone's servers meets a write, a restart of a server, or a restart of the proxy."""

import pytest
from harness import in_background, pool, storage, wait_until, wait_until_steady
from harness.resize import lifetime, numbered
from harness.zones import places, problems, settle, start, zoned

pytestmark = pytest.mark.needs("delete_by_cas", "dump")

ITEMS = numbered(300)
KEYS = list(ITEMS)


def marks(server):
    return [key for key in server.keys(own=True) if b"filled:" in key]


def assert_first_zone_has_every_key(proxy, other):
    settle(proxy)
    assert problems(proxy) == ""
    other.kill()
    assert proxy.fetch(KEYS) == ITEMS


@pytest.mark.parametrize("is_zoned, verb", [(True, "set"), (False, "incr")])
def test_a_write_in_flight_reaches_a_server_whose_zone_is_merged_away(rig, is_zoned, verb):
    a, b = rig.relay(rig.memcached()), rig.memcached()
    on_b = rig.proxy(pools={"main": pool([a, b])}).keys_on(b, 40)
    proxy = start(rig, {"a": [a], "b": [b]}, zone="a")
    key = next(key for key, order in places(proxy, on_b).items() if next(iter(order)) == "a")
    client = proxy.connect()
    client.set(key, b"1")
    request = storage(key, b"2") if verb == "set" else b"incr %s 1\r\n" % key
    a.stop_at(b"ms " + key if verb == "set" else b"incr " + key, lambda: client.send(request))

    merged = zoned({"a": [a, b]}) if is_zoned else pool([a, b])
    reloading = in_background(lambda: proxy.reload(pools={"main": merged}))
    wait_until_steady(lambda: len(proxy.log()), "the reload to get as far as it can")
    a.release()

    assert client.reply() in (b"STORED\r\n", b"2\r\n")
    reloading.result()
    assert client.get(key) == b"2"


def test_a_server_that_restarts_before_it_has_handed_over_leaves_no_hole(rig):
    a, b = rig.servers(2), rig.memcached()
    proxy = start(rig, {"a": a, "b": [b]}, zone="a")
    proxy.store(ITEMS)
    heavier = {"a": [a[0], {"address": a[1].address, "weight": 4}], "b": [b]}
    proxy.reload(pools={"main": zoned(heavier, sweep_after="5m")})

    a[0].restart()
    proxy.wait_for_log("refilled")
    proxy.reload(pools={"main": zoned(heavier, sweep_after="0s")})

    assert_first_zone_has_every_key(proxy, b)


def test_a_proxy_that_starts_with_a_smaller_zone_refills_it(rig):
    a, b = rig.servers(2), rig.memcached()
    proxy = start(rig, {"a": a, "b": [b]}, zone="a")
    proxy.store(ITEMS)
    proxy.stop()
    a[1].kill()

    assert_first_zone_has_every_key(start(rig, {"a": a[:1], "b": [b]}, zone="a"), b)


def test_a_proxy_that_starts_after_a_finished_resize_refills_nothing(rig):
    a, b = rig.servers(2), rig.memcached()
    proxy = start(rig, {"a": a, "b": [b]}, zone="a")
    before = a[0].fetch(marks(a[0]))
    proxy.reload(pools={"main": zoned({"a": a[:1], "b": [b]}, sweep_after="0s")})
    settle(proxy)
    wait_until(lambda: a[0].fetch(marks(a[0])) != before, "the mark to have the new placement")
    proxy.stop()

    proxy = start(rig, {"a": a[:1], "b": [b]}, zone="a")

    assert not [line for line in proxy.log() if "refill" in line]


def test_a_removed_zone_is_not_complete_when_a_later_start_has_it(rig):
    zones = {"a": rig.servers(1), "b": rig.servers(1)}
    proxy = start(rig, zones, zone="b")
    proxy.store(dict.fromkeys(KEYS, b"old"))
    proxy.reload(pools={"main": pool(zones["a"])})
    proxy.store(ITEMS)
    proxy.stop()

    assert start(rig, zones, zone="b").fetch(KEYS) == ITEMS


def test_a_zone_that_is_removed_in_its_own_handover_is_not_waited_for(rig):
    a, b = rig.servers(2), rig.memcached()
    proxy = start(rig, {"a": a, "b": [b]})
    proxy.store(ITEMS)
    proxy.reload(pools={"main": zoned({"a": a[:1], "b": [b]})})

    assert "are lost" not in proxy.reload(pools={"main": zoned({"b": [b]})})

    for server in a:
        server.kill()
    settle(proxy)
    assert proxy.fetch(KEYS) == ITEMS


def test_removing_the_only_whole_zone_draws_a_warning(rig):
    a, b = rig.servers(2)
    proxy = start(rig, {"a": [a], "b": [b]}, limits={"sweep_rate": 1})
    proxy.store(ITEMS)
    b.restart()
    proxy.wait_for_log("refilling")
    logged = proxy.reload(pools={"main": zoned({"b": [b]})})
    assert f"keys that only server {a.address} has are lost" in logged


def test_a_refill_by_another_proxy_does_not_undo_a_delayed_flush(rig):
    a, b = rig.servers(2)
    first = start(rig, {"a": [a], "b": [b]})
    first.store(ITEMS)
    before = b.fetch(marks(b))
    assert first.exchange(b"flush_all 500\r\n") == b"OK\r\n"
    wait_until(lambda: b.fetch(marks(b)) != before, "the mark to tell of the flush")
    first.stop()
    a.restart()

    start(rig, {"a": [a], "b": [b]})

    assert all(0 < lifetime(a, key) <= 500 for key in KEYS[:20])


def test_a_refill_removes_an_old_copy_of_an_item_that_it_cannot_copy(rig):
    a, b = rig.servers(2)
    proxy = start(rig, {"a": [a], "b": [b]}, zone="a")
    proxy.store({b"k": b"old"})
    proxy.stop()
    # Another proxy wrote the key and won its token while `a` was away, until its mark ended.
    b.exchange(b"ms k 3 T100\r\nnew\r\nmg k R200\r\n")
    a.exchange(b"delete %s\r\n" % marks(a)[0])

    assert start(rig, {"a": [a], "b": [b]}, zone="a").fetch([b"k"]) == {b"k": b"new"}


def test_a_server_with_old_items_that_it_cannot_list_is_not_read_until_it_restarts(rig):
    a, b = rig.memcached(options=["-X"]), rig.memcached()
    proxy = start(rig, {"a": [a], "b": [b]}, zone="a")
    proxy.store(ITEMS)
    proxy.stop()
    a.exchange(b"flush_all\r\n")
    a.store({b"deleted": b"old"})

    proxy = start(rig, {"a": [a], "b": [b]}, zone="a", waits=False)

    wait_until(lambda: "cannot list them; restart it" in problems(proxy), "the advice")
    assert proxy.fetch([b"deleted"]) == {}
    a.restart()
    assert_first_zone_has_every_key(proxy, b)
