"""Orders of events in a pool with zones that are too rare to be left to the history checker."""

import pytest
from harness import PATIENCE, in_background, pool, storage, wait_until, wait_until_steady
from harness.resize import numbered
from harness.zones import held, led_by, places, problems, settle, start, zoned

pytestmark = pytest.mark.needs("delete_by_cas", "dump")

ITEMS = numbered(100)
KEYS = list(ITEMS)
QUICK = {"sweep_rate": 100_000}
# A journal's keys are copied again so slowly that a client comes first to most of them.
SLOW = {"sweep_rate": 1}


def miss_writes(proxy, relay):
    """The server behind the relay is back, and has all of its keys in its journal."""
    proxy.store(dict.fromkeys(KEYS, b"old"))
    since = len(proxy.log())
    relay.refuse()
    proxy.wait_for_log("is out", since)
    proxy.store(ITEMS)
    relay.listen()
    proxy.wait_for_log("is back", since)
    proxy.reload()


@pytest.mark.parametrize("request_", [b"touch %s 900", b"gat 900 %s", b"add %s 0 0 1\r\nx"])
def test_a_request_that_changes_no_value_does_not_cost_a_stale_zone_its_copy(rig, request_):
    a, b = rig.relay(rig.memcached()), rig.memcached()
    proxy = start(rig, {"a": [a], "b": [b]}, limits=SLOW)
    miss_writes(proxy, a)

    proxy.exchange(b"".join(request_ % key + b"\r\n" for key in KEYS))

    proxy.reload(limits=QUICK)
    settle(proxy)
    assert a.server.fetch(KEYS) == ITEMS


@pytest.mark.parametrize(
    "request_, reply, value",
    [
        (b"incr %s 1", b"6", b"6"),
        (b"replace %s 0 0 1\r\n7", b"STORED", b"7"),
        (b"touch %s 900", b"TOUCHED", b"5"),
        (b"add %s 0 0 1\r\n7", b"NOT_STORED", b"5"),
        (b"ms %s 1 ME O1\r\n7", b"NS O1", b"5"),
    ],
)
def test_a_leader_that_evicts_a_key_just_before_a_write_gets_it_back(rig, request_, reply, value):
    a, b = rig.relay(rig.memcached()), rig.memcached()
    proxy = start(rig, {"a": [a], "b": [b]})
    key = led_by(proxy, "a")[0]
    proxy.store({key: b"5"})
    verb = request_.split()[0]

    a.insert_before(b"%s %s" % (verb.replace(b"add", b"cas"), key), b"delete %s noreply\r\n" % key)

    assert proxy.exchange(request_ % key + b"\r\n") == reply + b"\r\n"
    assert a.server.stat("delete_hits") == 1
    assert a.server.fetch([key]) == b.fetch([key]) == {key: value}


@pytest.mark.parametrize("handover", ["off", "10m"])
def test_a_miss_in_a_zone_that_awaits_a_lost_servers_keys_waits_for_a_slow_zone(rig, handover):
    (kept, lost), b = rig.servers(2), rig.relay(rig.memcached())
    proxy = start(rig, {"a": [kept, lost], "b": [b]}, zone="a", limits=SLOW)
    proxy.store(ITEMS)
    keys = [key for key, at in places(proxy, KEYS).items() if at["a"] == lost.address]
    lost.kill()
    proxy.exchange(b"get %s\r\n" % keys[0])
    proxy.wait_for_log("is out")
    proxy.reload(pools={"main": zoned({"a": [kept], "b": [b]}, handover=handover, hedge="1ms")})

    b.hold()
    reading = in_background(proxy.fetch, keys)
    wait_until(lambda: b.is_holding(b"key:"), "the read to leave its zone")
    wait_until_steady(reading.done, "the read")
    b.release()

    assert reading.result(PATIENCE) == {key: ITEMS[key] for key in keys}


def test_a_pool_that_becomes_a_zone_stays_the_leader_while_the_new_zone_is_slow(rig):
    old, new = rig.memcached(), rig.relay(rig.memcached())
    proxy = rig.proxy([old], control=rig.address("unix"))
    proxy.store(ITEMS)
    new.stall(b"owed:")

    proxy.reload(pools={"main": zoned({"a": [old], "b": [new]})})
    wait_until(lambda: any(b"filled:" in key for key in old.keys(own=True)), "the mark")
    wait_until_steady(lambda: old.stat("cmd_get") // 5, "the reads of the mark")

    assert f"{old.address} is not read" not in problems(proxy)
    new.release()


def test_a_key_that_moves_while_its_leader_gets_it_back_is_not_lost(rig):
    a, (old, new) = rig.relay(rig.memcached()), rig.servers(2)
    proxy = start(rig, {"a": [a], "b": [old]})
    key, client = led_by(proxy, "a")[0], proxy.connect()
    old.store({key: b"5"})

    a.stop_at(b"ms " + key, lambda: client.send(b"incr %s 1\r\n" % key))
    proxy.reload(pools={"main": zoned({"a": [a], "b": [new]}, sweep_after="0s")})
    a.release()

    assert client.line() == b"6\r\n"
    settle(proxy)
    assert a.server.fetch([key]) == new.fetch([key]) == {key: b"6"}


def test_a_write_that_is_under_way_when_a_route_takes_its_key_is_not_lost(rig):
    a, b = rig.memcached(), rig.relay(rig.memcached())
    pools = {"main": zoned({"a": [a], "b": [b]}), "other": pool(rig.servers(1))}
    proxy = rig.proxy(pools=pools, default_pool="main", control=rig.address("unix"))
    settle(proxy)
    key, client = led_by(proxy, "b")[0], proxy.connect()
    client.set(key, b"5")

    b.stop_at(b"incr " + key, lambda: client.send(b"incr %s 1\r\n" % key))
    reloading = in_background(lambda: proxy.reload(default_pool="other"))
    wait_until_steady(reloading.done, "the reload")
    b.release()
    reloading.result(PATIENCE)

    assert client.line() == b"6\r\n"
    assert client.ask(b"incr %s 1\r\n" % key) == b"7\r\n"


def test_a_server_that_moves_to_another_zone_hands_over_no_key_that_it_keeps(rig):
    a, b, mover = rig.servers(3)
    proxy = start(rig, {"a": [a, mover], "b": [b]}, zone="a", limits=QUICK)
    proxy.store(ITEMS)
    before = places(proxy, KEYS)
    zones = {"a": [a], "b": [b, mover]}
    proxy.reload(pools={"main": zoned(zones, sweep_after="off")})
    after = places(proxy, KEYS)
    keys = [key for key in KEYS if before[key]["a"] == after[key]["b"] == mover.address]
    proxy.wait_for_log(f"server {mover.address} has caught up")
    # It makes the proxy forget which keys it has just moved.
    proxy.reload()

    proxy.store(dict.fromkeys(keys, b"new"))
    assert proxy.fetch(keys) == dict.fromkeys(keys, b"new")

    assert a.fetch(keys) == mover.fetch(keys) == dict.fromkeys(keys, b"new")
    proxy.reload(pools={"main": zoned(zones, sweep_after="0s")})
    settle(proxy)
    for servers in zones.values():
        assert held(servers, KEYS) == ITEMS | dict.fromkeys(keys, b"new")


def test_a_pool_that_shares_a_server_with_a_zone_finds_no_second_copy_there(rig):
    first, second, shared = rig.servers(3)

    def pools(a):
        main = zoned({"a": [a], "b": [shared]}, rollout="1h", sweep_after="1h")
        return {"main": main, "other": pool([shared], rollout="1h", sweep_after="1h")}

    proxy = rig.proxy(pools=pools(first), default_pool="main", control=rig.address("unix"))
    settle(proxy)
    proxy.reload(pools=pools(second))
    # It would be purged if its first probe found an item. A reload queues behind that probe's news.
    proxy.wait_for_probes()
    proxy.reload()
    # As after an outage of the first, which is where a rollout keeps the key.
    second.store({b"key": b"old"})
    shared.store({b"key": b"old"})
    proxy.reload(default_pool="other")

    assert proxy.exchange(b"delete key\r\nget key\r\n") == b"DELETED\r\nEND\r\n"


def test_a_resize_that_leaves_the_leader_without_a_new_value_does_not_delete_it(rig):
    (kept, gone), b = rig.servers(2), rig.relay(rig.memcached())
    proxy = start(rig, {"a": [kept, gone], "b": [b]})
    at = places(proxy, KEYS)
    key = next(key for key in KEYS if next(iter(at[key].values())) == gone.address)
    client = proxy.connect()

    b.stop_at(b"ms " + key, lambda: client.send(storage(key, b"v")))
    proxy.reload(pools={"main": zoned({"a": [kept], "b": [b]}, handover="off", sweep_after="off")})
    b.release()

    assert client.line() == b"STORED\r\n"
    wait_until_steady(lambda: b.server.fetch([key]), "the check")
    assert client.get(key) == b"v"


def test_keys_routed_in_are_found_through_a_zone_that_is_being_refilled(rig):
    a, b, elsewhere = rig.servers(3)
    pools = {"main": zoned({"a": [a], "b": [b]}), "other": pool([elsewhere])}
    routes = [{"prefix": "key:", "pool": "other"}]
    config = {"pools": pools, "default_pool": "main", "control": rig.address("unix")}
    proxy = rig.proxy(routes=routes, limits=SLOW, **config)
    settle(proxy)
    proxy.store(ITEMS | {b"filler%d" % n: b"v" for n in range(100)})
    a.restart()
    proxy.exchange(b"delete absent\r\n")
    proxy.wait_for_log("refilling server")

    proxy.reload(routes=[{"prefix": "none:", "pool": "other"}])

    assert proxy.fetch(KEYS[:50]) == {key: ITEMS[key] for key in KEYS[:50]}
    touches = b"".join(b"touch %s 900\r\n" % key for key in KEYS[50:])
    assert proxy.exchange(touches) == b"TOUCHED\r\n" * 50
    proxy.reload(limits=QUICK)


def test_a_leader_gets_a_key_back_just_after_a_flush(rig):
    a, b = rig.servers(2)
    proxy = start(rig, {"a": [a], "b": [b]})
    key, client = led_by(proxy, "a")[0], proxy.connect()
    assert client.ask(b"flush_all\r\n") == b"OK\r\n"
    settle(proxy)
    b.store({key: b"5"})

    assert client.ask(b"incr %s 1\r\n" % key) == b"6\r\n"


def test_an_increment_that_is_under_way_when_its_pool_becomes_plain_is_counted(rig):
    a, b = rig.memcached(), rig.relay(rig.memcached())
    proxy = start(rig, {"a": [a], "b": [b]})
    key, first, second = led_by(proxy, "b")[0], proxy.connect(), proxy.connect()
    first.set(key, b"5")

    b.stop_at(b"incr " + key, lambda: first.send(b"incr %s 1\r\n" % key))
    reloading = in_background(proxy.reload_servers, [a])
    wait_until_steady(reloading.done, "the reload")
    second.send(b"incr %s 1\r\n" % key)
    wait_until_steady(lambda: a.fetch([key]), "the second increment")
    b.release()

    assert {first.line(), second.line()} == {b"6\r\n", b"7\r\n"}
    reloading.result(PATIENCE)


@pytest.mark.parametrize("cause", ["handover runs out", "the old owner missed writes"])
def test_a_zone_gets_back_the_keys_that_a_change_of_weight_loses(rig, cause):
    light, heavy, b = rig.relay(rig.memcached()), *rig.servers(2)
    proxy = start(rig, {"a": [light, heavy], "b": [b]}, limits=SLOW)
    proxy.store(ITEMS)
    handover = "1ms" if cause == "handover runs out" else "10m"
    if handover == "10m":
        miss_writes(proxy, light)

    zones = {"a": [light, {"address": heavy.address, "weight": 4}], "b": [b]}
    proxy.reload(pools={"main": zoned(zones, handover=handover, sweep_after="off")})
    proxy.reload(pools={"main": zoned(zones, handover=handover, sweep_after="0s")}, limits=QUICK)
    settle(proxy)

    assert held([light.server, heavy], KEYS) == ITEMS


@pytest.mark.needs("1.6.27")
def test_a_write_that_keeps_its_cas_number_is_copied(rig):
    proxy = start(rig, {"a": rig.servers(1), "b": rig.servers(1)}, zone="b")
    (key,) = led_by(proxy, "a")
    client = proxy.connect()
    for value in b"old", b"new":
        assert client.ask(b"ms %s 3 E7\r\n%s\r\n" % (key, value)) == b"HD\r\n"
    assert client.get(key) == b"new"


@pytest.mark.needs("same_parser")
def test_a_request_that_the_leader_rejects_leaves_the_other_copy(rig):
    a, b = rig.servers(2)
    proxy = start(rig, {"a": [a], "b": [b]})
    (key,) = led_by(proxy, "a")
    proxy.store({key: b"v"})
    assert proxy.exchange(b"mg %s T100 Y\r\n" % key).startswith(b"CLIENT_ERROR")
    assert b.fetch([key]) == {key: b"v"}


def test_a_slow_read_that_fails_does_not_keep_later_ones_from_its_server(rig):
    a, b = rig.memcached(), rig.relay(rig.memcached())
    proxy = start(rig, {"a": [a], "b": [b]}, zone="a")
    proxy.store({b"k": b"v"})
    a.exchange(b"delete k\r\n")
    client = proxy.connect()
    b.hold()
    assert client.get(b"other") is None
    b.cut()
    b.release()
    wait_until(lambda: client.get(b"k") == b"v", "the only copy to be read")
