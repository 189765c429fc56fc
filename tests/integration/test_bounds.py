"""No client can take much memory, or anything that another client needs.

A bystander is shown not to be held up by being served while the hog is still stuck.
"""

import contextlib
import resource
import time

import pytest
from harness import (
    PATIENCE,
    PATIENT,
    SANITIZER,
    hit,
    in_background,
    pool,
    storage,
    wait_until,
    wait_until_steady,
)
from harness.needs import require_commands_of

KB, MB = 1 << 10, 1 << 20
ONE_CLIENT = 64 * MB
LARGE = bytes(range(250)) * 4000
TOO_MANY = b"ERROR Too many open connections\r\n"
TOO_LONG = b"CLIENT_ERROR line too long\r\n"


@contextlib.contextmanager
def growth_under(proxy, limit):
    before = proxy.rss()
    yield
    assert SANITIZER or proxy.peak_rss() - before < limit


def wait_until_memory_falls(proxy, baseline):
    wait_until(lambda: proxy.stat("buffered_bytes") < MB, "buffers to be returned")
    wait_until(lambda: SANITIZER or proxy.rss() < baseline + 16 * MB, "the process to shrink")


def assert_served(client, key=b"bystander"):
    for n in range(20):
        client.set(key, b"%d" % n)
        assert client.get(key) == b"%d" % n


class Flood:
    """Sends `piece` so many times in the background, or until the connection is closed."""

    def __init__(self, client, piece, times):
        self.sent = 0
        self.job = in_background(self._send, client, piece, times)

    def _send(self, client, piece, times):
        with contextlib.suppress(OSError):
            for _ in range(times):
                client.send(piece)
                self.sent += 1

    def wait_until_stuck(self):
        wait_until_steady(lambda: self.sent, "the flood")


# One client


SMALL_FIRST = b"get small\r\n" * 3000
HOGS = {
    "gets": b"get large\r\n" * 2000,
    "meta gets": b"mg large v\r\n" * 2000,
    "one get": b"get" + b" large" * 2000 + b"\r\n",
    "one gat": b"gat 0" + b" large" * 2000 + b"\r\n",
    "gets after small ones": SMALL_FIRST + b"get large\r\n" * 2000,
    "one get after misses": b"get" + b" absent" * 5000 + b" large" * 2000 + b"\r\n",
}


@pytest.mark.parametrize("hog", HOGS)
def test_a_client_that_never_reads_large_values(rig, hog):
    require_commands_of(HOGS[hog])
    proxy, [server] = rig.cluster(1, settings=PATIENT)
    server.store({b"large": LARGE, b"small": b"x"})
    bystander, client = proxy.connect(), proxy.connect()
    baseline = proxy.rss()

    with growth_under(proxy, ONE_CLIENT):
        Flood(client, HOGS[hog], 1)
        wait_until(lambda: server.stat("bytes_written") > len(LARGE), "the first large value")
        wait_until_steady(lambda: server.stat("cmd_get") + server.stat("cmd_touch"), "the reads")
        assert_served(bystander)
        assert bystander.get(b"large") == LARGE

    client.reset()
    wait_until_memory_falls(proxy, baseline)


@pytest.mark.parametrize("line", [b"get small\r\n", b"version\r\n", b"stats\r\n", b"\n"], ids=ascii)
def test_a_client_that_never_reads_small_replies(rig, line):
    proxy, _ = rig.cluster(1, listen=rig.address("unix"))
    proxy.store({b"small": bytes(100)})

    with growth_under(proxy, ONE_CLIENT):
        flood = Flood(proxy.connect(), line * (64 * KB // len(line)), 2000)
        flood.wait_until_stuck()
        assert_served(proxy.connect())
        assert not flood.job.done()


def test_a_get_that_names_a_large_value_2000_times_is_streamed(rig):
    proxy, [server] = rig.cluster(1)
    server.store({b"large": LARGE})
    client, bystander = proxy.connect(), proxy.connect()
    one = hit(b"large", LARGE)

    with growth_under(proxy, ONE_CLIENT):
        client.send(HOGS["one get"])
        for _ in range(300):
            assert client.read(len(one)) == one
            assert bystander.get(b"absent") is None


def test_replies_held_behind_a_frozen_server_are_bounded(rig):
    proxy, [frozen, healthy] = rig.cluster(2, settings=PATIENT)
    [frozen_key], [large] = proxy.keys_on(frozen), proxy.keys_on(healthy)
    healthy.store({large: LARGE})
    client = proxy.connect()
    frozen.freeze()

    with growth_under(proxy, ONE_CLIENT):
        client.send(b"get %s" % frozen_key + (b" " + large) * 150 + b"\r\n")
        wait_until_steady(lambda: healthy.stat("cmd_get"), "the reads")
        frozen.thaw()
        assert client.reply() == hit(large, LARGE) * 150 + b"END\r\n"


@pytest.mark.parametrize("tail", [b"", b" noreply"], ids=["reply", "noreply"])
@pytest.mark.parametrize("size", [10, len(LARGE)])
def test_a_flood_of_writes_at_a_frozen_server(rig, size, tail):
    proxy, [frozen, healthy] = rig.cluster(2, settings=PATIENT)
    [frozen_key], [healthy_key] = proxy.keys_on(frozen), proxy.keys_on(healthy)
    write = storage(frozen_key, bytes(size), tail=tail)
    frozen.freeze()

    with growth_under(proxy, ONE_CLIENT):
        flood = Flood(proxy.connect(), write * (MB // len(write)), 300)
        flood.wait_until_stuck()
        assert_served(proxy.connect(), healthy_key)
        assert not flood.job.done()

    frozen.kill()


def test_a_flood_of_writes_stays_bounded_after_the_server_times_out(rig):
    server = rig.memcached()
    proxy = rig.proxy(pools={"main": pool([server], timeout="100ms")})
    client = proxy.connect()
    server.freeze()

    with growth_under(proxy, ONE_CLIENT):
        Flood(client, storage(b"k", LARGE), 200)
        assert all(client.reply().startswith(b"SERVER_ERROR ") for _ in range(200))


def test_a_slow_upload_does_not_hold_its_server(rig):
    proxy, _ = rig.cluster(1)
    request = storage(b"k", LARGE)
    uploader = proxy.connect()
    uploader.send(request[:-100])
    assert_served(proxy.connect())
    assert uploader.ask(request[-100:]) == b"STORED\r\n"


def test_a_get_of_10000_keys(cluster, key):
    keys = [b"%s:%0100d" % (key, n) for n in range(10000)]
    items = {name: name[-20:] for n, name in enumerate(keys) if n % 10}
    cluster.proxy.store(items)
    expected = b"".join(hit(*item) for item in items.items()) + b"END\r\n"
    replies = cluster.proxy.exchange(b"get %s\r\n" % b" ".join(keys))
    assert replies.split(b"\n") == expected.split(b"\n")


# Refusals


@pytest.mark.parametrize("start", [b"", b"get ", b"set k", b"mg k "], ids=ascii)
def test_an_endless_line_is_refused(rig, start):
    proxy, _ = rig.cluster(1)
    client = proxy.connect()

    with growth_under(proxy, ONE_CLIENT):
        client.send(start)
        flood = Flood(client, b"key " * (16 * KB), 4000)
        assert client.rest() == TOO_LONG

    client.reset()
    flood.job.result(PATIENCE)
    assert_served(proxy.connect())


def test_only_a_get_line_may_be_long_and_only_up_to_its_limit(rig):
    proxy, _ = rig.cluster(1, limits={"line": "64KB"})
    assert proxy.exchange(b"get" + b" key" * 16000 + b"\r\n") == b"END\r\n"
    assert proxy.exchange(b"get" + b" key" * 17000 + b"\r\nmn\r\n") == TOO_LONG
    assert proxy.exchange(b"mn\r\ndelete" + b" " * 17000 + b"k\r\nmn\r\n") == b"MN\r\n" + TOO_LONG


@pytest.mark.parametrize("line", [b"set k 0 0 %d\r\n", b"ms k %d\r\n"], ids=["set", "ms"])
def test_a_declared_2_gb_value_is_refused_before_its_data(rig, line):
    require_commands_of(line)
    proxy, _ = rig.cluster(1)
    client = proxy.connect()

    with growth_under(proxy, 16 * MB):
        assert client.ask(line % 2147483646) == b"CLIENT_ERROR bad command line format\r\n"
        assert client.ask(line % 2147483645) == b"SERVER_ERROR object too large for cache\r\n"
        for _ in range(100):
            client.send(LARGE)
        assert client.finish(b"") == b""


def test_reading_a_value_that_grew_past_the_limit_harms_no_other_request(rig):
    proxy, _ = rig.cluster(1, limits={"value": "64KB"})
    client = proxy.connect()
    client.set(b"grown", b"")
    for _ in range(20):
        assert client.ask(storage(b"grown", bytes(50_000), b"append")) == b"STORED\r\n"

    client.send(b"get grown\r\n" + storage(b"k", b"x") + b"get grown k\r\n")

    assert client.reply() in (b"END\r\n", hit(b"grown", bytes(1_000_000)) + b"END\r\n")
    assert client.reply() == b"STORED\r\n"
    assert client.reply().endswith(hit(b"k", b"x") + b"END\r\n")


def test_declaring_values_without_sending_them_harms_nobody(rig):
    proxy, _ = rig.cluster(1)
    with growth_under(proxy, ONE_CLIENT):
        for _ in range(40):
            proxy.connect().send(b"set k 0 0 30000000\r\nx")
        bystander = proxy.connect()
        assert_served(bystander)
        bystander.set(b"large", LARGE)


# Many clients


@pytest.mark.parametrize(
    "requests",
    [
        # It moves a gigabyte, which is too slow under ThreadSanitizer.
        b"get large\r\n" * 100,
        pytest.param(storage(b"k", LARGE)[:-10], marks=pytest.mark.threaded),
        pytest.param(b"get" + b" key" * 250_000, marks=pytest.mark.threaded),
    ],
    ids=["unread replies", "unfinished values", "unfinished lines"],
)
def test_the_memory_limit_holds_for_many_clients_together(rig, requests):
    limit = 32 * MB
    # On a busy machine, the hogs' replies can take over a second to leave the server.
    proxy, [server] = rig.cluster(
        1, settings=PATIENT, listen=rig.address("unix"), limits={"memory": "32MB"}, threads=2
    )
    server.store({b"large": LARGE})
    bystander = proxy.connect()
    baseline = proxy.rss()

    with growth_under(proxy, limit + 16 * MB):
        hogs = [proxy.connect() for _ in range(60)]
        for hog in hogs:
            with contextlib.suppress(ConnectionError):
                hog.send(requests)
        proxy.wait_for_log(r"limits\.memory")
        assert_served(bystander)
        wait_until_steady(lambda: server.stat("cmd_get"), "the reads")
        assert_served(bystander)

    for hog in hogs:
        hog.close()
    wait_until_memory_falls(proxy, baseline)
    assert bystander.get(b"large") == LARGE


@pytest.mark.parametrize("hogs, most", [(1, 16), (150, 300)])
def test_few_unread_values_can_queue_before_a_bystanders_request(rig, hogs, most):
    server = rig.scripted()
    proxy = rig.proxy([server])
    for hog in range(hogs):
        gets = b"".join(b"get large%d:%d\r\n" % (hog, n) for n in range(100))
        assert proxy.connect().ask(b"mn\r\n" + gets) == b"MN\r\n"
    proxy.connect().send(b"delete bystander\r\n")

    ahead = 0
    while (request := server.next_request()).line != b"delete bystander\r\n":
        ahead += request.line.count(b"large")
    assert hogs <= ahead <= most
    server.close()


def test_the_memory_limit_holds_for_many_writers_at_a_frozen_server(rig):
    config = {"listen": rig.address("unix"), "limits": {"memory": "32MB"}}
    proxy, [frozen, healthy] = rig.cluster(2, settings=PATIENT, **config)
    [frozen_key], [healthy_key] = proxy.keys_on(frozen), proxy.keys_on(healthy)
    bystander = proxy.connect()
    baseline = proxy.rss()
    frozen.freeze()

    # On a busy machine, one turn of the loop may read a socket's buffer from every writer.
    with growth_under(proxy, (32 + 32) * MB):
        floods = [Flood(proxy.connect(), storage(frozen_key, LARGE), 5) for _ in range(80)]
        wait_until_steady(lambda: sum(flood.sent for flood in floods), "the floods")
        assert_served(bystander, healthy_key)

    frozen.kill()
    for flood in floods:
        flood.job.result(PATIENCE)
    wait_until_memory_falls(proxy, baseline)


def test_idle_clients_cost_under_a_kilobyte_each(rig):
    count = 10000
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < count + 1000:
        pytest.skip(f"the limit of {hard} descriptors is too low")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    proxy, _ = rig.cluster(1)
    proxy.store({b"k": bytes(2000)})

    with contextlib.ExitStack() as clients, growth_under(proxy, count * KB):
        for _ in range(count // 100):
            batch = [proxy.connect() for _ in range(100)]
            for client in batch:
                clients.callback(client.reset)
                client.send(b"get k\r\n")
            assert {client.reply() for client in batch} == {hit(b"k", bytes(2000)) + b"END\r\n"}
        assert proxy.stat("curr_connections") > count


@pytest.mark.threaded
def test_clients_past_the_limit_are_turned_away_until_one_leaves(rig):
    proxy, _ = rig.cluster(1, limits={"clients": 5}, threads=2)
    clients = [proxy.connect() for _ in range(5)]
    for client in clients:
        assert_served(client)

    assert [proxy.connect().rest() for _ in range(3)] == [TOO_MANY] * 3

    assert clients[0].stats()["rejected_connections"] == "3"
    clients.pop().close()
    wait_until(lambda: clients[0].stats()["curr_connections"] == "4", "the client to be gone")
    assert_served(proxy.connect())


@pytest.mark.threaded
def test_clients_that_vanish_mid_request_leak_nothing(rig):
    proxy, _ = rig.cluster(1, threads=2)
    watcher = proxy.connect()
    watcher.set(b"large", LARGE[:100_000])
    stubs = [
        b"", b"get lar", b"get large\r\n" * 10, b"get" + b" large" * 50 + b"\r\n", b"flush_all x",
        storage(b"k", LARGE)[:50_000], storage(b"k", b"x") * 50, b"set k 0 0 99999999\r\nx",
    ]

    def come_and_go(rounds):
        for n in range(rounds):
            for stub in stubs:
                client = proxy.connect()
                assert client.ask(b"mn\r\n" + stub) == b"MN\r\n"
                client.reset() if n % 2 else client.close()
        wait_until(lambda: watcher.stats()["curr_connections"] == "1", "the clients to be gone")

    come_and_go(4)
    descriptors, baseline = proxy.descriptors(), proxy.rss()
    come_and_go(50)

    wait_until(lambda: proxy.descriptors() <= descriptors, "descriptors to be closed")
    wait_until_memory_falls(proxy, baseline)
    assert watcher.get(b"large") == LARGE[:100_000]


# Descriptors


def test_the_soft_descriptor_limit_is_raised_at_start(rig):
    proxy, _ = rig.cluster(1, wrapper=["prlimit", "--nofile=64:1000"])
    assert resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE) == (1000, 1000)
    for _ in range(200):
        assert proxy.connect().get(b"k") is None


def test_clients_cannot_take_the_descriptors_that_servers_and_reloads_need(rig):
    proxy, servers = rig.cluster(wrapper=["prlimit", "--nofile=256:256"])
    first = proxy.connect()
    crowd = [proxy.connect() for _ in range(300)]
    assert crowd[-1].rest() == TOO_MANY

    proxy.reload_servers([*servers, rig.memcached()])
    for n in range(50):
        first.set(b"%d" % n, b"x")

    for client in crowd:
        client.close()
    wait_until(lambda: first.stats()["curr_connections"] == "1", "the crowd to be gone")
    assert_served(proxy.connect())


def test_out_of_descriptors_it_does_not_spin_and_recovers(rig):
    proxy, _ = rig.cluster(1)
    client = proxy.connect()
    assert_served(client)
    soft, hard = resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, (proxy.descriptors(), hard))
    for _ in range(20):
        proxy.connect()

    before = proxy.cpu_seconds()
    time.sleep(0.5)
    assert proxy.cpu_seconds() - before < 0.15
    assert_served(client)

    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, (soft, hard))
    assert_served(proxy.connect())


def test_a_frozen_servers_backlog_is_shed_before_any_bystander(rig):
    proxy, [frozen, healthy] = rig.cluster(2, settings=PATIENT, limits={"memory": "1MB"})
    [frozen_key], [healthy_key] = proxy.keys_on(frozen), proxy.keys_on(healthy)
    bystander = proxy.connect()
    request = storage(healthy_key, b"value")
    bystander.send(request[:-4])
    frozen.freeze()

    for _ in range(150):
        flood = b"delete %s noreply\r\n" % frozen_key * 60
        assert proxy.connect().ask(b"mn\r\n" + flood) == b"MN\r\n"
    proxy.wait_for_log(r"limits\.memory")
    assert bystander.ask(request[-4:]) == b"STORED\r\n"
    frozen.kill()
