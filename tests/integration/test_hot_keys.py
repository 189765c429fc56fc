"""`hot_key_ttl`: the proxy answers hot keys by itself, and hides no write that it has carried."""

import itertools
import json

import pytest
from harness import PATIENCE, hit, in_background, pool, storage, wait_until, zones
from harness.admin import Metrics

pytestmark = pytest.mark.needs("meta")

END = b"END\r\n"
LONG = {"hot_key_ttl": "1h"}


def start(rig, settings=LONG, **config):
    server = rig.memcached()
    return rig.proxy([server], settings=settings, admin=rig.address(), **config), server


def hits(proxy):
    return Metrics(proxy.config["admin"]).total("hot_key_hits_total")


def heat(proxy, client, key=b"hot"):
    """Returns once the client's worker answers the key by itself."""
    before = hits(proxy)
    wait_until(lambda: client.get_many([key] * 64) and hits(proxy) > before, "the key to be held")


def ask_held(proxy, client, request, key=b"hot"):
    def attempt():
        heat(proxy, client, key)
        before = hits(proxy)
        reply = client.ask(request)
        return hits(proxy) > before and reply

    return wait_until(attempt, "an answer from the copy")


@pytest.mark.parametrize("has_zones", [False, True], ids=["plain", "zones"])
def test_few_reads_of_a_hot_key_reach_a_server_and_all_reads_of_others_do(rig, has_zones):
    servers = rig.servers(1 + has_zones)
    if has_zones:
        proxy = zones.start(rig, {"a": servers[:1], "b": servers[1:]}, LONG)
    else:
        proxy = rig.proxy(servers, settings=LONG)
    cold = {b"cold%d" % n: b"old" for n in range(3000)}
    proxy.store({b"hot": b"v", **cold})
    client = proxy.connect()
    before = sum(server.stat("get_hits") for server in servers)

    for key in cold:
        assert client.get_many([b"hot", key]) == {b"hot": b"v", key: b"old"}
    reached = sum(server.stat("get_hits") for server in servers) - before
    assert len(cold) < reached < len(cold) * 1.05


def test_without_the_setting_nothing_is_held(rig):
    proxy, server = start(rig, {})
    client = proxy.connect()
    for number in range(5):
        server.store({b"hot": b"%d" % number})
        assert client.get_many([b"hot"] * 100) == {b"hot": b"%d" % number}
    assert hits(proxy) == 0


@pytest.mark.threaded
@pytest.mark.parametrize(
    "write, value",
    [
        (storage(b"hot", b"2"), b"2"),
        (storage(b"hot", b"0", b"append"), b"10"),
        (b"incr hot 2\r\n", b"3"),
        (b"delete hot\r\n", None),
        (b"md aG90 b\r\n", None),
        (b"touch hot -1\r\n", None),
        (b"gat -1 hot\r\n", None),
        (b"mg hot T-1\r\n", None),
        (b"flush_all\r\n", None),
    ],
    ids=lambda case: case and case.split()[0].decode(),
)
def test_a_write_on_another_thread_is_seen_at_once(rig, write, value):
    proxy, _ = start(rig, threads=2)
    reader, writer = proxy.connect(), proxy.connect()
    writer.set(b"hot", b"1")
    heat(proxy, reader)
    writer.ask(write)
    assert reader.get(b"hot") == value


@pytest.mark.threaded
def test_no_reader_falls_behind_a_busy_writer(rig):
    proxy, _ = start(rig, threads=3)
    writer, *readers = (proxy.connect() for _ in range(3))
    writer.set(b"hot", b"0")
    acknowledged = [0]

    def read(client):
        while (least := acknowledged[0]) is not None:
            assert int(client.get_many([b"hot"] * 8)[b"hot"]) >= least

    jobs = [in_background(read, client) for client in readers]
    for number in itertools.count(1):
        # The writer's own pipeline is in order too.
        writer.send(storage(b"hot", b"%d" % number) + b"get hot\r\n")
        assert writer.reply() == b"STORED\r\n"
        acknowledged[0] = number
        assert writer.reply() == hit(b"hot", b"%d" % number) + END
        if any(job.done() for job in jobs) or (number % 500 == 0 and hits(proxy) > 0):
            break
    acknowledged[0] = None
    for job in jobs:
        job.result(PATIENCE)


def test_a_copy_that_was_fetched_before_a_write_ended_is_not_used(rig):
    server = rig.memcached()
    relay = rig.relay(server)
    proxy = rig.proxy([relay], settings=LONG, admin=rig.address(), threads=2)
    reader, writer = proxy.connect(), proxy.connect()
    writer.set(b"hot", b"old")
    relay.stop_at(b"new", lambda: writer.send(storage(b"hot", b"new")))
    for _ in range(3):
        assert reader.get_many([b"hot"] * 64) == {b"hot": b"old"}
    relay.release()
    assert writer.reply() == b"STORED\r\n"
    assert reader.get(b"hot") == b"new"


def test_a_write_elsewhere_is_seen_when_the_copy_runs_out(rig):
    proxy, server = start(rig, {"hot_key_ttl": "200ms"})
    client = proxy.connect()
    client.set(b"hot", b"old")
    heat(proxy, client)
    server.store({b"hot": b"new"})
    wait_until(lambda: client.get_many([b"hot"] * 64) == {b"hot": b"new"}, "the new value")


@pytest.mark.parametrize("ending", [b"touch hot 3\r\n", b"flush_all 3\r\n"], ids=ascii)
def test_a_copy_does_not_outlive_its_item(rig, ending):
    proxy, server = start(rig)
    client = proxy.connect()
    client.set(b"hot", b"v")
    heat(proxy, client)
    client.ask(ending)
    proxy.upgrade()

    def has_ended():
        client.get_many([b"hot"] * 64)
        return not server.fetch([b"hot"])

    wait_until(has_ended, "the item to end")
    assert client.get(b"hot") is None


def test_a_copy_gives_the_bytes_that_the_server_would(rig):
    routes = [{"prefix": "/app/", "pool": "main", "strip": True}]
    proxy, server = start(rig, routes=routes)
    client = proxy.connect()
    assert client.ask(b"set hot 4000000000 0 4\r\na\r\nb\r\n") == b"STORED\r\n"
    for request in (b"get hot", b"mg hot", b"mg hot v q", b"mg hot t s k Oabc f v u"):
        assert ask_held(proxy, client, request + b"\r\n") == server.exchange(request + b"\r\n")
    assert ask_held(proxy, client, b"mg /app/hot k\r\n") == b"HD k/app/hot\r\n"
    assert ask_held(proxy, client, b"get /app/hot\r\n").startswith(b"VALUE /app/hot 4000000000 4")


def test_a_read_that_needs_a_cas_number_or_changes_the_item_goes_through(rig):
    proxy, server = start(rig)
    client = proxy.connect()
    client.set(b"hot", b"old")
    for number, request in enumerate([b"gets hot", b"mg hot v c", b"gat 0 hot", b"mg hot v T0"]):
        heat(proxy, client)
        server.store({b"hot": b"value%d" % number})
        assert b"value%d" % number in client.ask(request + b"\r\n")


def test_the_proxy_does_not_keep_the_right_to_refill_a_stale_item(rig):
    proxy, server = start(rig)
    client = proxy.connect()
    client.set(b"hot", b"v")
    assert client.ask(b"md hot I\r\n") == b"HD\r\n"
    assert client.get_many([b"hot"] * 40)
    wait_until(lambda: server.stat("get_hits") > 1, "the proxy's own read")
    wait_until(lambda: b"W" in client.ask(b"mg hot\r\n"), "a client to win")
    assert hits(proxy) == 0


@pytest.mark.parametrize("has_zones", [False, True], ids=["plain", "zones"])
def test_a_stale_item_is_dropped_if_its_server_cannot_take_back_the_right_to_refill(rig, has_zones):
    servers = [rig.dialect("1.6.12") for _ in range(1 + has_zones)]
    if has_zones:
        client = zones.start(rig, {"a": servers[:1], "b": servers[1:]}, LONG).connect()
    else:
        client = rig.proxy(servers, settings=LONG).connect()
    client.set(b"hot", b"v")
    assert client.ask(b"md hot I\r\n").startswith(b"HD")
    wait_until(lambda: not client.get_many([b"hot"] * 40), "the item to be dropped")


def test_pools_hold_their_own_keys_and_users_their_own_rights(rig):
    first, second = rig.servers(2)
    addresses = [rig.address() for _ in range(3)]
    proxy = rig.proxy(
        pools={"a": pool([first], **LONG), "b": pool([second], **LONG)},
        users={"app": {"password": "secret"}, "other": {"password": "x", "prefixes": ["other"]}},
        listen=[
            {"address": address, "pool": name, "user": user}
            for address, name, user in zip(addresses, "aba", ["app", "app", "other"])
        ],
        admin=rig.address(),
    )
    a, b, stranger = map(proxy.connect, addresses)
    a.set(b"hot", b"a")
    b.set(b"hot", b"b")
    heat(proxy, a)
    assert b.get(b"hot") == b"b"
    assert stranger.ask(b"get hot\r\n") == b"CLIENT_ERROR access denied\r\n"


def test_a_reload_turns_it_on_and_off(rig):
    proxy, server = start(rig, {})
    client = proxy.connect()
    client.set(b"hot", b"old")
    proxy.reload_servers([server], **LONG)
    heat(proxy, client)
    proxy.reload_servers([server])
    server.store({b"hot": b"new"})
    assert client.get(b"hot") == b"new"


def test_copies_take_a_bounded_amount_of_memory_and_give_it_back(rig):
    proxy, server = start(rig, limits={"memory": "16MB"})
    items = {b"hot%d" % n: bytes(100_000) for n in range(60)}
    server.store(items)
    client = proxy.connect()
    for key in items:
        assert client.ask(b"mg %s q\r\n" % key * 32) == b"HD\r\n"
        client.read(len(b"HD\r\n") * 31)
        assert client.get(key) == items[key]
        assert int(client.stats()["buffered_bytes"]) < 3 << 20
    assert hits(proxy) > 0
    wait_until(lambda: proxy.stat("buffered_bytes") < 200_000, "the keys to cool")


def test_top_shows_which_keys_are_held(rig):
    proxy, _ = start(rig, control=rig.address("unix"))
    client = proxy.connect()
    proxy.store({b"hot": b"v", b"counted": b"v"})
    heat(proxy, client)

    def top(*options):
        job = in_background(zones.command, proxy, "top", "--seconds=0.2", *options)
        while not job.done():
            client.get_many([b"hot"] * 16)
            client.ask(b"gets counted\r\n")
        return job.result().stdout

    assert [row["key"] for row in json.loads(top("--json"))["keys_held"]] == ["hot"]
    assert top().partition("keys held by the proxy\n")[2].split("\n")[0].endswith(" hot")
