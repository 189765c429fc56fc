"""A pool with zones loses servers, gets them back, and changes shape, and no key misses."""

import threading

import pytest
from harness import PATIENCE, RESERVED, in_background, pool, storage, wait_until
from harness.resize import numbered
from harness.zones import command, held, led_by, places, problems, settle, start, zoned

pytestmark = pytest.mark.needs("delete_by_cas", "dump")

QUICK = {"limits": {"sweep_rate": 100_000}}
ITEMS = numbered(300)
KEYS = list(ITEMS)


class Load:
    """A client of each proxy that rewrites keys of its own, and reads them through the next."""

    def __init__(self, *proxies):
        self.rounds = 0
        self.values = {}
        self._stop = threading.Event()
        self._job = in_background(self._run, [proxy.connect() for proxy in proxies])

    def __enter__(self):
        self.go_round()
        return self

    def __exit__(self, *_):
        self.go_round()
        self._stop.set()
        self._job.result(PATIENCE)

    def go_round(self):
        target = self.rounds + 2
        wait_until(lambda: self._job.done() or self.rounds >= target, "a round of the load")

    def _run(self, clients):
        keys = [b"busy%d" % n for n in range(12)]
        while not self._stop.wait(0.005):
            for number, key in enumerate(keys):
                self.values[key] = b"%d" % self.rounds
                clients[(number + self.rounds) % len(clients)].set(key, self.values[key])
            for client in clients:
                assert client.get_many(keys + KEYS[:60]).keys() == {*keys, *KEYS[:60]}
            if len(clients) == 1:
                assert clients[0].get_many(keys) == self.values
            self.rounds += 1


def warm(rig, sizes=(2, 2), settings=None, **config):
    zones = {name: rig.servers(size) for name, size in zip("abc", sizes)}
    proxy = start(rig, zones, settings, **QUICK | config)
    proxy.store(ITEMS)
    return proxy, zones


@pytest.mark.threaded
@pytest.mark.parametrize("fault", ["kill", "freeze"])
@pytest.mark.parametrize("victims", ["a server", "the zone"])
def test_a_lost_server_or_zone_costs_no_miss_and_catches_up(rig, fault, victims):
    proxy, zones = warm(rig, settings={"timeout": "400ms"}, zone="a", threads=2)
    lost = zones["a"][: 1 if victims == "a server" else 2]
    with Load(proxy) as load:
        for server in lost:
            getattr(server, fault)()
        proxy.wait_for_log(f"server {lost[-1].address} is out: .*other zones serve its keys")
        assert "only one readable copy" in problems(proxy)
        assert proxy.exchange(b"delete %s\r\n" % KEYS[-1]) == b"DELETED\r\n"
        proxy.store({key: b"new" for key in KEYS[100:200]})
        for server in lost:
            server.start() if fault == "kill" else server.thaw()
        settle(proxy)

    expected = ITEMS | {key: b"new" for key in KEYS[100:200]} | load.values
    del expected[KEYS[-1]]
    for servers in zones.values():
        assert held(servers, KEYS + list(load.values)) == expected
    assert command(proxy, "status").returncode == 0


@pytest.mark.parametrize("count", [1, 3])
def test_restarting_every_server_in_turn_keeps_every_key(rig, count):
    first, zones = warm(rig, sizes=(2, 1), zone="a")
    proxies = [first] + [start(rig, zones, zone="b", **QUICK) for _ in range(count - 1)]
    with Load(*proxies):
        for server in zones["a"] + zones["b"]:
            server.restart()
            settle(first)

    for servers in zones.values():
        assert held(servers, KEYS) == ITEMS
    refills = [line for proxy in proxies for line in proxy.log() if "refilled 1 server" in line]
    assert len(refills) == 3


def test_a_read_of_a_frozen_server_waits_for_hedge_and_not_for_timeout(rig):
    proxy, zones = warm(rig, settings={"timeout": "1h"}, zone="a")
    client = proxy.connect()
    for server in zones["a"]:
        server.freeze()
    key = led_by(proxy, "a")[0]
    zones["b"][0].store({key: b"v"})
    zones["b"][1].store({key: b"v"})

    assert client.get_many(KEYS + [b"absent"]) == ITEMS
    assert client.ask(b"gets %s\r\n" % key).endswith(b"\r\nv\r\nEND\r\n")
    assert client.ask(b"mg absent k O1\r\n") == b"EN kabsent O1\r\n"


def test_a_miss_does_not_wait_for_a_frozen_zone(rig):
    proxy, zones = warm(rig, sizes=(1, 1), settings={"timeout": "1h"}, zone="a")
    zones["b"][0].freeze()
    assert proxy.exchange(b"mg absent k O1\r\nget absent\r\n") == b"EN kabsent O1\r\nEND\r\n"


def test_an_increment_whose_outcome_is_unknown_fails_and_does_not_run_again(rig):
    a, b = rig.relay(rig.memcached()), rig.memcached()
    proxy = start(rig, {"a": [a], "b": [b]})
    key = led_by(proxy, "a")[0]
    client = proxy.connect()
    client.set(key, b"5")

    a.stop_at(b"incr " + key, lambda: client.send(b"incr %s 1\r\n" % key))
    a.cut()

    assert client.line() == b"SERVER_ERROR server unavailable\r\n"
    assert client.ask(b"incr %s 1\r\n" % key) == b"6\r\n"


def test_a_server_that_another_proxy_owes_is_not_read(rig):
    a, b = rig.servers(2)
    path = rig.relay(a)
    cut_off = start(rig, {"a": [{"address": path.address, "name": "a"}], "b": [b]}, **QUICK)
    key = led_by(cut_off, "a")[0]
    cut_off.store({key: b"1"})
    path.refuse()
    assert cut_off.exchange(b"incr %s 1\r\n" % key) == b"2\r\n"
    wait_until(lambda: any(b"owed:" in key for key in b.keys(own=True)), "the notice")

    zones = {"a": [{"address": a.address, "name": "a"}], "b": [b]}
    newcomer = start(rig, zones, {"hedge": "off"}, waits=False, zone="a")

    assert newcomer.fetch([key]) == {key: b"2"}
    assert "look for another proxy" in problems(newcomer)
    assert newcomer.exchange(b"incr %s 1\r\n" % key) == b"3\r\n"
    path.listen()
    settle(cut_off, newcomer)
    assert a.fetch([key]) == b.fetch([key]) == {key: b"3"}


def test_one_sick_proxy_cannot_make_every_copy_unreadable(rig):
    a, b = rig.servers(2)
    proxy = start(rig, {"a": [a], "b": [b]})
    proxy.store(ITEMS)
    zones = {"a": [a], "b": [b]}
    for name, server in zones.items():
        start(rig, zones | {name: [{"address": rig.address(), "name": server[0].address}]},
              waits=False)
    wait_until(lambda: "no complete copy" in problems(proxy), "both notices")
    assert proxy.fetch(KEYS) == ITEMS


def test_a_server_whose_journal_overflowed_is_purged_and_refilled(rig):
    a, b = rig.relay(rig.memcached()), rig.memcached()
    limits = {"journal": "1KB", "sweep_rate": 100_000}
    proxy = start(rig, {"a": [a], "b": [b]}, zone="a", limits=limits)
    proxy.store(ITEMS)
    a.refuse()
    proxy.store({key: b"new" for key in KEYS[:200]})
    proxy.exchange(b"".join(b"delete %s\r\n" % key for key in KEYS[200:250]))
    a.listen()

    settle(proxy)

    proxy.wait_for_log("purging server")
    assert a.server.fetch(KEYS) == b.fetch(KEYS)
    assert len(b.fetch(KEYS)) == 250


def test_a_server_that_missed_a_flush_is_no_source(rig):
    a, b = rig.relay(rig.memcached()), rig.memcached()
    proxy = start(rig, {"a": [a], "b": [b]}, zone="a", **QUICK)
    proxy.store(ITEMS)
    a.refuse()
    proxy.wait_for_log("is out")
    proxy.exchange(b"flush_all\r\n")
    a.listen()
    assert proxy.fetch(KEYS) == {}
    settle(proxy)
    assert held([a.server, b], KEYS) == {}


def test_a_server_without_its_mark_loses_its_old_items(rig):
    proxy, zones = warm(rig, sizes=(1, 1))
    a = zones["a"][0]
    a.store({KEYS[0]: b"old", b"deleted": b"old"})
    (mark,) = a.keys(own=True)
    a.exchange(b"delete %s\r\n" % mark)
    settle(proxy)
    assert a.fetch(KEYS + [b"deleted"]) == ITEMS


def test_the_mark_is_a_stored_format(rig):
    a, b = rig.servers(2)
    start(rig, {"a": [{"address": a.address, "name": "One", "weight": 2}], "b": [b]})
    key = RESERVED + b"filled:7d9eb5dd049ef9ba"
    assert a.fetch([key]) == {key: b"complete 0 0 1681900352 0"}


def test_two_servers_that_restart_together_do_not_wait_for_each_other(rig):
    proxy, zones = warm(rig)
    lost = {zones["a"][0].address, zones["b"][0].address}
    zones["a"][0].restart()
    zones["b"][0].restart()
    settle(proxy)
    kept = {key for key, at in places(proxy, KEYS).items() if set(at.values()) != lost}
    for servers in zones.values():
        assert held(servers, KEYS).keys() == kept


@pytest.mark.long
def test_another_proxy_goes_on_with_a_refill_whose_proxy_has_died(rig):
    slow, zones = warm(rig, sizes=(1, 1), limits={"sweep_rate": 1})
    zones["a"][0].restart()
    slow.wait_for_log("refilling server")
    other = start(rig, zones, waits=False, zone="a", **QUICK)
    wait_until(lambda: "is being refilled" in problems(other), "the claim to be seen")
    assert other.fetch(KEYS) == ITEMS
    slow.process.kill()
    slow.wait()
    settle(other)
    assert held(zones["a"], KEYS) == ITEMS


def test_a_refill_takes_more_keys_than_a_batch_holds(rig):
    zones = {"a": rig.servers(1), "b": rig.servers(1)}
    keys = [b"%0240d" % n for n in range(20_000)]
    zones["a"][0].store({key: b"v" for key in keys})
    proxy = start(rig, zones, **QUICK)
    assert zones["b"][0].keys() == set(keys)
    proxy.wait_for_log("refilled 1 server with 20000 keys")


def test_at_a_first_start_warm_zones_fill_each_other(rig):
    a, b = rig.servers(2)
    a.store({key: ITEMS[key] for key in KEYS[:200]})
    b.store({key: ITEMS[key] for key in KEYS[100:]})
    proxy = start(rig, {"a": [a], "b": [b]}, {"ask_other_zones": False}, waits=False, **QUICK)
    assert proxy.fetch(KEYS) == ITEMS
    settle(proxy)
    assert a.fetch(KEYS) == b.fetch(KEYS) == ITEMS


def test_a_source_that_cannot_list_leaves_a_gap_and_says_so(rig):
    a, b = rig.memcached(), rig.memcached(options=["-X"])
    proxy = start(rig, {"a": [a], "b": [b]}, {"hedge": "off"}, zone="a")
    proxy.store(ITEMS)
    a.restart()
    proxy.wait_for_log(f"has a gap, as server {b.address} cannot list its keys")
    wait_until(lambda: "could not list" in problems(proxy), "the gap to show")
    waited = command(proxy, "wait", "--timeout=200ms")
    assert waited.returncode == 1 and "could not list" in waited.stderr
    assert proxy.fetch(KEYS) == ITEMS


def test_a_refill_of_a_full_server_says_what_it_left_out(rig):
    full, roomy = rig.memcached(options=["-M", "-m", "2"]), rig.memcached()
    items = {key: key * 2000 for key in numbered(400)}
    roomy.store(items)
    proxy = start(rig, {"full": [full], "roomy": [roomy]}, {"hedge": "off"}, zone="full", **QUICK)
    proxy.wait_for_log(r"left out \d+ keys for lack of room")
    waited = command(proxy, "wait")
    assert waited.returncode == 0 and "had no room for some keys" in waited.stderr
    assert proxy.fetch(list(items)) == items


# Changes of the file


@pytest.mark.threaded
@pytest.mark.parametrize("old", ["a", "b"])
def test_a_warm_pool_becomes_a_zone_and_a_second_fills_from_it(rig, old):
    servers, new = rig.servers(2), rig.servers(1)
    new[0].store({KEYS[0]: b"from another life", b"deleted": b"long ago"})
    proxy = rig.proxy(servers, control=rig.address("unix"), threads=2, zone="a", **QUICK)
    proxy.store(ITEMS)
    zones = {name: servers if name == old else new for name in "ab"}
    with Load(proxy):
        logged = proxy.reload(pools={"main": zoned(zones, ask_other_zones=False)})
        assert proxy.fetch(KEYS + [b"deleted"]) == ITEMS
        settle(proxy)
        assert "handed over" not in logged
        assert held(new, KEYS + [b"deleted"]) == ITEMS

        proxy.reload(pools={"main": pool(new)})
        for server in servers:
            server.kill()
        settle(proxy)
    assert proxy.fetch(KEYS) == ITEMS


def test_a_new_zone_takes_writes_for_rollout_before_its_refill(rig):
    proxy, zones = warm(rig, sizes=(1, 1))
    zones["c"] = rig.servers(1)
    proxy.reload(pools={"main": zoned(zones, rollout="1h")})
    proxy.store({b"fresh": b"v"})
    assert command(proxy, "wait", "--timeout=500ms").returncode == 1
    assert held(zones["c"], KEYS + [b"fresh"]) == {b"fresh": b"v"}
    proxy.reload(pools={"main": zoned(zones)})
    settle(proxy)
    assert held(zones["c"], KEYS) == ITEMS


def test_a_proxy_that_still_has_a_removed_zone_is_told_not_to_read_it(rig):
    proxy, zones = warm(rig, sizes=(1, 1))
    late = start(rig, zones, zone="b")
    proxy.reload(pools={"main": pool(zones["a"])})
    wait_until(lambda: "no longer has its zone" in problems(late), "the notice")
    proxy.store({key: b"new" for key in KEYS})
    assert set(late.fetch(KEYS).values()) == {b"new"}


@pytest.mark.parametrize("change", ["grow", "shrink", "lose"])
def test_a_zone_is_resized_with_handover(rig, change):
    settings = {"sweep_after": "0s"}
    proxy, zones = warm(rig, settings=settings, zone="a")
    leaving = zones["a"][1]
    with Load(proxy):
        if change == "lose":
            leaving.kill()
        zones["a"] = zones["a"] + rig.servers(1) if change == "grow" else zones["a"][:1]
        proxy.reload(pools={"main": zoned(zones, **settings)})
        settle(proxy)
    at = places(proxy, KEYS)
    for server in zones["a"]:
        assert server.fetch(KEYS) == {k: ITEMS[k] for k in KEYS if at[k]["a"] == server.address}
    assert held(zones["b"], KEYS) == ITEMS


def test_keys_that_a_route_takes_away_and_gives_back_are_never_stale(rig):
    zones = {"a": rig.servers(1), "b": rig.servers(1)}
    other = pool(rig.servers(1), sweep_after="0s")
    pools = {"main": zoned(zones, sweep_after="0s"), "other": other}
    config = {"pools": pools, "default_pool": "main", "zone": "b", **QUICK}
    proxy = rig.proxy(control=rig.address("unix"), **config)
    proxy.store(ITEMS)

    proxy.reload(default_pool="other")
    assert proxy.fetch(KEYS) == ITEMS
    proxy.store({key: b"new" for key in KEYS})
    settle(proxy)
    assert held(zones["a"] + zones["b"], KEYS) == {}
    proxy.reload(default_pool="main")
    settle(proxy)

    for servers in zones.values():
        assert held(servers, KEYS) == {key: b"new" for key in KEYS}


def test_a_discovered_server_that_returns_at_another_address_is_refilled(rig):
    port = rig.ports.take()
    old, b = rig.memcached(f"127.0.0.2:{port}"), rig.memcached()
    dns = rig.dns({"a.test": ["127.0.0.2"]})
    zones = {"a": [{"discover": f"a.test:{port}"}], "b": [b]}
    proxy = start(rig, zones, {"discover_grace": "0s"}, resolver=dns.address, zone="a", **QUICK)
    proxy.store(ITEMS)
    with Load(proxy):
        old.kill()
        new = rig.memcached(f"127.0.0.3:{port}")
        dns.publish({"a.test": ["127.0.0.3"]})
        proxy.wait_for_log("added 127.0.0.3")
        settle(proxy)
    assert new.fetch(KEYS) == ITEMS


def test_a_drained_server_of_a_plain_pool_can_be_restarted(rig):
    servers = rig.servers(2)
    settings = {"sweep_after": "0s"}
    proxy = rig.proxy(servers, settings=settings, control=rig.address("unix"), **QUICK)
    proxy.store(ITEMS)
    with Load(proxy):
        drained = {"address": servers[1].address, "drain": True}
        proxy.reload_servers([servers[0], drained], **settings)
        settle(proxy)
        assert servers[1].fetch(KEYS) == {}
        servers[1].restart()
        proxy.reload_servers(servers, **settings)
        settle(proxy)
    assert proxy.fetch(KEYS) == ITEMS
    assert 0 < len(servers[1].fetch(KEYS)) < len(KEYS)


def test_it_stops_cleanly_with_requests_in_every_stage(rig):
    a, b = rig.relay(rig.memcached()), rig.memcached()
    proxy = start(rig, {"a": [a], "b": [b]}, threads=2)
    before = b.stat("cmd_set")
    a.hold()
    for _ in range(4):
        requests = (storage(k, b"1") + b"get %s\r\nincr %s 1\r\n" % (k, k) for k in KEYS[:9])
        proxy.connect().send(b"".join(requests) + b"flush_all\r\n")
    wait_until(lambda: b.stat("cmd_set") > before, "a set")
    proxy.process.terminate()
    proxy.wait_for_log("stopping")
    proxy.process.terminate()
    assert proxy.wait() == 0
