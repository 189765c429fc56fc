"""An address is not a cache, and a new process is not an empty one."""

import base64
import json
import os
import re
import signal
import time
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest
from harness import FORGETFUL, PATIENT, RESERVED, Relay, frames, hit, pool, storage, wait_until
from harness.admin import fetch
from harness.frames import Op, Status, frame, statuses
from harness.needs import require
from harness.resize import COMPLETE, NO_CRAWLER, RUN_OUT, SWEEPING, holders, numbered, resize

pytestmark = pytest.mark.needs("dump")

OLD = numbered(200)
KEYS = list(OLD)
# The other half of the keys has no value any more.
FRESH = dict.fromkeys(KEYS[::2], b"fresh")
NAME = "cache.test"


def watched(rig, servers, **config):
    """It returns once the proxy has tried its servers, so that a later change is not a start."""
    proxy = rig.proxy(servers, admin=rig.address(), **config)
    proxy.fetch([b"unused"])
    return proxy


def status(proxy):
    return json.loads(fetch(proxy.config["admin"], "/status.json").text)


def wait_for_states(proxy, *expected):
    def states():
        return tuple(server["state"] for server in status(proxy)["pools"]["main"]["servers"])

    wait_until(lambda: states() == expected, f"the states {expected}")


def wait_for_handover(proxy):
    wait_until(lambda: not status(proxy)["earlier_owners"], "the handover to end")


def deletes(keys):
    return b"".join(b"delete %s\r\n" % key for key in keys)


class Disguise(Relay):
    """Gives whichever server is behind it the pid and the start time that the test sets."""

    def __init__(self, address, server, pid, started):
        self.pid, self.started = pid, started
        self.has_lied = False
        super().__init__(address, server)

    def _lie(self, found):
        self.has_lied = True
        numbers = self.pid, int(found[1]) - self.started, found[1]
        return b"STAT pid %d\r\nSTAT uptime %d\r\nSTAT time %s\r\n" % numbers

    def _carry(self, source, sink, direction):
        def send(piece):
            heading = rb"STAT pid \d+\r\nSTAT uptime \d+\r\nSTAT time (\d+)\r\n"
            sink.sendall(re.sub(heading, self._lie, piece))

        super()._carry(source, SimpleNamespace(sendall=send, shutdown=sink.shutdown), direction)


def disguise(rig, server, pid, started):
    return closing(Disguise(rig.address(), server, pid, started))


def an_hour_ago():
    return int(time.time()) - 3600


# One memcached under two addresses


def assert_holds_keys_and_locks(proxy):
    # Half of the keys stay unused, for a sweep or a purge to find.
    locks = KEYS[::2]
    attempts = b"".join(storage(key, b"second holder", b"add") for key in locks)
    assert proxy.exchange(attempts) == b"NOT_STORED\r\n" * len(locks)
    assert proxy.fetch(locks) == {key: OLD[key] for key in locks}


@pytest.mark.parametrize("settings", [SWEEPING, FORGETFUL], ids=["swept", "forgetful"])
@pytest.mark.parametrize("name", [{}, {"name": "a"}], ids=["unnamed", "named"])
@pytest.mark.parametrize("old_address", ["open", "closed"])
@pytest.mark.parametrize("new_address", ["port", "unix"])
def test_respelling_a_server_loses_no_key_or_lock(rig, new_address, old_address, name, settings):
    server = rig.memcached(rig.address("unix" if new_address == "unix" else "ipv4"))
    if old_address == "closed" and server.stat("pid") < 100:
        pytest.skip("with one address closed, a container's first pids prove nothing")
    before, after = rig.relay(server), server if new_address == "unix" else rig.relay(server)
    # An unnamed server trades keys with the others, which only a handover can follow.
    others = rig.servers(1 if name or settings is SWEEPING else 0)
    settings = PATIENT | settings
    proxy = watched(rig, [{"address": before.address, **name}, *others], settings=settings)
    proxy.store(OLD)
    if old_address == "closed":
        before.refuse()
        proxy.wait_for_log(f"server {before.address} is out")
    resize(proxy, [{"address": after.address, **name}, *others], **settings)
    assert_holds_keys_and_locks(proxy)
    wait_for_handover(proxy)
    before.close()
    assert proxy.fetch(KEYS) == OLD
    assert len(holders([server, *others], KEYS)) == len(KEYS)


def test_a_respelling_can_be_undone_during_its_handover(rig):
    server, other = rig.servers(2)
    proxy = watched(rig, [server, other])
    proxy.store(OLD)
    resize(proxy, [rig.relay(server), other])
    assert_holds_keys_and_locks(proxy)
    resize(proxy, [server, other], **SWEEPING)
    wait_for_handover(proxy)
    assert proxy.fetch(KEYS) == OLD


def test_a_server_that_is_listed_under_two_addresses_loses_no_key(rig):
    server = rig.memcached()
    alias = rig.relay(server)
    proxy = watched(rig, [server])
    proxy.store(OLD)
    for servers in [server, alias], [alias]:
        resize(proxy, servers, **SWEEPING)
        assert_holds_keys_and_locks(proxy)
        wait_for_handover(proxy)
    assert proxy.fetch(KEYS) == OLD


@pytest.mark.parametrize("outage", ["after", "before"])
def test_a_discovered_server_that_gets_another_address_loses_no_key(rig, outage):
    server, port = rig.memcached(), rig.ports.take()
    if outage == "before" and server.stat("pid") < 100:
        pytest.skip("with one address closed, a container's first pids prove nothing")
    old, new = (Relay(f"127.0.0.{n}:{port}", server) for n in (2, 3))
    with closing(old), closing(new):
        dns = rig.dns({NAME: ["127.0.0.2"]})
        entries = [{"discover": f"{NAME}:{port}"}]
        proxy = watched(rig, entries, resolver=dns.address, settings={"discover_grace": "10m"})
        wait_for_states(proxy, "up")
        proxy.store(OLD)
        if outage == "before":
            old.refuse()
            wait_for_states(proxy, "out")
            proxy.exchange(deletes(FRESH))
        dns.publish({NAME: ["127.0.0.3"]})
        proxy.reload()
        proxy.wait_for_log("are the same memcached")
        if outage == "after":
            old.refuse()
        proxy.wait_for_log(f"server {old.address} is out")
        proxy.store(FRESH)
        resize(proxy, entries, discover_grace="1ms", **RUN_OUT)
        proxy.wait_for_log(f"address {old.address} is no longer used")
        wait_for_handover(proxy)
        assert proxy.fetch(KEYS) == OLD | FRESH


def test_a_respelt_server_still_tells_its_old_items_from_new_ones(rig):
    # It cannot list, so its old items stay.
    server = rig.memcached(options=["-X"])
    server.store(OLD)
    proxy = watched(rig, rig.servers(1))
    resize(proxy, [rig.relay(server)], **RUN_OUT)
    wait_for_handover(proxy)
    proxy.store(FRESH)
    resize(proxy, [server], **RUN_OUT)
    proxy.wait_for_log("is no longer used")
    # A reload queues behind that change.
    proxy.reload()
    assert proxy.fetch(KEYS) == FRESH


def test_a_new_address_that_is_slow_to_be_identified_is_known_for_a_twin(rig):
    """Meanwhile the old address leaves, and an unrelated server comes."""
    server, unrelated = rig.servers(2)
    old, quick, slow = (rig.relay(server) for _ in range(3))
    proxy = watched(rig, [old], settings=PATIENT)
    proxy.store(OLD)
    last_step = b"delete %stwin:" % RESERVED
    slow.stall(last_step)
    quick.hold()
    resize(proxy, [quick, slow], **PATIENT)
    wait_until(lambda: slow.is_holding(last_step), "the slow address to find the old one")
    quick.release()
    proxy.wait_for_log(f"address {old.address} is no longer used")
    pools = {**proxy.config["pools"], "other": pool([unrelated], **SWEEPING)}
    proxy.reload(pools=pools, routes=[{"prefix": "other:", "pool": "other"}])
    slow.release()
    proxy.wait_for_probes()
    proxy.reload(pools={**pools, "main": pool([slow], **PATIENT, **SWEEPING)})
    wait_for_handover(proxy)
    assert proxy.fetch(KEYS) == OLD


def test_what_a_server_missed_stays_stale_under_its_new_address(rig):
    server = rig.memcached()
    before = rig.relay(server)
    proxy = watched(rig, [before])
    proxy.store(OLD)
    before.refuse()
    wait_for_states(proxy, "out")
    proxy.exchange(deletes(FRESH))
    resize(proxy, [server])
    assert proxy.fetch(list(FRESH)) == {}


@pytest.mark.parametrize("pid", [1, 4321])
@pytest.mark.parametrize("change", ["added", "swapped"])
def test_two_servers_with_one_pid_and_start_time_are_not_confused(rig, pid, change):
    one, two = rig.servers(2)
    two.store(OLD)
    started = an_hour_ago()
    with disguise(rig, one, pid, started) as first, disguise(rig, two, pid, started) as second:
        proxy = watched(rig, [first])
        proxy.store(FRESH)
        resize(proxy, [first, second] if change == "added" else [second], **SWEEPING)
        assert proxy.fetch(KEYS[1::2]) == {}
        wait_for_handover(proxy)
        assert first.has_lied and second.has_lied
        assert proxy.fetch(KEYS) == FRESH
        behind = {first.address: one.address, second.address: two.address}
        owners = {key: behind[address] for key, address in proxy.locate(list(FRESH)).items()}
        wait_until(lambda: b"old" not in b"".join(two.fetch(KEYS).values()), "the purge")
        assert holders([one, two], KEYS) == owners


# One address for two memcacheds


@pytest.mark.parametrize("moment", ["at_once", "later"])
def test_an_address_that_leads_to_an_older_server_does_not_serve_its_items(rig, moment):
    first, stranger = rig.servers(2)
    stranger.store(OLD)
    with disguise(rig, first, 1000, an_hour_ago()) as link:
        proxy = rig.proxy([link])
        proxy.wait_for_probes()
        client = proxy.connect()
        client.set(KEYS[0], b"fresh")
        proxy.freeze()
        link.server, link.pid = stranger, 2000
        link.cut()
        if moment == "at_once":
            client.send(b"get %s\r\n" % KEYS[0] * 3)
        proxy.thaw()
        if moment == "at_once":
            assert [client.reply() for _ in range(3)] == [b"END\r\n"] * 3
        proxy.wait_for_log(f"{link.address} now leads to a memcached that was already running")
        assert proxy.fetch(KEYS) == {}
        wait_until(lambda: client.ask(storage(b"k", b"v")) == b"STORED\r\n", "a set to work")
        proxy.store(FRESH)
        assert proxy.fetch(KEYS) == FRESH


def test_a_name_that_leads_to_another_server_does_not_serve_its_items(rig):
    port = rig.ports.take()
    _, stranger = (rig.memcached(f"127.0.0.{n}:{port}") for n in (2, 3))
    stranger.store(OLD)
    dns = rig.dns({NAME: ["127.0.0.2"]})
    proxy = watched(rig, [f"{NAME}:{port}"], resolver=dns.address)
    proxy.store(FRESH)
    dns.publish({NAME: ["127.0.0.3"]})
    proxy.reload()
    wait_until(lambda: stranger.address in proxy.peers(), "the proxy to follow the name")
    assert proxy.fetch(KEYS) == FRESH


# Servers that join


def grown_by(rig, newcomer, **settings):
    """A proxy whose pool had FRESH on one server, and has just been given a second."""
    first = rig.memcached()
    proxy = watched(rig, [first])
    proxy.store(FRESH)
    resize(proxy, [first, newcomer], **settings)
    return proxy


@pytest.mark.parametrize(
    "kind",
    [(), ("-X",), NO_CRAWLER, ("-C",), ("-X", "-C"), "1.6.45", "1.6.12", "1.6.9", "1.4.39"],
    ids=lambda kind: "".join(kind) or "plain",
)
def test_what_a_server_held_before_it_joined_is_not_served(rig, kind):
    if isinstance(kind, str):
        require("1.6.18")
    newcomer = rig.dialect(kind) if isinstance(kind, str) else rig.memcached(options=kind)
    newcomer.store(OLD)
    proxy = grown_by(rig, newcomer)
    assert proxy.fetch(KEYS) == FRESH
    assert proxy.fetch(KEYS) == FRESH
    renewed = dict.fromkeys(KEYS, b"renewed")
    proxy.store(renewed)
    assert proxy.fetch(KEYS) == renewed


@pytest.mark.parametrize("settings", [FORGETFUL, RUN_OUT], ids=["forgetful", "run_out"])
@pytest.mark.parametrize("options", [(), ("-X",)], ids=["plain", "-X"])
def test_old_items_are_not_served_without_a_handover_either(rig, options, settings):
    newcomer = rig.memcached(options=options)
    newcomer.store(OLD)
    proxy = grown_by(rig, newcomer, **settings)
    wait_for_handover(proxy)
    assert proxy.fetch(KEYS).items() < FRESH.items()


@pytest.mark.needs("1.6.13")
def test_no_command_finds_an_old_item(rig):
    absent = {
        b"gets %s\r\n": b"END\r\n",
        b"gat 0 %s\r\n": b"END\r\n",
        b"mg %s v\r\n": b"EN\r\n",
        b"ma %s\r\n": b"NF\r\n",
        b"incr %s 1\r\n": b"NOT_FOUND\r\n",
        b"touch %s 0\r\n": b"NOT_FOUND\r\n",
        storage(b"%s", b"2", b"append"): b"NOT_STORED\r\n",
        storage(b"%s", b"2", b"replace"): b"NOT_STORED\r\n",
        storage(b"%s", b"2", b"add"): b"STORED\r\n",
    }
    # It cannot list, so no purge takes the items before the requests come.
    newcomer = rig.memcached(options=["-X"])
    newcomer.store(dict.fromkeys(KEYS, b"1"))
    proxy = watched(rig, rig.servers(1))
    resize(proxy, [newcomer])
    client = proxy.connect()
    assert {request: client.ask(request % key) for request, key in zip(absent, KEYS)} == absent


@pytest.mark.parametrize("options", [(), ("-X",)], ids=["plain", "-X"])
def test_a_sweep_moves_keys_over_old_items(rig, options):
    newcomer = rig.memcached(options=options)
    newcomer.store(OLD)
    proxy = grown_by(rig, newcomer, **SWEEPING)
    proxy.wait_for_log(COMPLETE)
    assert proxy.fetch(KEYS) == FRESH


def test_old_items_are_not_handed_on_when_the_newcomer_leaves_again(rig):
    newcomer = rig.memcached(options=NO_CRAWLER)
    newcomer.store(OLD)
    proxy = grown_by(rig, newcomer)
    wait_for_states(proxy, "up", "up")
    resize(proxy, rig.servers(1))
    assert proxy.fetch(KEYS) == FRESH


def test_a_server_that_is_down_when_it_joins_does_not_serve_old_items(rig):
    newcomer = rig.memcached()
    newcomer.store(OLD)
    link = rig.relay(newcomer)
    link.refuse()
    proxy = grown_by(rig, link)
    wait_for_states(proxy, "up", "out")
    link.listen()
    wait_for_states(proxy, "up", "up")
    assert proxy.fetch(KEYS) == FRESH


def test_a_server_that_dns_adds_does_not_serve_old_items(rig):
    port = rig.ports.take()
    _, newcomer = (rig.memcached(f"127.0.0.{n}:{port}") for n in (2, 3))
    newcomer.store(OLD)
    dns = rig.dns({NAME: ["127.0.0.2"]})
    proxy = watched(rig, [{"discover": f"{NAME}:{port}"}], resolver=dns.address)
    proxy.store(FRESH)
    dns.publish({NAME: ["127.0.0.2", "127.0.0.3"]})
    proxy.reload()
    wait_for_states(proxy, "up", "up")
    assert proxy.fetch(KEYS) == FRESH


def test_the_marker_of_an_earlier_join_does_not_vouch_for_items(rig):
    first, second = rig.servers(2)
    proxy = watched(rig, [first], settings=FORGETFUL)
    resize(proxy, [first, second], **FORGETFUL)
    proxy.store(OLD)
    resize(proxy, [first], **FORGETFUL)
    wait_for_handover(proxy)
    proxy.exchange(deletes(KEYS))
    assert second.fetch(KEYS)
    resize(proxy, [first, second], **FORGETFUL)
    assert proxy.fetch(KEYS) == {}


def test_a_marker_from_before_a_restart_does_not_vouch_for_items(rig):
    first, second = rig.servers(2)
    proxy = watched(rig, [first])
    resize(proxy, [first, second])
    proxy.store(OLD)
    proxy.stop()
    proxy = watched(rig, [first])
    proxy.exchange(deletes(KEYS))
    proxy.store(FRESH)
    assert second.fetch(KEYS)
    resize(proxy, [first, second])
    assert proxy.fetch(KEYS) == FRESH


@pytest.mark.parametrize("address", ["same", "other"])
def test_a_marker_from_before_a_server_left_does_not_vouch_for_items(rig, address):
    """The proxy that sees it return is not the one that saw it join."""
    first, second = rig.servers(2)
    proxy = watched(rig, [first, second], settings=FORGETFUL)
    proxy.wait_for_probes()
    peer = watched(rig, [first])
    resize(peer, [first, second])
    peer.store(OLD)
    peer.stop()
    resize(proxy, [first], **FORGETFUL)
    proxy.exchange(deletes(KEYS))
    assert second.fetch(KEYS)
    resize(proxy, [second if address == "same" else rig.relay(second)], **FORGETFUL)
    assert proxy.fetch(KEYS) == {}


@pytest.mark.parametrize("count", [1, 2])
def test_the_marker_of_another_pool_does_not_vouch_for_items(rig, count):
    ours, theirs, *newcomers = rig.servers(2 + count)
    proxy, stranger = watched(rig, [ours]), watched(rig, [theirs])
    for last in range(count):
        resize(stranger, [theirs, *newcomers[: last + 1]])
    stranger.store(OLD)
    stranger.stop()
    proxy.store(FRESH)
    resize(proxy, [ours, *newcomers])
    assert proxy.fetch(KEYS) == FRESH


@pytest.mark.parametrize("value", [b"", b"1 2", b"x" * 2000], ids=["empty", "short", "long"])
def test_a_marker_that_cannot_be_read_does_not_vouch_for_items(rig, value):
    newcomer = rig.memcached()
    newcomer.store({RESERVED + b"joined": value} | OLD)
    assert grown_by(rig, newcomer).fetch(KEYS) == FRESH


def test_a_marker_from_a_clock_that_is_ahead_vouches_for_only_one_join(rig):
    first, second = rig.servers(2)
    proxy, peer = watched(rig, [first], settings=FORGETFUL), watched(rig, [first])
    resize(peer, [first, second])
    peer.store(OLD)
    key = RESERVED + b"joined"
    stamp, rest = second.fetch([key])[key].split(b" ", 1)
    second.store({key: b"%d %s" % (int(stamp) + 3600 * 10**6, rest)})
    resize(proxy, [second], **FORGETFUL)
    assert proxy.fetch(KEYS) == second.fetch(KEYS) != {}
    resize(proxy, [first, second], **FORGETFUL)
    resize(proxy, [first], **FORGETFUL)
    resize(proxy, [second], **FORGETFUL)
    assert proxy.fetch(KEYS) == {}


@pytest.mark.parametrize("settings", [{}, FORGETFUL], ids=["default", "forgetful"])
@pytest.mark.parametrize("difference", ["address", "order"])
def test_proxies_that_list_a_pool_differently_share_a_marker(rig, difference, settings):
    first, second, newcomer = rig.servers(3)
    early = watched(rig, [first, second])
    late = watched(rig, [rig.relay(first)] if difference == "address" else [second, first])
    for proxy in early, late:
        proxy.wait_for_probes()
    resize(early, [newcomer])
    early.store(FRESH)
    resize(late, [newcomer], **settings)
    assert late.fetch(KEYS) == FRESH


@pytest.fixture
def persistent(rig):
    require("memory_file")
    return rig.memcached(options=["-e", str(rig.directory / "memory")])


def stop_and_save(server):
    pid = server.stat("pid")
    os.kill(pid, signal.SIGUSR1)
    wait_until(lambda: psutil.Process(pid).status() == psutil.STATUS_ZOMBIE, "memcached to exit")
    server.kill()
    # It discards a file that was saved in the second of its start.
    stopped = int(time.time())
    wait_until(lambda: time.time() > stopped + 1.05, "the next second")


def test_a_server_that_returns_from_its_memory_file_does_not_serve_deleted_keys(rig, persistent):
    other = rig.memcached()
    proxy = watched(rig, [other, persistent])
    proxy.store(OLD)
    stop_and_save(persistent)
    resize(proxy, [other])
    proxy.exchange(deletes(KEYS))
    resize(proxy, [other], **RUN_OUT)
    wait_for_handover(proxy)
    persistent.start()
    assert persistent.fetch(KEYS)
    resize(proxy, [other, persistent])
    assert proxy.fetch(KEYS) == {}


def test_a_listed_server_that_restarts_from_its_memory_file_keeps_what_is_current(rig, persistent):
    proxy = watched(rig, [persistent])
    proxy.store(OLD)
    stop_and_save(persistent)
    wait_for_states(proxy, "out")
    proxy.exchange(deletes(KEYS[::2]))
    persistent.start()
    wait_for_states(proxy, "up")
    assert proxy.fetch(KEYS) == {key: OLD[key] for key in KEYS[1::2]}


@pytest.mark.parametrize(
    "settings",
    [{}, {"handover": "off"}, {"sweep_after": "off"}, FORGETFUL | {"failover": "none"}],
    ids=["default", "no_handover", "no_sweep", "plain_ring"],
)
def test_losing_a_new_server_does_not_bring_back_overwritten_values(rig, settings):
    """A plain ring that fails over does bring them back, as the guarantees say."""
    first, second = rig.servers(2)
    proxy = watched(rig, [first], settings=settings)
    proxy.store(OLD)
    resize(proxy, [first, second], **settings)
    proxy.store(dict.fromkeys(KEYS, b"new"))
    second.kill()
    wait_for_states(proxy, "up", "out")
    assert set(proxy.fetch(KEYS).values()) == {b"new"}


@pytest.mark.parametrize("options", [(), ("-X",)], ids=["plain", "-X"])
@pytest.mark.parametrize("held", [{}, OLD], ids=["empty", "used"])
def test_a_proxy_that_reloads_later_keeps_what_another_has_moved(rig, held, options):
    first, newcomer = rig.memcached(), rig.memcached(options=options)
    newcomer.store(held)
    early, late = watched(rig, [first]), watched(rig, [first])
    early.store(FRESH)
    resize(early, [newcomer], **SWEEPING)
    early.wait_for_log(COMPLETE)
    assert first.fetch(KEYS) == {}

    resize(late, [newcomer], **SWEEPING)
    late.wait_for_log(COMPLETE)
    if held and not options:
        late.wait_for_log(f"server {newcomer.address} is purged")
    assert late.fetch(KEYS) == FRESH
    assert early.fetch(KEYS) == FRESH


# Servers that are adopted


def assert_is_adopted(proxy, server, address=None):
    assert proxy.connect(address).get_many(KEYS) == OLD
    assert server.fetch(KEYS) == OLD
    assert (server.stat("cmd_set"), server.stat("delete_hits")) == (len(OLD), 0)
    assert [line for line in proxy.log() if "purg" in line or "joined" in line] == []


@pytest.fixture
def warm(rig):
    server = rig.memcached()
    server.store(OLD)
    return server


def test_a_server_that_is_there_at_the_start_is_adopted(rig, warm):
    proxy = rig.proxy([warm])
    proxy.reload()
    assert_is_adopted(proxy, warm)


def test_a_server_that_is_down_at_the_start_is_adopted(rig, warm):
    link = rig.relay(warm)
    link.refuse()
    proxy = watched(rig, [link])
    wait_for_states(proxy, "out")
    link.listen()
    wait_for_states(proxy, "up")
    assert_is_adopted(proxy, warm)


@pytest.mark.parametrize("is_late", [False, True], ids=["prompt", "late"])
@pytest.mark.parametrize("kind", ["address", "discover", "discover_srv"])
def test_a_server_in_the_first_answer_of_dns_is_adopted(rig, warm, kind, is_late):
    service = f"_memcache._tcp.{NAME}"
    records = {NAME: ["127.0.0.1"]}, [f"--srv-host={service},{NAME},{warm.port}"]
    dns = rig.dns({}) if is_late else rig.dns(*records)
    entry = {kind: service if kind == "discover_srv" else f"{NAME}:{warm.port}"}
    proxy = watched(rig, [entry], resolver=dns.address)
    if is_late:
        dns.restart(records[0], *records[1])
        proxy.reload()
    wait_for_states(proxy, "up")
    assert_is_adopted(proxy, warm)


def test_a_new_pool_with_a_new_listener_is_adopted(rig, warm):
    proxy = watched(rig, rig.servers(1))
    address = rig.address()
    proxy.reload(
        listen=[proxy.address, {"address": address, "pool": "warm"}],
        pools={**proxy.config["pools"], "warm": pool([warm])},
    )
    assert_is_adopted(proxy, warm, address)


def test_a_new_pool_that_takes_keys_by_a_route_has_joined(rig, warm):
    proxy = watched(rig, rig.servers(1))
    proxy.store(FRESH)
    proxy.reload(
        routes=[{"prefix": "key:", "pool": "warm"}],
        pools={**proxy.config["pools"], "warm": pool([warm])},
    )
    assert proxy.fetch(KEYS) == FRESH


# mcring's own items


@pytest.fixture
def marked(rig, warm):
    """A proxy whose one server has a marker. The test must leave that as it is."""
    proxy = watched(rig, rig.servers(1))
    resize(proxy, [warm])
    proxy.wait_for_log(f"server {warm.address} is purged")
    [key] = warm.keys(own=True)
    before = warm.exchange(b"gets %s\r\n" % key)
    yield proxy, key
    assert before.startswith(b"VALUE ") and warm.exchange(b"gets %s\r\n" % key) == before
    assert warm.keys(own=True) == {key}


REFUSED = b"CLIENT_ERROR this key is reserved by mcring\r\n"


def test_text_commands_do_not_reach_a_marker(marked):
    proxy, key = marked
    client = proxy.connect()
    client.set(b"k", b"v")
    for verb in b"get", b"gets", b"gat -1", b"gats -1":
        assert client.ask(b"%s %s\r\n" % (verb, key)) == b"END\r\n"
    assert client.ask(b"get %s k %s\r\n" % (key, key)) == hit(b"k", b"v") + b"END\r\n"
    writes = [storage(key, b"1", verb) for verb in b"set add replace append prepend".split()]
    writes += [storage(key, b"1", b"cas", b" 1"), storage(RESERVED + b"other", b"1")]
    writes += [line % key for line in (b"delete %s\r\n", b"incr %s 1\r\n", b"touch %s -1\r\n")]
    assert [client.ask(write) for write in writes] == [REFUSED] * len(writes)
    client.send(storage(key, b"1", tail=b" noreply") + b"delete %s noreply\r\n" % key)
    assert client.get(b"k") == b"v"


@pytest.mark.needs("meta")
@pytest.mark.parametrize("flag", [b"", b" b"], ids=["plain", "base64"])
def test_meta_commands_do_not_reach_a_marker(marked, flag):
    proxy, key = marked
    spell = base64.b64encode if flag else bytes
    client = proxy.connect()
    for read in b"mg %s v f c%s\r\n", b"mg %s T-1%s\r\n", b"me %s%s\r\n":
        assert client.ask(read % (spell(key), flag)) == b"EN\r\n"
    for write in b"ms %s 1%s\r\n1\r\n", b"md %s%s\r\n", b"md %s I q%s\r\n", b"ma %s N0%s\r\n":
        assert client.ask(write % (spell(key), flag)) == REFUSED
    assert client.ask(b"mg %s N30%s\r\n" % (spell(RESERVED + b"other"), flag)) == b"EN\r\n"
    assert client.ask(b"mg %s v q%s\r\nmn\r\n" % (spell(key), flag)) == b"MN\r\n"


def test_binary_commands_do_not_reach_a_marker(marked):
    proxy, key = marked
    reads = [frame(Op.GET, key), frame(Op.GETK, key), frames.touch(Op.GAT, key, 1)]
    assert statuses(proxy, *reads) == [Status.NOT_FOUND] * len(reads)
    assert frames.multi_get(proxy, [key]) == {}
    writes = [frames.store(op, key, b"1") for op in (Op.SET, Op.SETQ, Op.REPLACE, Op.APPEND)]
    writes += [frame(Op.DELETE, key), frames.touch(Op.TOUCH, key, 1), frames.count(Op.INCR, key)]
    writes += [frames.store(Op.ADD, RESERVED + b"a b", b"1")]
    results = statuses(proxy, *writes)
    assert len(results) == len(writes) and Status.OK not in results


def test_a_sweep_leaves_a_marker_where_it_is(rig, marked, warm):
    proxy, key = marked
    successor = rig.memcached()
    proxy.store(FRESH)
    resize(proxy, [successor], **SWEEPING)
    proxy.wait_for_log(f"server {warm.address} can be switched off: it holds no more keys")
    assert successor.keys() == set(FRESH)
    assert successor.exchange(b"get %s\r\n" % key) != warm.exchange(b"get %s\r\n" % key)
