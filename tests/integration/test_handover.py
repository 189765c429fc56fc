"""After a change of placement, a key is still found, moves to its owner, and is never stale."""

import json
import re
import time
from datetime import datetime, timezone

import pytest
from harness import PATIENCE, comparable, in_background, memcached_has, pool, storage, wait_until
from harness.admin import fetch
from harness.resize import BINARY_KEYS, COMPLETE, DAY, NO_CRAWLER, ODD_KEYS
from harness.resize import ROLLING_OUT, RUN_OUT, SWEEPING
from harness.resize import Swap, holders, lifetime, numbered, resize, start
from harness.site import Site
from test_differential import Traffic

OLD, NEW = numbered(300), numbered(300, b"new")
KEYS = list(OLD)
STORED = b"STORED\r\n"


def delete(proxy, keys):
    assert proxy.exchange(b"".join(b"delete %s\r\n" % key for key in keys)) == (
        b"DELETED\r\n" * len(keys)
    )


def only(items, keys):
    return {key: items[key] for key in keys}


@pytest.fixture
def pair(rig):
    """A proxy on one server, and a function that replaces that server with the other."""
    old, new = rig.servers(2)
    proxy = start(rig, [old])
    return proxy, old, new, lambda **settings: resize(proxy, [new], **settings)


# Each kind of change


def main(servers, **settings):
    return {"pools": {"main": pool(servers, **settings)}}


CHANGES = {
    "add": lambda a, b, c, d: main([a, b, c, d]),
    "remove": lambda a, b, c, d: main([a, c]),
    "weight": lambda a, b, c, d: main([a, b, {"address": c.address, "weight": 3}]),
    "replace": lambda a, b, c, d: main([a, b, d]),
    "scheme": lambda a, b, c, d: main([a, b, c], placement="twemproxy-modula"),
    "rename": lambda a, b, c, d: main([a, b, {"address": c.address, "name": "renamed"}]),
    "new address": lambda a, b, c, d: main([a, b, {"address": d.address, "name": c.address}]),
    "new pool": lambda a, b, c, d: {"pools": {"other": pool([c, d])}},
    "route": lambda a, b, c, d: {
        "pools": {"main": pool([a, b, c]), "other": pool([d])},
        "routes": [{"prefix": "key:1", "pool": "other"}],
        "default_pool": "main",
    },
}


@pytest.mark.parametrize("change", CHANGES)
def test_every_key_hits_straight_after_a_change_and_moves_to_its_owner(rig, change):
    servers = rig.servers(4)
    proxy = start(rig, servers[:3])
    proxy.store(OLD)
    before = holders(servers, KEYS)

    assert "keys are handed over for up to 10m" in proxy.reload(**CHANGES[change](*servers))

    assert holders(servers, KEYS) == before
    assert proxy.fetch([*KEYS, b"absent"]) == OLD
    assert before != proxy.locate(KEYS)
    assert holders(servers, KEYS) == (proxy.locate(KEYS) if memcached_has("move") else before)


@pytest.mark.needs("move")
def test_a_listener_that_gets_another_pool_keeps_its_keys(rig):
    first, second = rig.servers(2)
    address = rig.address()
    pools = {"first": pool([first]), "second": pool([second])}
    proxy = rig.proxy(listen=[{"address": address, "pool": "first"}], pools=pools)
    proxy.store(OLD)
    proxy.reload(listen=[{"address": address, "pool": "second"}])
    assert proxy.fetch(KEYS) == second.fetch(KEYS) == OLD


def test_the_settings_are_those_of_the_pool_that_a_key_is_in_now(rig):
    source, warm, cold = rig.servers(3)
    proxy = rig.proxy([source])
    proxy.store({b"warm:k": b"x", b"cold:k": b"x"})
    proxy.reload(
        pools={"main": pool([source]), "warm": pool([warm]), "cold": pool([cold], handover="off")},
        routes=[{"prefix": f"{name}:", "pool": name} for name in ("warm", "cold")],
        default_pool="main",
    )
    assert proxy.fetch([b"warm:k", b"cold:k"]) == {b"warm:k": b"x"}


@pytest.mark.needs("dump")
def test_a_renamed_server_hands_nothing_to_itself(rig):
    server = rig.memcached()
    proxy = start(rig, [server])
    proxy.store(OLD)
    token = proxy.exchange(b"gets key:0\r\n")

    resize(proxy, [{"address": server.address, "name": "renamed"}], **SWEEPING)

    proxy.wait_for_log(COMPLETE)
    assert proxy.exchange(b"gets key:0\r\n") == token
    assert proxy.fetch(KEYS) == OLD
    assert server.stat("cmd_set") == len(OLD)


def test_a_reload_that_moves_no_key_begins_no_handover(rig):
    servers = rig.servers(2)
    proxy = start(rig, servers)
    assert "handed over" not in resize(proxy, servers, timeout="50s")
    assert proxy.fetch(KEYS) == {}
    assert sum(server.stat("cmd_get") for server in servers) == len(KEYS)


# As on one memcached

COMMANDS = [
    *(storage(b"K", b"2", verb) for verb in b"set add replace append prepend".split()),
    *(b"ms K 1 %s\r\n2\r\n" % flags for flags in b"c,ME,MR,MA q,MP k Oxy,F3 T900".split(b",")),
    storage(b"K", b"2", b"cas", b" 999999"),
    storage(b"K", b"2", b"append", b" noreply"),
    *(
        line + b"\r\n"
        for line in (
            b"get K,gets K,get K absent K,gat 900 K,gats 900 K,gat -1 K,touch K 900,touch K -1,"
            b"delete K,delete K noreply,incr K 5,decr K 5,mg K v f s k c Oxy,mg K q v,mg K T900,"
            b"mg K v N900,md K,md K q,md K I,md K C999999,ma K v,ma K v N900 J7,ma K MD q"
        ).split(b",")
    ),
]


@pytest.mark.needs("meta")
@pytest.mark.parametrize("settings", [{}, ROLLING_OUT], ids=["handover", "rollout"])
def test_each_command_can_be_the_first_to_meet_a_moving_key(pair, reference, key, settings):
    proxy, old, new, change = pair
    present = [b"%s+%d" % (key, n) for n in range(len(COMMANDS))]
    absent = [name.replace(b"+", b"-") for name in present]
    for cache in (proxy, reference):
        cache.exchange(b"".join(b"set %s 77 0 2\r\n50\r\n" % name for name in present))
    script = b"".join(
        (command + b"mg K v f\r\n").replace(b"K", name)
        for command, name in zip(COMMANDS * 2, present + absent, strict=True)
    )

    change(**settings)

    assert comparable(proxy.exchange(script)) == comparable(reference.exchange(script))
    assert (new if settings else old).fetch(present + absent) == {}


@pytest.mark.needs("meta")
def test_flags_and_lifetimes_survive(pair):
    proxy, old, new, change = pair
    now = int(time.time())
    expiries = {b"never": 0, b"soon": 900, b"month": 30 * DAY, b"later": now + 40 * DAY}
    expiries[b"last"] = 2**31 - 1
    proxy.exchange(b"".join(b"set %s 4294967295 %d 1\r\nx\r\n" % row for row in expiries.items()))
    before = {key: lifetime(old, key) for key in expiries}

    change()

    for key in expiries:
        assert proxy.exchange(b"mg %s f\r\n" % key) == b"HD f4294967295\r\n"
        assert lifetime(new, key) == pytest.approx(before[key], abs=PATIENCE)
    assert lifetime(new, b"never") == -1


@pytest.mark.needs("meta")
def test_a_touch_sets_the_lifetime_of_the_copy_that_lasts(pair):
    proxy, _, new, change = pair
    proxy.store(dict.fromkeys([b"a", b"b", b"c"], b"x"))
    change()
    proxy.exchange(b"touch a 900\r\ngat 900 b\r\nmg c T900\r\n")
    for key in (b"a", b"b", b"c"):
        assert lifetime(new, key) == pytest.approx(900, abs=PATIENCE)


def token_of(client, key):
    return b" " + client.ask(b"gets %s\r\n" % key).split()[4]


def test_a_cas_succeeds_with_a_token_from_after_the_move_and_with_no_other(pair):
    proxy, _, _, change = pair
    client = proxy.connect()
    client.set(b"k", b"first")
    outdated = token_of(client, b"k")
    client.set(b"k", b"second")
    client.set(b"j", b"first")

    change()

    # Each server has given this key its first CAS number.
    assert client.ask(storage(b"k", b"wrong", b"cas", outdated)) == b"EXISTS\r\n"
    assert client.get(b"k") == b"second"
    assert client.ask(storage(b"j", b"right", b"cas", token_of(client, b"j"))) == STORED


@pytest.mark.needs("meta")
def test_odd_keys_and_large_values_move(pair):
    proxy, old, _, change = pair
    sizes = [0, 1, 16384, 70000, 1000000]
    items = {b"size%d" % size: (b"END\r\n" * size)[:size] for size in sizes}
    items |= {key: key for key in ODD_KEYS}
    proxy.store(items)
    proxy.exchange(b"".join(b"ms %s 1 b\r\nx\r\n" % key for key in BINARY_KEYS))
    reads = b"".join(b"mg %s b v k\r\n" % key for key in BINARY_KEYS)
    expected = proxy.exchange(reads)

    change()

    assert proxy.fetch(list(items)) == items
    assert proxy.exchange(reads) == expected
    assert expected.count(b"VA 1 ") == len(BINARY_KEYS)
    assert old.keys() == set()


@pytest.mark.needs("move")
def test_a_value_that_the_new_owner_refuses_is_used_where_it_is(rig):
    old, new = rig.memcached(options=["-I2m"]), rig.memcached()
    proxy = start(rig, [old])
    proxy.store({b"large": b"x" * 1500000, b"small": b"x"})
    resize(proxy, [new])
    assert proxy.exchange(storage(b"large", b"y", b"append")) == STORED
    assert proxy.fetch([b"large", b"small"]) == {b"large": b"x" * 1500000 + b"y", b"small": b"x"}
    assert (old.keys(), new.keys()) == ({b"large"}, {b"small"})


@pytest.mark.needs("meta")
def test_an_item_that_is_marked_stale_or_awaits_its_value_is_not_moved_as_a_good_one(pair):
    proxy, old, _, change = pair
    proxy.exchange(b"ms stale 1\r\nx\r\nmd stale I\r\nmg awaited N900\r\n")
    assert len(old.keys()) == 2
    change()
    assert proxy.fetch([b"stale", b"awaited"]) == {}
    assert old.keys() == set()


@pytest.mark.needs("meta")
def test_a_pipeline_on_one_moving_key_keeps_its_order(pair, reference, key):
    proxy, _, _, change = pair
    steps = b"get K\r\nincr K 1\r\nget K K\r\nappend K 0 0 1\r\n0\r\nmg K v\r\n" * 5
    script = steps + b"delete K\r\nget K\r\nadd K 0 0 1\r\n7\r\n" + steps
    for cache in (proxy, reference):
        cache.store({key: b"1"})
    change()
    script = script.replace(b"K", key) * 10
    assert proxy.exchange(script) == reference.exchange(script)


@pytest.mark.threaded
def test_counters_keep_counting_and_locks_stay_held_across_workers_and_resizes(rig):
    servers = rig.servers(4)
    proxy = start(rig, servers[:3], threads=3)
    counters, locks = KEYS[:40], KEYS[40:80]
    proxy.store(dict.fromkeys(counters + locks, b"100"))
    script = b"".join(b"incr %s 1 noreply\r\n" % key for key in counters)
    script += b"".join(storage(key, b"mine", b"add") for key in locks)
    rounds = [servers, servers[2:], servers[:1], servers[:3]]

    for listed in rounds:
        replies = [in_background(proxy.exchange, script * 5) for _ in range(3)]
        resize(proxy, listed, **SWEEPING)
        for reply in replies:
            assert reply.result(PATIENCE) == b"NOT_STORED\r\n" * len(locks) * 5

    assert proxy.fetch(counters) == dict.fromkeys(counters, b"%d" % (100 + len(rounds) * 15))


class MovableTraffic(Traffic):
    """Marks no item as stale and wins no token, since a move drops such items."""

    def meta_line(self, command, key, *flags, length=()):
        flags = [flag for flag in flags if flag not in (b"I", b"N900")]
        return super().meta_line(command, key, *flags, length=length)


@pytest.mark.needs("delete_by_cas")
@pytest.mark.threaded
@pytest.mark.parametrize("seed", range(3))
def test_random_traffic_gets_the_replies_of_one_memcached_through_random_resizes(rig, seed):
    reference, *servers = rig.servers(5)
    proxy = start(rig, servers[:3], threads=2)
    dice = MovableTraffic(seed, b"", flushes=False)
    clients = [MovableTraffic(10 * seed + n, b"%d:" % n, seed == 0) for n in range(seed + 1)]

    for _ in range(12):
        scripts = [client.requests(300) for client in clients]
        replies = [in_background(proxy.exchange, script) for script in scripts]
        listed = dice.random.sample(servers, dice.pick(1, 2, 3, 4))
        scheme = dice.pick("ring", "ring", "twemproxy-modula")
        resize(proxy, listed, placement=scheme, **dice.pick({}, SWEEPING, ROLLING_OUT))
        for script, reply in zip(scripts, replies):
            assert comparable(reply.result(PATIENCE)) == comparable(reference.exchange(script))


# Nothing old comes back


def test_a_change_that_is_undone_loses_nothing_and_brings_nothing_back(rig):
    servers = rig.servers(4)
    proxy = start(rig, servers[:3])
    proxy.store(OLD)
    written, deleted, read, unused = (KEYS[n::4] for n in range(4))
    resize(proxy, servers)
    proxy.store(only(NEW, written))
    delete(proxy, deleted)
    proxy.fetch(read)

    resize(proxy, servers[:3])

    assert proxy.fetch(KEYS) == only(NEW, written) | only(OLD, read + unused)
    if memcached_has("move"):
        assert servers[3].keys() == set()


def test_overlapping_changes_find_a_key_wherever_it_was_last_used(rig):
    servers = rig.servers(4)
    proxy = start(rig, servers[:1])
    expected = dict(OLD)
    proxy.store(OLD)
    for n, listed in enumerate([servers[:2], servers[1:3], servers[3:], servers[:2], servers]):
        resize(proxy, listed)
        written, deleted = dict.fromkeys(KEYS[n::11], b"%d" % n), KEYS[n + 5::11]
        proxy.store(written)
        delete(proxy, deleted)
        expected = {key: value for key, value in (expected | written).items() if key not in deleted}

    assert holders(servers, KEYS).keys() == expected.keys()
    assert proxy.fetch(KEYS) == expected


@pytest.mark.parametrize("settings", [{}, ROLLING_OUT], ids=["handover", "rollout"])
def test_a_flush_reaches_earlier_and_later_owners(pair, settings):
    proxy, old, new, change = pair
    old.store(only(OLD, KEYS[::2]))
    new.store(only(OLD, KEYS[1::2]))
    change(**settings)
    assert proxy.exchange(b"flush_all\r\n") == b"OK\r\n"
    assert proxy.fetch(KEYS) == {}
    resize(proxy, [old])
    assert proxy.fetch(KEYS) == {}


def test_when_the_handover_has_run_out_reads_stop_looking_and_writes_keep_deleting(rig):
    # With no crawler, the sweep cannot do the writes' work for them.
    old, new = rig.memcached(options=NO_CRAWLER), rig.memcached()
    proxy = start(rig, [old])
    proxy.store(OLD)
    resize(proxy, [old, new], **RUN_OUT)
    proxy.wait_for_log(f"cannot sweep server {old.address}")
    moving = [key for key, owner in proxy.locate(KEYS).items() if owner == new.address]
    assert proxy.fetch(moving) == {}
    proxy.store(only(NEW, moving[::2]))
    proxy.exchange(b"".join(b"delete %s\r\n" % key for key in moving[1::2]))

    resize(proxy, [old])

    assert proxy.fetch(moving) == only(NEW, moving[::2])


# `handover: off`

OFF = {"handover": "off", "sweep_after": "10m"}
ON_AND_OFF = pytest.mark.parametrize("settings", [{}, OFF], ids=["on", "off"])


def test_with_handover_off_keys_are_not_looked_for_and_rollout_is_ignored(pair):
    proxy, old, new, change = pair
    proxy.store(OLD)
    assert "handed over" not in change(**OFF, **ROLLING_OUT)
    assert proxy.fetch(KEYS) == {}
    proxy.store(NEW)
    assert new.fetch(KEYS) == NEW
    assert old.stat("cmd_get") == 0


def test_with_the_sweep_off_too_the_old_owner_is_forgotten(pair):
    proxy, old, _, change = pair
    proxy.store(OLD)
    change(handover="off", sweep_after="off")
    proxy.store(NEW)
    assert proxy.exchange(b"flush_all\r\n") == b"OK\r\n"
    assert old.fetch(KEYS) == OLD


@ON_AND_OFF
def test_a_server_that_is_removed_and_listed_again_serves_nothing_old(rig, settings):
    servers = rig.servers(2)
    proxy = rig.proxy(pools={"main": pool(servers, **settings)})
    proxy.store(OLD)
    stayed = list(servers[0].fetch(KEYS))
    proxy.reload_servers(servers[:1], **settings)
    proxy.store(NEW)

    proxy.reload_servers(servers, **settings)

    assert proxy.fetch(KEYS) == (only(NEW, stayed) if settings is OFF else NEW)


@ON_AND_OFF
def test_a_guest_that_was_at_home_for_a_while_is_not_served_in_the_next_outage(rig, settings):
    site = Site(rig)
    owner, stand_in = site.links
    [key] = site.keys(owner)
    site.reload(**settings)
    site.lose(owner)
    site.client.set(key, b"old")
    site.reload([stand_in], **settings)
    owner.listen()
    site.reload(**settings)
    site.wait_until_used(owner)
    site.client.set(key, b"new")
    assert owner.server.fetch([key]) == {key: b"new"}

    site.lose(owner)

    assert site.client.get(key) is None


# Changes that come from DNS


class Names:
    """Two servers on one port, and a name that points at the first."""

    def __init__(self, rig):
        self.port = rig.ports.take()
        self.servers = [rig.memcached(f"127.0.0.{n}:{self.port}") for n in (1, 2)]
        self.dns = rig.dns({"cache.test": ["127.0.0.1"]})
        self.address = f"cache.test:{self.port}"

    def point_at(self, *numbers):
        self.dns.publish({"cache.test": [f"127.0.0.{n + 1}" for n in numbers]})


@ON_AND_OFF
def test_a_name_that_goes_to_another_address_and_back(rig, settings):
    names = Names(rig)
    pools = {"main": pool([names.address], **settings)}
    proxy = rig.proxy(pools=pools, resolver=names.dns.address, admin=rig.address())

    def resolved():
        status = json.loads(fetch(proxy.config["admin"], "/status.json").text)
        return status["pools"]["main"]["servers"][0]["resolved"]

    def follow(number):
        names.point_at(number)
        proxy.reload()
        wait_until(lambda: resolved() == names.servers[number].address, "the new address")
        proxy.reload()

    written, read, unused = (KEYS[n::3] for n in range(3))
    proxy.store(OLD)
    follow(1)
    proxy.store(only(NEW, written))
    assert proxy.fetch(read) == ({} if settings is OFF else only(OLD, read))
    follow(0)
    kept = {} if settings is OFF else only(NEW, written)
    assert proxy.fetch(KEYS) == kept | only(OLD, read + unused)


@pytest.mark.needs("dump")
def test_a_server_that_joins_and_leaves_dns_costs_no_hit_even_during_its_grace(rig):
    names = Names(rig)
    entry = {"discover": names.address}
    settings = {"discover_grace": "10m"}
    proxy = rig.proxy(**main([entry], **settings), resolver=names.dns.address)
    proxy.store(OLD)
    names.point_at(0, 1)
    proxy.wait_for_log("added 127.0.0.2")
    assert proxy.fetch(KEYS[::2]) == only(OLD, KEYS[::2])
    proxy.store(only(NEW, KEYS[::3]))
    expected = OLD | only(NEW, KEYS[::3])
    assert names.servers[1].keys()

    names.point_at(0)
    proxy.wait_for_log("lost 127.0.0.2")

    assert proxy.fetch(KEYS) == expected
    proxy.store(dict.fromkeys(KEYS[::5], b"in the grace"))
    expected |= dict.fromkeys(KEYS[::5], b"in the grace")
    assert proxy.fetch(KEYS) == expected

    resize(proxy, [entry], **settings | {"discover_grace": "0s"}, **SWEEPING)
    assert proxy.fetch(KEYS) == expected
    proxy.wait_for_log(f"server {names.servers[1].address} can be switched off: it holds no")
    assert names.servers[0].fetch(KEYS) == expected


# `rollout`


def test_during_a_rollout_the_old_owner_stays_home_and_reads_move_nothing(rig):
    swap = Swap(rig, {b"here": b"old"})
    swap.begin(**ROLLING_OUT, **SWEEPING)
    swap.new.server.store({b"there": b"moved", b"written": b"moved"})

    assert swap.client.get_many([b"here", b"there"]) == {b"here": b"old", b"there": b"moved"}
    assert swap.client.ask(storage(b"written", b"+", b"append")) == STORED

    assert swap.copies(b"here") == (b"old", None)
    assert swap.copies(b"there") == (None, b"moved")
    assert swap.copies(b"written") == (None, b"moved+")


def test_the_log_says_when_the_new_routing_takes_over(pair):
    *_, change = pair
    found = re.search(r"takes over in 10m, at (\S+) UTC, and .* up to 10m", change(**ROLLING_OUT))
    said = datetime.strptime(found[1], "%H:%M:%S").replace(tzinfo=timezone.utc).timestamp()
    assert (said - time.time()) % DAY == pytest.approx(600, abs=PATIENCE)


@pytest.mark.needs("dump")
def test_the_handover_and_the_sweep_count_from_the_end_of_the_rollout(pair):
    proxy, _, new, change = pair
    proxy.store(OLD)
    began = time.monotonic()
    change(rollout="300ms", sweep_after="300ms")
    wait_until(lambda: new.fetch(KEYS), "the sweep")
    assert time.monotonic() - began > 0.6
    proxy.wait_for_log(COMPLETE)
    assert new.fetch(KEYS) == OLD


def assert_agree(proxies, expected, mark):
    """Whichever of them writes, all then read that. Updates `expected`."""
    for number, writer in enumerate(proxies):
        keys = list(expected)[number::9]
        counted, deleted, written = keys[::3], keys[1:4:3], keys[2::3]
        appends = b"".join(storage(key, b"+", b"append") for key in counted)
        assert writer.exchange(appends) == STORED * len(counted)
        delete(writer, deleted)
        writer.store(dict.fromkeys(written, mark))
        expected |= {key: expected[key] + b"+" for key in counted} | dict.fromkeys(written, mark)
        for key in deleted:
            del expected[key]
        for reader in proxies:
            assert reader.fetch(KEYS) == expected


@pytest.mark.parametrize("changes", [1, 2], ids=["one change", "overlapping changes"])
def test_proxies_that_reload_one_by_one_within_the_rollout_agree_throughout(rig, changes):
    servers = rig.servers(4)
    proxies = [start(rig, servers[:2]) for _ in range(2)]
    expected = dict(OLD)
    proxies[0].store(OLD)
    lists = [servers[1:3], servers[2:]][:changes]
    steps = [(listed, ROLLING_OUT) for listed in lists] + [(lists[-1], {})]

    for number, (listed, settings) in enumerate(steps):
        for proxy in proxies:
            resize(proxy, listed, **settings)
            assert_agree(proxies, expected, b"%d %s" % (number, proxy.address.encode()))

    if memcached_has("move"):
        assert holders(servers, KEYS) == proxies[0].locate(list(expected))


def test_a_change_that_is_undone_during_its_rollout_never_takes_keys_from_the_others(rig):
    servers = rig.servers(2)
    hasty, slow = proxies = [start(rig, servers[:1]) for _ in range(2)]
    expected = dict(OLD)
    slow.store(OLD)
    for number, listed in enumerate([servers, servers[:1]]):
        resize(hasty, listed, **ROLLING_OUT)
        assert_agree(proxies, expected, b"%d" % number)
    assert servers[1].keys() == set()
