"""Requests to a pool with zones whose servers are healthy, or lack a key."""

import subprocess
import time

import pytest
from harness import PATIENCE, Client, comparable, hit, in_background, storage, wait_until
from harness.resize import numbered
from harness.zones import held, led_by, start
from test_differential import Traffic

pytestmark = pytest.mark.needs("delete_by_cas")

# A busy machine must not make a test of which zone answers hedge.
STEADY = {"hedge": "off"}


@pytest.fixture(scope="module")
def site(module_rig):
    """Two zones of one server each, behind a proxy in zone a."""
    a, b = module_rig.servers(2)
    return start(module_rig, {"a": [a], "b": [b]}, STEADY, zone="a", threads=2), a, b


@pytest.fixture
def pair(site, request):
    """The proxy, a key that nothing has stored, and its leader and follower."""
    proxy, a, b = site
    key = led_by(proxy, "b")[0]
    assert proxy.exchange(b"delete %s noreply\r\nmn\r\n" % key) == b"MN\r\n"
    return proxy, key, b, a


def item(server, key):
    """Its value, flags and lifetime, the last to within ten seconds."""
    with Client(server.address) as client:
        reply = client.ask(b"mg %s v f t u\r\n" % key)
    if reply.startswith(b"EN"):
        return None
    line, value = reply.split(b"\r\n")[:2]
    flags, lifetime = (int(word[1:]) for word in line.split()[2:4])
    return value, flags, round(lifetime, -1) if lifetime > 0 else lifetime


@pytest.mark.threaded
@pytest.mark.parametrize("zone", [None, "b"])
@pytest.mark.parametrize("names", ["ab", "abc"])
def test_it_answers_as_one_memcached_does_and_the_zones_end_alike(rig, reference, key, zone, names):
    zones = {name: rig.servers(1 + (name == "a")) for name in names}
    proxy = start(rig, zones, STEADY, threads=2, **({"zone": zone} if zone else {}))
    traffic = [Traffic(n, b"%s%d:" % (key, n), flushes=False) for n in range(4)]
    streams = [one.requests(700) for one in traffic]

    replies = [in_background(proxy.exchange, requests) for requests in streams]

    for requests, reply in zip(streams, replies):
        assert comparable(reply.result(PATIENCE)) == comparable(reference.exchange(requests))
    keys = [key for one in traffic for key in one.keys + one.counters]
    expected = reference.fetch(keys)
    for servers in zones.values():
        assert held(servers, keys).items() <= expected.items()
    assert proxy.fetch(keys) == expected


def test_a_pipeline_with_flushes_is_answered_as_one_memcached_does(rig, key):
    proxy = start(rig, {"a": rig.servers(1), "b": rig.servers(2)}, STEADY, zone="a")
    requests = Traffic(7, key, flushes=True).requests(2000)
    assert comparable(proxy.exchange(requests)) == comparable(rig.memcached().exchange(requests))


@pytest.mark.parametrize("protocol", ["-a", "-b"])
def test_memccapable_passes(rig, protocol):
    proxy = start(rig, {"a": rig.servers(2), "b": rig.servers(1)}, zone="b")
    host, port = proxy.address.split(":")
    command = ["memccapable", "-h", host, "-p", port, "-t", str(int(PATIENCE)), protocol]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert "All tests passed" in result.stdout, result.stdout


@pytest.mark.parametrize(
    "requests, expected",
    [
        (b"set K 5 1000 1\r\nv\r\n", (b"v", 5, 1000)),
        (b"ms K 1 F7 T500\r\nv\r\n", (b"v", 7, 500)),
        (b"add K 5 1000 1\r\nv\r\n", (b"v", 5, 1000)),
        (b"set K 3 0 1\r\n1\r\nincr K 4\r\ndecr K 2\r\n", (b"3", 3, -1)),
        (b"set K 3 700 1\r\nb\r\nappend K 0 0 1\r\nc\r\nprepend K 0 0 1\r\na\r\n",
         (b"abc", 3, 700)),
        (b"set K 3 700 1\r\nv\r\ntouch K 300\r\n", (b"v", 3, 300)),
        (b"set K 3 700 1\r\nv\r\ngat 200 K\r\n", (b"v", 3, 200)),
        (b"set K 3 700 1\r\nv\r\nmg K T100 N5\r\n", (b"v", 3, 100)),
        (b"ma K N900 J4\r\n", (b"4", 0, 900)),
        (b"set K 0 0 1\r\nv\r\nadd K 0 -1 1\r\nw\r\n", (b"v", 0, -1)),
        (b"set K 0 0 1\r\nv\r\nmd K C1\r\n", (b"v", 0, -1)),
        (b"set K 0 0 1\r\nv\r\ndelete K\r\n", None),
        (b"set K 0 0 1\r\nv\r\ntouch K -1\r\n", None),
        (b"set K 0 0 1\r\nv\r\nset K 0 0 2000000\r\n" + b"x" * 2_000_000 + b"\r\n", None),
    ],
    ids=lambda case: repr(case)[:60],
)
def test_each_zone_gets_the_result_with_its_flags_and_lifetime(pair, requests, expected):
    proxy, key, leader, follower = pair
    proxy.exchange(requests.replace(b"K", key))
    assert (item(leader, key), item(follower, key)) == (expected, expected)


def test_a_touch_sends_no_value(pair):
    proxy, key, _, follower = pair
    proxy.store({key: b"v" * 100_000})
    before = follower.stat("bytes_read")
    assert proxy.exchange(b"touch %s 100\r\n" % key) == b"TOUCHED\r\n"
    assert follower.stat("bytes_read") - before < 50_000


@pytest.mark.parametrize(
    "requests, replies, value",
    [
        (b"get K\r\n", hit(b"K", b"5") + b"END\r\n", None),
        (b"incr K 1\r\n", b"6\r\n", b"6"),
        (b"add K 0 0 1\r\n9\r\n", b"NOT_STORED\r\n", b"5"),
        (b"append K 0 0 1\r\n9\r\n", b"STORED\r\n", b"59"),
        (b"touch K 100\r\n", b"TOUCHED\r\n", b"5"),
    ],
)
def test_a_leader_that_has_evicted_the_key_finds_it_in_another_zone(pair, requests, replies, value):
    proxy, key, leader, follower = pair
    follower.store({key: b"5"})
    assert proxy.exchange(requests.replace(b"K", key)) == replies.replace(b"K", key)
    assert leader.fetch([key]).get(key) == value
    assert follower.fetch([key])[key] == (value or b"5")


def test_a_cas_works_with_the_number_of_the_only_copy(pair):
    proxy, key, leader, follower = pair
    follower.store({key: b"old"})
    number = proxy.exchange(b"gets %s\r\n" % key).split()[4]
    assert proxy.exchange(storage(key, b"new", b"cas", b" " + number)) == b"STORED\r\n"
    assert leader.fetch([key]) == follower.fetch([key]) == {key: b"new"}


@pytest.mark.parametrize("request_, reply", [(b"delete K", b"DELETED"), (b"md K O7", b"HD O7")])
def test_a_delete_removes_a_copy_that_the_leader_has_evicted(pair, request_, reply):
    proxy, key, _, follower = pair
    follower.store({key: b"session"})
    assert proxy.exchange(request_.replace(b"K", key) + b"\r\n") == reply + b"\r\n"
    assert follower.fetch([key]) == {}


def test_a_lock_that_has_expired_on_its_leader_is_not_brought_back(pair):
    proxy, key, leader, follower = pair
    follower.exchange(b"set %s 0 1 3\r\nold\r\n" % key)
    assert proxy.exchange(storage(key, b"new", b"add")) == b"STORED\r\n"
    assert leader.fetch([key]) == follower.fetch([key]) == {key: b"new"}


def test_one_client_wins_the_right_to_refill_a_stale_item(pair):
    proxy, key, _, _ = pair
    replies = proxy.exchange(storage(key, b"v") + b"md K I\r\nmg K\r\nmg K\r\n".replace(b"K", key))
    won, later = replies.split(b"\r\n")[2:4]
    assert (set(won.split()), set(later.split())) == ({b"HD", b"X", b"W"}, {b"HD", b"X", b"Z"})


def test_a_plain_read_stays_in_its_zone_and_a_cas_number_comes_from_the_leader(rig):
    a, b = rig.servers(2)
    proxy = start(rig, {"a": [a], "b": [b]}, STEADY, zone="a")
    keys = led_by(proxy, "a", 20) + led_by(proxy, "b", 20)
    a.store({key: b"a" for key in keys})
    b.store({key: b"b" for key in keys})
    client = proxy.connect()

    assert set(proxy.fetch(keys).values()) == {b"a"}
    assert {client.ask(b"mg %s v\r\n" % key) for key in keys} == {b"VA 1\r\na\r\n"}
    values = [client.ask(b"gets %s\r\n" % key).split(b"\r\n")[1] for key in keys]
    assert values == [b"a"] * 20 + [b"b"] * 20


@pytest.mark.parametrize("asks", [True, False])
def test_a_miss_asks_the_other_zones_unless_told_not_to_and_repairs_nothing(rig, asks):
    a, b = rig.servers(2)
    proxy = start(rig, {"a": [a], "b": [b]}, {"ask_other_zones": asks, **STEADY}, zone="a")
    b.store({b"k": b"v"})
    assert proxy.fetch([b"k"]) == ({b"k": b"v"} if asks else {})
    assert a.fetch([b"k"]) == {}


def test_a_write_does_not_overtake_its_clients_read_in_another_zone(rig):
    a, b = rig.relay(rig.memcached()), rig.memcached()
    proxy = start(rig, {"a": [a], "b": [b]}, STEADY, zone="a")
    key = led_by(proxy, "b")[0]
    client = proxy.connect()
    a.stop_at(b"get " + key, lambda: client.send(b"get %s\r\n" % key + storage(key, b"later")))
    assert proxy.exchange(b"version\r\n").startswith(b"VERSION")
    a.release()
    assert client.reply() + client.reply() == b"END\r\nSTORED\r\n"


def test_a_set_is_answered_after_two_round_trips(rig):
    a, b = (rig.relay(server) for server in rig.servers(2))
    proxy = start(rig, {"a": [a], "b": [b]})
    key = led_by(proxy, "a")[0]
    client = proxy.connect()
    a.stall(b"me " + key)
    client.set(key, b"v")
    wait_until(lambda: a.is_holding(b"me " + key), "the check that follows the reply")
    assert b.server.fetch([key]) == {key: b"v"}


@pytest.mark.threaded
@pytest.mark.parametrize("count", [1, 3])
def test_counters_are_exact_and_a_lock_has_one_holder(rig, count):
    zones = {"a": rig.servers(1), "b": rig.servers(1)}
    proxies = [start(rig, zones, zone="ab"[n % 2], threads=2) for n in range(count)]
    proxies[0].store({b"count": b"0"})
    holders = []

    def work(proxy):
        client, numbers = proxy.connect(), []
        for _ in range(60):
            client.send(b"incr count 1\r\n" * 3)
            numbers += [int(client.line()) for _ in range(3)]
            if client.ask(storage(b"lock", b"", b"add")) == b"STORED\r\n":
                holders.append(proxy)
                time.sleep(0)
                assert len(holders) == 1
                holders.pop()
                assert client.ask(b"delete lock\r\n") == b"DELETED\r\n"
        return numbers

    workers = [in_background(work, proxies[n % count]) for n in range(6)]

    numbers = sorted(n for worker in workers for n in worker.result(PATIENCE))
    assert numbers == list(range(1, 1081))
    for servers in zones.values():
        assert held(servers, [b"count"]) == {b"count": b"1080"}


def test_two_proxies_whose_sets_cross_leave_the_zones_alike(rig):
    a, b = rig.servers(2)
    slow_b = rig.relay(b)
    distant = {"address": slow_b.address, "name": "b"}
    first = start(rig, {"a": [a], "b": [distant]}, {"timeout": "60s"})
    second = start(rig, {"a": [a], "b": [{"address": b.address, "name": "b"}]})
    key = led_by(first, "a")[0]
    client = first.connect()
    client.set(b"other", b"v")

    slow_b.stop_at(b"ms " + key, lambda: client.send(storage(key, b"first")))
    second.store({key: b"second"})
    slow_b.release()

    assert client.reply() == b"STORED\r\n"
    wait_until(lambda: b.fetch([key]) == {key: b"second"}, "the follower to be put right")


def test_a_late_copy_of_a_counter_does_not_set_it_back(rig):
    a, b = rig.servers(2)
    slow_b = rig.relay(b)
    distant = {"address": slow_b.address, "name": "b"}
    first = start(rig, {"a": [a], "b": [distant]}, {"timeout": "60s"})
    second = start(rig, {"a": [a], "b": [{"address": b.address, "name": "b"}]})
    key = led_by(first, "a")[0]
    client = first.connect()
    client.set(key, b"0")

    slow_b.stop_at(b"ms " + key, lambda: client.send(b"incr %s 1\r\n" % key))
    assert second.exchange(b"incr %s 1\r\n" % key) == b"2\r\n"
    a.freeze()
    slow_b.release()

    wait_until(lambda: b.stat("cas_badval") == 1, "the late copy")
    assert b.fetch([key]) == {key: b"2"}
    a.thaw()
    assert client.line() == b"1\r\n"


def test_a_delete_reaches_the_follower_before_the_leader(rig):
    a, b = rig.relay(rig.memcached()), rig.memcached()
    proxy = start(rig, {"a": [a], "b": [b]})
    key = led_by(proxy, "a")[0]
    client = proxy.connect()
    client.set(key, b"lock")
    a.stop_at(b"delete " + key, lambda: client.send(b"delete %s\r\n" % key))
    assert b.fetch([key]) == {}
    a.release()
    assert client.reply() == b"DELETED\r\n"


@pytest.mark.parametrize("leader", ["small", "large"])
def test_a_value_that_one_zone_refuses_lives_in_the_other(rig, leader):
    small, large = rig.memcached(), rig.memcached(options=["-I", "4m"])
    proxy = start(rig, {"small": [small], "large": [large]}, STEADY, zone="small")
    key = led_by(proxy, leader)[0]
    value = b"v" * 2_000_000
    proxy.store({key: b"old"})

    assert proxy.exchange(storage(key, value) + storage(key, b"!", b"append")) == b"STORED\r\n" * 2

    assert proxy.fetch([key]) == {key: value + b"!"}
    assert small.fetch([key]) == {}
    assert "too large" in proxy.wait_for_log(f"server {small.address} refuses a value")


def test_a_full_zone_fails_no_set(rig):
    full, roomy = rig.memcached(options=["-M", "-m", "2"]), rig.memcached()
    proxy = start(rig, {"full": [full], "roomy": [roomy]}, STEADY, zone="full")
    items = {key: key * 2000 for key in numbered(400)}

    proxy.store(items)

    assert len(full.fetch(list(items))) < len(items)
    assert proxy.fetch(list(items)) == items
    assert "out of memory" in proxy.wait_for_log(f"server {full.address} refuses a value")


def test_a_flush_reaches_every_zone(rig):
    zones = {"a": rig.servers(2), "b": rig.servers(1)}
    proxy = start(rig, zones)
    items = numbered(50)
    proxy.store(items)
    assert proxy.exchange(b"flush_all\r\n") == b"OK\r\n"
    assert held(zones["a"] + zones["b"], list(items)) == {}


def test_a_request_is_counted_once(site, key):
    proxy, _, _ = site
    before = proxy.connect().stats()
    proxy.exchange(storage(key, b"v") + b"get %s %s.\r\n" % (key, key))
    after = proxy.connect().stats()
    names = ["cmd_set", "get_hits", "get_misses"]
    assert [int(after[name]) - int(before[name]) for name in names] == [1, 1, 1]


@pytest.mark.needs("1.6.18")
@pytest.mark.parametrize("version", ["1.6.12", "1.6.9", "1.4.39"])
def test_old_servers_never_keep_an_old_copy(rig, version):
    a, b = rig.dialect(version), rig.dialect(version)
    proxy = start(rig, {"a": [a], "b": [b]}, STEADY, zone="b")
    key = led_by(proxy, "a")[0]
    requests = storage(key, b"flush_all") + storage(key, b"1") + b"incr %s 1\r\n" % key
    assert proxy.exchange(requests) == b"STORED\r\nSTORED\r\n2\r\n"
    assert proxy.fetch([key]) == {key: b"2"}
    assert b"flush_all" not in a.verbs() | b.verbs()
