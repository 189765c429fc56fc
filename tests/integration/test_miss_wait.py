"""`miss_wait`: the first client to miss a key recomputes it, and later ones wait for that.

Most waits here are longer than a test's patience, so one that should not happen fails the test.
"""

import pytest
from harness import PATIENCE, hit, in_background, storage, wait_until, zones
from harness.admin import Metrics
from harness.frames import multi_get

END = b"END\r\n"
TIMEOUTS = "miss_wait_timeouts_total"
LONG = {"miss_wait": "60s"}


def start(rig, settings=LONG, **config):
    return rig.cluster(2, settings=settings, admin=rig.address(), **config)


def count(proxy, metric="miss_waits_total"):
    return Metrics(proxy.config["admin"]).total(metric)


def wait_with(proxy, client, request):
    before = count(proxy)
    client.send(request)
    wait_until(lambda: count(proxy) > before, "the client to wait")


@pytest.mark.threaded
@pytest.mark.parametrize("has_zones", [False, True], ids=["plain", "zones"])
def test_one_of_forty_clients_recomputes_each_time(rig, has_zones):
    if has_zones:
        layout = {"a": rig.servers(1), "b": rig.servers(1)}
        proxy = zones.start(rig, layout, LONG, admin=rig.address(), threads=3)
    else:
        proxy, _ = start(rig, threads=3)
    clients = [proxy.connect() for _ in range(40)]

    def read(client, value):
        if (found := client.get(b"page")) is None:
            client.set(b"page", value)
        return found

    for number in range(10):
        value = b"%d" % number
        jobs = [in_background(read, client, value) for client in clients]
        found = [job.result(PATIENCE) for job in jobs]
        assert (found.count(None), found.count(value)) == (1, 39)
        assert clients[0].ask(b"delete page\r\n") == b"DELETED\r\n"


def test_without_the_setting_nobody_waits(rig):
    proxy, _ = start(rig, {})
    assert [proxy.fetch([b"page"]) for _ in range(3)] == [{}] * 3
    assert count(proxy) == 0


@pytest.mark.needs("meta")
def test_readers_wait_in_every_protocol_and_other_requests_do_not(rig):
    proxy, _ = start(rig, routes=[{"prefix": "/app/", "pool": "main", "strip": True}])
    filler, meta, text = (proxy.connect() for _ in range(3))
    assert filler.ask(b"mg page v\r\n") == b"EN\r\n"
    wait_with(proxy, meta, b"mg /app/page k v q Oa\r\nmn\r\n")
    wait_with(proxy, text, b"get page other page\r\nget page\r\n")
    binary = in_background(multi_get, proxy, [b"page"])
    wait_until(lambda: count(proxy) == 3, "the binary client to wait")
    others = b"gat 0 page\r\nincr page 1\r\ndelete page\r\n"
    assert proxy.exchange(others) == END + b"NOT_FOUND\r\n" * 2

    assert filler.ask(b"ms page 1 ME\r\nv\r\n") == b"HD\r\n"
    assert meta.reply() + meta.reply() == b"VA 1 k/app/page Oa\r\nv\r\nMN\r\n"
    assert text.reply() + text.reply() == hit(b"page", b"v") * 2 + END + hit(b"page", b"v") + END
    assert binary.result(PATIENCE) == {b"page": b"v"}


def test_a_client_does_not_wait_for_itself_even_by_way_of_another(rig):
    proxy, _ = start(rig)
    first, second = proxy.connect(), proxy.connect()
    assert first.get_many([b"a", b"a"]) == {} and first.get(b"a") is None
    assert second.get(b"b") is None
    wait_with(proxy, first, b"get b\r\n")
    assert second.get(b"a") is None
    second.set(b"b", b"v")
    assert first.reply() == hit(b"b", b"v") + END


def test_a_waiting_read_does_not_see_its_clients_later_write(rig):
    proxy, _ = start(rig)
    assert proxy.fetch([b"page"]) == {}
    replies = proxy.exchange(b"get page\r\n" + storage(b"page", b"v") + b"get page\r\n")
    assert replies == END + b"STORED\r\n" + hit(b"page", b"v") + END


def test_a_multi_get_waits_once_and_keys_that_are_never_stored_not_again(rig):
    proxy, _ = start(rig, {"miss_wait": "1s"})
    keys = [b"absent%d" % n for n in range(500)]

    def has_waited():
        keys[:] = [key + b"." for key in keys]
        assert proxy.fetch(keys) == {} and proxy.fetch(keys) == {}
        return count(proxy)

    assert wait_until(has_waited, "a second reader in time") == count(proxy, TIMEOUTS)
    proxy.reload_servers(proxy.config["pools"]["main"]["servers"], **LONG)
    for key in keys[-20:] * 2:
        assert proxy.fetch([key]) == {}

    proxy.store({key: b"v"})
    assert proxy.exchange(b"delete %s\r\nget %s\r\n" % (key, key)) == b"DELETED\r\n" + END
    wait_with(proxy, proxy.connect(), b"get %s\r\n" % key)


def test_a_value_that_was_stored_elsewhere_is_found_when_the_time_is_up(rig):
    proxy, servers = start(rig, {"miss_wait": "2s"})
    client = proxy.connect()
    assert proxy.fetch([b"page"]) == {}
    wait_with(proxy, client, b"get page\r\n")
    for server in servers:
        server.store({b"page": b"v"})
    assert client.reply() == hit(b"page", b"v") + END


def test_a_flood_of_other_misses_neither_grows_the_table_nor_ends_a_wait(rig):
    proxy, _ = start(rig)
    client, flooder = proxy.connect(), proxy.connect()
    assert proxy.fetch([b"page"]) == {}
    wait_with(proxy, client, b"get page\r\n")
    for batch in range(50):
        assert flooder.get_many([b"%d:%d" % (batch, n) for n in range(1000)]) == {}
    assert proxy.stat("buffered_bytes") < 1 << 20
    proxy.store({b"page": b"v"})
    assert client.reply() == hit(b"page", b"v") + END


@pytest.mark.parametrize("ending", ["upgrade", "stop", "reload", "reset"])
def test_a_wait_holds_nothing_up(rig, ending):
    proxy, servers = start(rig)
    client = proxy.connect()
    assert proxy.fetch([b"page"]) == {}
    wait_with(proxy, client, b"get page\r\n")
    if ending == "reset":
        client.reset()
        wait_until(lambda: proxy.stat("curr_connections") == 1, "the client to be closed")
        proxy.store({b"page": b"v"})
        return
    if ending == "upgrade":
        proxy.upgrade()
    elif ending == "stop":
        proxy.process.terminate()
        assert proxy.wait() == 0
    else:
        proxy.reload_servers(servers)
    assert client.reply() == END


def test_a_wait_that_ends_before_the_rest_of_its_get_has_been_answered(rig):
    fast, slow = rig.memcached(), rig.relay(rig.memcached())
    proxy = rig.proxy([fast, slow], settings=LONG, admin=rig.address())
    [page], others = proxy.keys_on(fast), dict.fromkeys(proxy.keys_on(slow, 30), b"v")
    proxy.store(others)
    client = proxy.connect()
    assert proxy.fetch([page]) == {}
    wait_with(proxy, client, b"get %s\r\n" % page)
    slow.stop_at(b"get", lambda: client.send(b"get %s\r\n" % b" ".join(others)))
    proxy.store({page: b"v"})
    assert client.reply() == hit(page, b"v") + END
    slow.release()
    assert client.reply() == b"".join(hit(*item) for item in others.items()) + END


def test_a_long_get_is_read_again_once_however_its_keys_are_stored(rig):
    proxy, servers = start(rig)
    keys = [b"part%d" % n for n in range(1000)]
    filler, client = proxy.connect(), proxy.connect()
    assert filler.get_many(keys) == {}
    wait_with(proxy, client, b"get %s\r\n" % b" ".join(keys))
    for key in keys[:-1]:
        filler.set(key, b"v")
    assert sum(server.stat("get_hits") for server in servers) < 50
    filler.set(keys[-1], b"v")
    assert client.reply() == b"".join(hit(key, b"v") for key in keys) + END
    assert count(proxy) == 1


def test_nobody_waits_for_a_get_that_is_waiting_itself(rig):
    proxy, _ = start(rig)
    first, second, third = (proxy.connect() for _ in range(3))
    assert first.get(b"a") is None
    wait_with(proxy, second, b"get b a\r\n")
    # A reply that is whole need not wait for the next.
    assert third.ask(b"get b\r\nget a\r\n") == END
    first.set(b"b", b"v")
    first.set(b"a", b"v")
    assert second.reply() == hit(b"b", b"v") + hit(b"a", b"v") + END
