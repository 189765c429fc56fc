"""SIGHUP applies a new file, or none of it, and no client notices."""

import itertools
import re
import signal
import threading
from pathlib import Path

import pytest
from harness import (
    FORGETFUL,
    PATIENCE,
    PATIENT,
    accepts,
    comparable,
    hit,
    in_background,
    pool,
    storage,
    wait_until,
    wait_until_steady,
)
from harness.wire import MARKER_READS

ITEMS = {b"key:%d" % n: b"value %d" % n for n in range(300)}


def test_an_added_server_takes_only_its_own_keys(rig):
    proxy, servers = rig.cluster()
    proxy.store(ITEMS)
    client = proxy.connect()
    added = rig.memcached()

    assert added.address in proxy.reload_servers([*servers, added], handover="off")

    moved = {key for key, owner in proxy.locate(list(ITEMS)).items() if owner == added.address}
    assert ITEMS.keys() - client.get_many(list(ITEMS)).keys() == moved != set()
    proxy.store(ITEMS)
    assert added.fetch(list(ITEMS)).keys() == moved


def test_a_removed_server_is_let_go(rig):
    proxy, [removed, *kept] = rig.cluster()
    proxy.store(ITEMS)

    assert removed.address in proxy.reload_servers(kept, **FORGETFUL)

    wait_until(lambda: removed.stat("curr_connections") == 1, "only this test to be connected")
    removed.kill()
    proxy.store(ITEMS)
    assert proxy.fetch(list(ITEMS)) == ITEMS


def test_a_server_that_stays_keeps_its_connection(rig):
    server = rig.scripted()
    proxy = rig.proxy([server])
    client = proxy.connect()
    connections = set()
    for weight in 2, 3:
        client.send(b"delete k\r\n")
        request = server.next_request()
        request.answer(b"DELETED\r\n")
        assert client.reply() == b"DELETED\r\n"
        connections.add(request.connection)
        proxy.reload_servers([{"address": server.address, "weight": weight}])
    assert len(connections) == 1


def test_the_log_says_when_nothing_changed(rig):
    proxy, _ = rig.cluster(1)
    proxy.write("# Only a comment is new.\n" + proxy.path.read_text())
    assert "reloaded: nothing changed" in proxy.hang_up()


def test_the_log_says_when_a_change_is_left_for_a_restart(rig):
    proxy, _ = rig.cluster(1)
    threads = proxy.config.get("threads", "auto")
    assert "reloaded: nothing changed except what takes a restart" in proxy.reload(threads=7)
    assert "restart" not in proxy.reload(threads=threads)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("pools: [\n", r"\.yaml:\d+:\d+: "),
        ("", r"\.yaml"),
        ("pools: {main: {servers: []}}\n", r"\.yaml:1:\d+: .*server"),
        ("pools: {main: {servers: ['127.0.0.1:1'], timeuot: 1s}}\n", r"\.yaml:1:\d+: .*timeuot"),
        (None, "No such file"),
    ],
    ids=["syntax", "empty", "no servers", "unknown key", "missing"],
)
def test_a_bad_file_leaves_the_old_configuration_serving(rig, text, reason):
    proxy, _ = rig.cluster(2)
    proxy.store(ITEMS)
    client = proxy.connect()
    if text is None:
        proxy.path.unlink()
    else:
        proxy.write(text)

    assert re.search(f"(?s) error [^\n]*{reason}.*reload failed", proxy.hang_up())

    assert client.get_many(list(ITEMS)) == proxy.fetch(list(ITEMS)) == ITEMS
    assert "nothing changed" in proxy.reload()


def test_a_listener_that_cannot_be_opened_fails_the_whole_reload(rig):
    proxy, _ = rig.cluster(1)
    proxy.store(ITEMS)
    other, free = rig.memcached(), rig.address()
    proxy.config.update(listen=[free, other.address], pools={"main": pool([other])})
    proxy.write()

    assert re.search(f"(?s){other.address}.*reload failed", proxy.hang_up())

    assert proxy.fetch(list(ITEMS)) == ITEMS
    assert not accepts(free)


@pytest.mark.threaded
@pytest.mark.parametrize("family", ["ipv4", "unix"])
def test_listeners_come_and_go_while_their_clients_stay(rig, family):
    old, new = rig.address(family), rig.address(family)
    proxy, _ = rig.cluster(1, listen=old, threads=2)
    client = proxy.connect()
    client.set(b"k", b"x")

    proxy.reload(listen=new)

    assert client.get(b"k") == proxy.connect(new).get(b"k") == b"x"
    wait_until(lambda: not accepts(old), "the old listener to close")
    assert not Path(old).exists()
    proxy.reload(listen=[old, new])
    assert proxy.connect(old).get(b"k") == b"x"


def test_routes_and_pools_apply_to_connected_clients(rig):
    proxy, [main] = rig.cluster(1)
    sessions = rig.memcached()
    client = proxy.connect()
    client.set(b"s:before", b"x")

    proxy.reload(
        pools={"sessions": pool([sessions]), "main": pool([main])},
        routes=[{"prefix": "s:", "pool": "sessions"}],
        default_pool="main",
    )

    keys = [b"s:before", b"s:after", b"plain"]
    for key in keys[1:]:
        client.set(key, b"x")
    assert list(main.fetch(keys)) == [b"s:before", b"plain"]
    assert list(sessions.fetch(keys)) == [b"s:after"]


def test_a_tied_client_keeps_its_pool_when_the_pools_are_reordered(rig):
    main, tied = rig.servers(2)
    proxy = rig.proxy(
        listen=[{"address": rig.address(), "pool": "tied"}, rig.address()],
        pools={"main": pool([main]), "tied": pool([tied])},
        default_pool="main",
    )
    client = proxy.connect()
    client.set(b"k", b"x")

    proxy.reload(pools={"tied": pool([tied]), "extra": pool([main]), "main": pool([main])})
    assert client.get(b"k") == b"x"

    proxy.reload(listen=proxy.config["listen"][1:] + [rig.address()])
    assert client.get(b"k") == b"x"


def test_a_client_follows_its_listener_to_another_pool(rig):
    first, second = rig.servers(2)
    address = rig.address()
    proxy = rig.proxy(
        listen=[{"address": address, "pool": "first"}], pools={"first": pool([first])}
    )
    client = proxy.connect()
    client.set(b"k", b"first")

    proxy.reload(listen=[{"address": address, "pool": "second"}], pools={"second": pool([second])})

    client.set(b"k", b"second")
    assert second.fetch([b"k"]) == {b"k": b"second"}


def test_a_client_whose_listener_and_pool_have_gone_is_answered_and_closed(rig):
    server = rig.scripted()
    proxy = rig.proxy(listen=[{"address": rig.address(), "pool": "a"}], pools={"a": pool([server])})
    proxy.wait_for_probes()
    client = proxy.connect()
    client.send(b"delete k\r\n")
    request = server.next_request()

    proxy.reload(listen=rig.address(), pools={"b": pool(rig.servers(1))})
    request.answer(b"DELETED\r\n")

    assert client.rest() == b"DELETED\r\n"


def test_limits_timeouts_and_allow_flush_apply_to_connected_clients(rig):
    proxy, [server] = rig.cluster(1)
    client = proxy.connect()
    client.set(b"k", bytes(5000))

    proxy.reload(limits={"value": "4KB", "clients": 1}, allow_flush=False)
    assert client.ask(storage(b"k", bytes(5000), b"add")).startswith(b"SERVER_ERROR object too")
    assert client.ask(b"flush_all\r\n") == b"CLIENT_ERROR flush_all not allowed\r\n"
    assert proxy.connect().rest() == b"ERROR Too many open connections\r\n"

    proxy.reload_servers([server], timeout="100ms")
    server.freeze()
    assert client.get(b"k") is None


def test_a_change_of_threads_is_named_in_a_warning_and_the_rest_applies(rig):
    proxy, _ = rig.cluster(1)
    assert re.search(" warning .*threads", proxy.reload(threads=2, allow_flush=False))
    assert proxy.stat("threads") == 1
    assert proxy.exchange(b"flush_all\r\n").startswith(b"CLIENT_ERROR")


def test_a_value_half_sent_at_a_reload_goes_to_the_new_owner(rig):
    proxy, _ = rig.cluster(1)
    new = rig.memcached()
    client = proxy.connect()
    assert client.ask(b"mn\r\nset k 0 0 4\r\nab") == b"MN\r\n"

    proxy.reload_servers([new])

    assert client.ask(b"cd\r\n") == b"STORED\r\n"
    assert new.fetch([b"k"]) == {b"k": b"abcd"}


def test_a_client_that_does_not_read_holds_up_no_reload(rig):
    proxy, [server] = rig.cluster(1)
    value = bytes(500_000)
    proxy.store({b"k": value})
    stalled = proxy.connect()
    stalled.send(b"get" + b" k" * 200 + b"\r\n")
    wait_until_steady(lambda: server.stat("get_hits"), "the reads")

    proxy.reload_servers([{"address": server.address, "name": "renamed"}])

    assert stalled.reply() == hit(b"k", value) * 200 + b"END\r\n"


@pytest.mark.parametrize("tail", [b"", b" noreply"], ids=["reply", "noreply"])
def test_a_read_does_not_overtake_a_write_that_the_old_owner_holds(rig, tail):
    old, new = rig.scripted(), rig.memcached()
    proxy = rig.proxy([old])
    client = proxy.connect()
    client.send(storage(b"k", b"x", tail=tail))
    write = old.next_request()
    proxy.config["pools"] = {"main": pool([new], handover="off", **PATIENT)}
    proxy.write()
    proxy.process.send_signal(signal.SIGHUP)
    wait_until_steady(proxy.log, "the reload")

    client.send(b"get k\r\n")
    wait_until_steady(lambda: new.stat("cmd_get"), "the new owner's reads")
    assert new.stat("cmd_get") <= MARKER_READS
    write.answer(b"STORED\r\n")

    # A reload that was slow to start leaves the read with the old owner, which is in order too.
    wait_until(lambda: new.stat("cmd_get") > MARKER_READS or not old.is_idle(), "the read")
    if not old.is_idle():
        old.next_request().answer(b"END\r\n")
    assert client.finish(b"") == (b"" if tail else b"STORED\r\n") + b"END\r\n"
    proxy.wait_for_log("reloaded: ")


def test_a_reload_that_waits_for_one_server_holds_up_no_key_of_another(rig):
    slow, healthy = rig.scripted(), rig.memcached()
    proxy = rig.proxy([slow, healthy])
    [slow_key], [healthy_key] = proxy.keys_on(slow), proxy.keys_on(healthy)
    proxy.connect().send(storage(slow_key, b"x"))
    write = slow.next_request()
    proxy.config["pools"] = {"main": pool([healthy], **PATIENT)}
    proxy.write()
    proxy.process.send_signal(signal.SIGHUP)
    wait_until_steady(proxy.log, "the reload")

    proxy.store({healthy_key: b"x"})

    write.answer(b"STORED\r\n")
    proxy.wait_for_log("reloaded: ")


def test_a_frozen_server_can_be_reloaded_away(rig):
    frozen, healthy = rig.scripted(), rig.memcached()
    proxy = rig.proxy(pools={"main": pool([frozen], timeout="300ms")})
    client = proxy.connect()
    client.send(storage(b"k", b"x"))
    frozen.next_request()

    proxy.reload_servers([healthy])

    assert client.reply().startswith(b"SERVER_ERROR ")
    client.set(b"k", b"y")


@pytest.mark.threaded
def test_a_burst_of_signals_ends_on_the_last_file(rig):
    proxy, servers = rig.cluster(threads=2)
    last = rig.memcached()
    for server in servers * 10 + [last]:
        proxy.config["pools"] = {"main": pool([server])}
        proxy.write()
        proxy.process.send_signal(signal.SIGHUP)

    proxy.wait_for_log(f"reloaded: .*{last.address}")
    proxy.store({b"k": b"last"})
    assert last.fetch([b"k"]) == {b"k": b"last"}


# A ring is built at a low priority, which under load and a sanitizer takes long.
SMALL_RING = {"scheme": "ring", "points": 64}


def reload_under_load(proxy, server_lists, run_batch, **settings):
    """Reloads 60 times on end, while four clients repeat `run_batch(client, keys, version)`."""
    done = threading.Event()
    batches = [0] * 4

    def load(number):
        client = proxy.connect()
        keys = [b"client%d:%d" % (number, n) for n in range(40)]
        while not done.is_set():
            run_batch(client, keys, b"%06d" % batches[number])
            batches[number] += 1

    loads = [in_background(load, number) for number in range(len(batches))]
    try:
        for servers in itertools.islice(itertools.cycle(server_lists), 60):
            before = sum(batches)
            proxy.reload_servers(servers, placement=SMALL_RING, **settings)
            wait_until(lambda: sum(batches) > before or any(job.done() for job in loads), "load")
    finally:
        done.set()
        for job in loads:
            job.result(PATIENCE)
    assert all(batches)
    assert not [line for line in proxy.log() if " error " in line]


@pytest.mark.threaded
@pytest.mark.parametrize("threads", [1, 3])
def test_reloads_under_load_keep_each_clients_requests_in_order(rig, threads):
    """The owners are one memcached at four addresses, so only disorder can lose a write."""
    port = rig.ports.take()
    a, b, c, d = (f"127.0.0.{n}:{port}" for n in range(1, 5))
    rig.memcached(a, ["-t4", "-l", "127.0.0.2,127.0.0.3,127.0.0.4"])
    wait_until(lambda: accepts(d), "its last address")

    def write_then_read(client, keys, version):
        writes = b"".join(storage(key, version, tail=b" noreply") for key in keys)
        appends = b"".join(storage(key, b"+", b"append") + b"get %s\r\n" % key for key in keys)
        hits = [hit(key, version + b"+") for key in keys]
        expected = b"".join(b"STORED\r\n%sEND\r\n" % one for one in hits) + b"".join(hits)
        client.send(writes + appends + b"get %s\r\n" % b" ".join(keys))
        assert b"".join(client.reply() for _ in range(2 * len(keys) + 1)) == expected + b"END\r\n"

    proxy = rig.proxy([a], settings={"placement": SMALL_RING}, threads=threads)
    reload_under_load(proxy, [[b, c], [a, b, c, d], [d], [a, c]], write_then_read)


@pytest.mark.needs("meta")
@pytest.mark.threaded
def test_resizing_under_load_gives_no_error_and_keeps_the_keys_that_stay(rig):
    servers = rig.servers(4)
    proxy = rig.proxy(pools={"main": pool(servers, placement=SMALL_RING)}, threads=3)
    staying = {key: key for key in proxy.keys_on(servers[0], 10)}
    proxy.store(staying)

    def write_and_read(client, keys, version):
        client.send(b"".join(storage(key, key + version) + b"mg %s v\r\n" % key for key in keys))
        for key in keys:
            assert client.reply() == b"STORED\r\n"
            reply = comparable(client.reply())
            assert reply == [b"EN\r\n"] or reply[1][:-8] == key
        assert client.get_many([*keys, *staying]).items() >= staying.items()

    reload_under_load(proxy, [servers[:3], servers[:2], servers], write_and_read)


def test_reloads_leak_no_descriptors(rig):
    proxy, servers = rig.cluster()
    proxy.store(ITEMS)
    before = proxy.descriptors()
    for count in [1, 2, 3] * 5:
        proxy.reload(listen=[proxy.address, rig.address()])
        proxy.reload_servers(servers[:count])
        proxy.store(ITEMS)
    proxy.reload(listen=proxy.address)
    wait_until(lambda: proxy.descriptors() <= before, "descriptors to be closed")


def test_a_new_listener_does_not_wait_for_another_keys_frozen_server(rig):
    stuck, healthy = rig.scripted(), rig.memcached()
    proxy = rig.proxy([stuck, healthy])
    [stuck_key], [healthy_key] = proxy.keys_on(stuck), proxy.keys_on(healthy)
    proxy.wait_for_probes()
    proxy.connect().send(b"get %s\r\n" % stuck_key)
    request = stuck.next_request()

    added = rig.address()
    proxy.reload(listen=[proxy.address, added])
    proxy.connect(added).set(healthy_key, b"v")
    request.hang_up()


def test_a_server_under_two_names_is_no_change(rig):
    address = rig.memcached().address
    proxy = rig.proxy([{"address": address, "name": name} for name in "xy"])
    assert "nothing changed" in proxy.reload()
