"""A server that is dead, frozen or wrong costs its own keys, for a while, and nothing else."""

import re
import time

import pytest
from harness import (
    PATIENCE,
    PATIENT,
    hit,
    in_background,
    pool,
    storage,
    wait_until,
    wait_until_steady,
)
from harness.needs import has_commands_of

FAILED = rb"SERVER_ERROR [^\r\n]+\r\n"

# What each request gets when its server has failed.
ON_FAILURE = [
    (b"get k\r\n", rb"END\r\n"),
    (b"gets k l\r\n", rb"END\r\n"),
    (b"gat 9 k\r\n", rb"END\r\n"),
    (b"gats 9 k\r\n", rb"END\r\n"),
    (b"mg k v\r\n", rb"EN\r\n"),
    (b"mg k v Otag k\r\n", rb"EN Otag kk\r\n"),
    (b"mg k v q\r\n", rb""),
    (b"me k\r\n", rb"EN\r\n"),
    *((storage(b"k", b"x", verb), FAILED) for verb in b"set add replace append prepend".split()),
    (storage(b"k", b"x", b"cas", b" 1"), FAILED),
    (storage(b"k", b"x", tail=b" noreply"), rb""),
    (b"delete k\r\n", FAILED),
    (b"delete k noreply\r\n", rb""),
    (b"incr k 1\r\n", FAILED),
    (b"decr k 1\r\n", FAILED),
    (b"touch k 1\r\n", FAILED),
    (b"ms k 1 q\r\nx\r\n", FAILED),
    (b"md k q\r\n", FAILED),
    (b"ma k q\r\n", FAILED),
]


def wait_until_served(client, key):
    wait_until(lambda: client.ask(storage(key, b"back")) == b"STORED\r\n", "the server's return")
    assert client.get(key) == b"back"


def serve_one_get(server, client, key):
    """Shows that the proxy uses `server`, and is in step with it."""
    client.send(b"get %s\r\n" % key)
    request = server.next_request()
    assert request.line == b"get %s\r\n" % key
    request.answer(hit(key, b"right") + b"END\r\n")
    assert client.reply() == hit(key, b"right") + b"END\r\n"


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_failed_servers_reads_miss_and_its_writes_fail(rig, fault):
    server = rig.memcached()
    proxy = rig.proxy(pools={"main": pool([server], timeout="200ms")})
    getattr(server, fault)()
    cases = [(request, expected) for request, expected in ON_FAILURE if has_commands_of(request)]

    # The first round finds the fault, and the second meets a server known to have failed.
    for _ in range(2):
        replies = proxy.exchange(b"".join(request + b"mn\r\n" for request, _ in cases))
        *answers, _ = replies.split(b"MN\r\n")
        for (request, expected), answer in zip(cases, answers, strict=True):
            assert re.fullmatch(expected, answer), request


@pytest.mark.needs("meta_echo")
@pytest.mark.parametrize("line", [b"mg k k O1 v s t c f", b"mg AAEC b k O1", b"mg k Oa"])
def test_a_made_up_miss_looks_like_a_real_one(rig, reference, line):
    proxy = rig.proxy([rig.address()])
    assert proxy.exchange(line + b"\r\n") == reference.exchange(line + b"\r\n")


@pytest.mark.threaded
@pytest.mark.parametrize(
    ("fault", "remedy"), [("kill", "start"), ("freeze", "thaw")], ids=["dead", "frozen"]
)
def test_other_keys_are_unharmed_and_the_server_is_used_when_it_is_back(rig, fault, remedy):
    servers = rig.servers(3)
    proxy = rig.proxy(pools={"main": pool(servers, failover="none")}, threads=2)
    items = {b"key:%d" % n: b"%d" % n for n in range(200)}
    proxy.store(items)
    lost = servers[0].fetch(list(items))
    kept = {key: value for key, value in items.items() if key not in lost}
    client = proxy.connect()

    getattr(servers[0], fault)()

    expected = b"".join(hit(*item) for item in kept.items()) + b"END\r\n"
    assert client.ask(b"get %s\r\n" % b" ".join(items)) == expected
    proxy.store(kept)
    proxy.wait_for_log(f"(warning|error) .*{servers[0].address}")

    getattr(servers[0], remedy)()
    wait_until_served(client, next(iter(lost)))


def test_clients_of_other_servers_do_not_wait_for_a_frozen_one(rig):
    proxy, [frozen, healthy] = rig.cluster(2, settings=PATIENT)
    [frozen_key], [healthy_key] = proxy.keys_on(frozen), proxy.keys_on(healthy)
    waiting, bystander = proxy.connect(), proxy.connect()
    waiting.set(frozen_key, b"x")
    frozen.freeze()
    waiting.send(b"get %s\r\n" % frozen_key)

    for n in range(50):
        bystander.set(healthy_key, b"%d" % n)
        assert bystander.get(healthy_key) == b"%d" % n

    frozen.thaw()
    assert waiting.reply() == hit(frozen_key, b"x") + b"END\r\n"


def test_a_frozen_server_costs_one_timeout_and_not_one_a_request(rig):
    timeout = 0.3
    server = rig.memcached()
    client = rig.proxy(pools={"main": pool([server], timeout="300ms")}).connect()
    server.freeze()

    start = time.monotonic()
    assert client.get(b"k") is None
    assert time.monotonic() - start > 0.9 * timeout
    for _ in range(100):
        assert client.get(b"k") is None
    assert time.monotonic() - start < 20 * timeout


def test_new_requests_do_not_put_off_the_timeout_of_an_old_one(rig):
    server = rig.memcached()
    proxy = rig.proxy(pools={"main": pool([server], timeout="200ms")})
    server.freeze()
    miss = in_background(proxy.connect().get, b"k")
    other = proxy.connect()

    wait_until(lambda: other.send(b"delete k noreply\r\n") or miss.done(), "the timeout")

    assert miss.result() is None


def test_an_idle_connection_does_not_time_out(rig):
    server = rig.scripted()
    client = rig.proxy(pools={"main": pool([server], timeout="500ms")}).connect()
    serve_one_get(server, client, b"k")
    time.sleep(0.6)
    serve_one_get(server, client, b"k")


@pytest.mark.parametrize("family", ["ipv4", "unix"])
def test_a_server_that_restarts_while_idle_costs_no_request_once_it_is_back(rig, family):
    server = rig.memcached(rig.address(family))
    proxy = rig.proxy([server])
    client = proxy.connect()
    client.set(b"k", b"x")

    server.kill()
    proxy.wait_for_log(" is out: ")
    server.start()

    wait_until(lambda: client.get(b"k") or server.stat("cmd_get"), "the server's return")
    client.set(b"k", b"y")
    assert not any(" failed: " in line for line in proxy.log())


GET = b"get k\r\n"
WRONG_REPLIES = {
    "garbage": (GET, b"\x00\xff\xfegarbage\r\n"),
    "an empty line": (GET, b"\r\n"),
    "an endless line": (GET, b"x" * 1_000_000),
    "another key": (GET, hit(b"other", b"x") + b"END\r\n"),
    "a longer key": (GET, hit(b"kk", b"x") + b"END\r\n"),
    "a value longer than declared": (GET, b"VALUE k 0 1\r\nxyz\r\nEND\r\n"),
    "a negative length": (GET, b"VALUE k 0 -1\r\nEND\r\n"),
    "a length past 64 bits": (GET, b"VALUE k 0 18446744073709551617\r\nx\r\nEND\r\n"),
    "no length": (GET, b"VALUE k 0\r\nx\r\nEND\r\n"),
    "STORED to a get": (GET, b"STORED\r\n"),
    "VA to a get": (GET, b"VA 1\r\nx\r\n"),
    "VALUE to an mg": (b"mg k v\r\n", hit(b"k", b"x") + b"END\r\n"),
    "a VA longer than declared": (b"mg k v\r\n", b"VA 1\r\nxyz\r\n"),
    "END to a set": (storage(b"k", b"x"), b"END\r\n"),
    "DELETED to a set": (storage(b"k", b"x"), b"DELETED\r\n"),
    "STORED to an incr": (b"incr k 1\r\n", b"STORED\r\n"),
    "a number to a delete": (b"delete k\r\n", b"7\r\n"),
    "STORED to an ms": (b"ms k 1\r\nx\r\n", b"STORED\r\n"),
}
HALF_REPLIES = {
    "nothing": (GET, b""),
    "half a line": (GET, b"VALUE k 0"),
    "half a value": (GET, b"VALUE k 0 10\r\nhalf"),
    "half a large value": (GET, b"VALUE k 0 900000\r\n" + bytes(500_000)),
    "the start of 2 GB": (GET, b"VALUE k 0 2000000000\r\nx"),
    "half a VA": (b"mg k v\r\n", b"VA 10\r\nhalf"),
    "half of STORED": (storage(b"k", b"x"), b"STO"),
}


def failure_of(request):
    return {b"get": rb"END\r\n", b"mg": rb"EN\r\n"}.get(request.split()[0], FAILED)


def serve_the_delete_after(server, request):
    """Nobody knows what a failed write left behind, so its key is deleted."""
    if failure_of(request) == FAILED:
        delete = server.next_request()
        assert delete.line == b"delete k\r\n"
        delete.answer(b"DELETED\r\n")


@pytest.mark.parametrize("fault", WRONG_REPLIES)
def test_a_wrong_reply_is_never_passed_on(rig, fault):
    request, reply = WRONG_REPLIES[fault]
    server = rig.scripted()
    client = rig.proxy([server]).connect()
    client.send(request)
    received = server.next_request()

    received.answer(reply)

    assert re.fullmatch(failure_of(request), client.reply())
    wait_until(lambda: received.connection not in server.open_connections, "the proxy to hang up")
    serve_the_delete_after(server, request)
    serve_one_get(server, client, b"next")


@pytest.mark.parametrize("fault", HALF_REPLIES)
def test_half_a_reply_and_a_hang_up_fail_the_request_without_a_retry(rig, fault):
    request, reply = HALF_REPLIES[fault]
    server = rig.scripted()
    client = rig.proxy([server]).connect()
    client.send(request)
    received = server.next_request()

    received.answer(reply)
    received.hang_up()

    assert re.fullmatch(failure_of(request), client.reply())
    serve_the_delete_after(server, request)
    serve_one_get(server, client, b"next")


@pytest.mark.parametrize("sent", [0, 15], ids=["nothing", "half"])
def test_a_reply_that_comes_after_its_timeout_goes_to_nobody(rig, sent):
    late = hit(b"k", b"too late") + b"END\r\n"
    server = rig.scripted()
    proxy = rig.proxy(pools={"main": pool([server], timeout="200ms")})
    client = proxy.connect()
    client.send(GET)
    first = server.next_request()
    first.answer(late[:sent])
    assert client.reply() == b"END\r\n"
    proxy.reload_servers([server])

    def is_forwarded():
        reply = in_background(client.ask, GET)
        wait_until(lambda: reply.done() or not server.is_idle(), "a miss or a request")
        return None if reply.done() else reply

    reply = wait_until(is_forwarded, "the server to be used again")
    first.answer(late[sent:])
    server.next_request().answer(hit(b"k", b"right") + b"END\r\n")
    assert reply.result(PATIENCE) == hit(b"k", b"right") + b"END\r\n"


@pytest.mark.parametrize("size", [None, 3], ids=["whole", "begun"])
@pytest.mark.parametrize("together", [True, False], ids=["behind a reply", "when idle"])
def test_an_unasked_reply_goes_to_nobody(rig, together, size):
    unasked = (hit(b"k", b"unasked") + b"END\r\n")[:size]
    server = rig.scripted()
    proxy = rig.proxy([server])
    client = proxy.connect()
    client.send(b"delete k\r\n")
    request = server.next_request()

    request.answer(b"DELETED\r\n" + (unasked if together else b""))
    assert client.reply() == b"DELETED\r\n"
    request.answer(b"" if together else unasked)

    wait_until(lambda: request.connection not in server.open_connections, "the proxy to hang up")
    serve_one_get(server, proxy.connect(), b"k")
    assert client.finish(b"") == b""


def test_a_reply_that_arrives_a_byte_at_a_time_is_whole(rig):
    reply = hit(b"k", b"END\r\n") + b"END\r\n"
    server = rig.scripted()
    proxy = rig.proxy([server])
    client, other = proxy.connect(), proxy.connect()
    client.send(GET)
    request = server.next_request()
    for byte in reply:
        request.answer(bytes([byte]))
        assert other.ask(b"mn\r\n") == b"MN\r\n"  # The one worker has now seen the byte alone.
    assert client.reply() == reply


def test_a_servers_own_error_goes_to_its_client_alone(rig):
    error = b"SERVER_ERROR out of memory storing object\r\n"
    server = rig.scripted()
    proxy = rig.proxy([server])
    first, second = proxy.connect(), proxy.connect()
    first.send(storage(b"a", b"x"))
    server.next_request()
    second.send(storage(b"b", b"x"))

    server.next_request().answer(error + b"STORED\r\n")

    assert (first.reply(), second.reply()) == (error, b"STORED\r\n")


@pytest.mark.parametrize(
    "reply",
    [b"SERVER_ERROR out of memory writing get response\r\n", b"garbage\r\n", b"VALUE "],
    ids=["error", "garbage", "half"],
)
def test_a_multi_get_keeps_its_hits_from_other_servers(rig, reply):
    faulty, healthy = rig.scripted(), rig.memcached()
    proxy = rig.proxy([faulty, healthy])
    [lost], [before, after] = proxy.keys_on(faulty), proxy.keys_on(healthy, 2)
    healthy.store({before: b"1", after: b"2"})
    client = proxy.connect()
    client.send(b"get %s %s %s\r\n" % (before, lost, after))

    request = faulty.next_request()
    request.answer(reply)
    request.hang_up()

    assert client.finish(b"") == hit(before, b"1") + hit(after, b"2") + b"END\r\n"


def test_values_in_the_wrong_order_never_reach_the_wrong_client(rig):
    server = rig.scripted()
    proxy = rig.proxy([server])
    clients = {key: proxy.connect() for key in (b"a", b"b")}
    for client in clients.values():
        assert client.ask(b"mn\r\n") == b"MN\r\n"
    proxy.freeze()  # It wakes to both gets at once, and may send them as one.
    for key, client in clients.items():
        client.send(b"get %s\r\n" % key)
    proxy.thaw()

    request = server.next_request()
    first, second = (b"a", b"b") if request.line.split()[1] == b"a" else (b"b", b"a")
    request.answer(hit(second, second) + hit(first, first) + b"END\r\n")

    for key, client in clients.items():
        assert client.reply() in (b"END\r\n", hit(key, key) + b"END\r\n")


def test_the_reply_for_a_client_that_left_goes_to_nobody(rig):
    server = rig.scripted()
    proxy = rig.proxy([server])
    leaver = proxy.connect()
    leaver.send(GET)
    abandoned = server.next_request()
    leaver.reset()
    wait_until_steady(proxy.descriptors, "the proxy's descriptors")

    heir = proxy.connect()
    heir.send(GET)
    request = server.next_request()
    abandoned.answer(hit(b"k", b"first") + b"END\r\n")
    request.answer(hit(b"k", b"second") + b"END\r\n")

    assert heir.finish(b"") == hit(b"k", b"second") + b"END\r\n"


@pytest.mark.needs("meta")
@pytest.mark.threaded
def test_a_server_that_keeps_dying_under_load_never_causes_a_wrong_reply(rig):
    # With failover, a server that keeps dying is held out for longer each time.
    proxy, [flaky, steady] = rig.cluster(2, settings={"failover": "none"}, threads=3)
    safe = set(proxy.keys_on(steady, 20))
    keys = sorted(safe.union(proxy.keys_on(flaky, 20)))

    def restart_often():
        for _ in range(8):
            wait_until(lambda: flaky.stat("cmd_set") > 50, "load on the server")
            flaky.restart()

    def check_replies(client):
        while not restarts.done():
            client.send(b"".join(storage(key, key * 200) + b"mg %s v\r\n" % key for key in keys))
            for key in keys:
                stored, value = client.reply(), client.reply()
                right = b"VA %d\r\n%s\r\n" % (200 * len(key), key * 200)
                assert stored == b"STORED\r\n" or (key not in safe and re.fullmatch(FAILED, stored))
                assert value == right or (key not in safe and value == b"EN\r\n")

    restarts = in_background(restart_often)
    try:
        for job in [in_background(check_replies, proxy.connect()) for _ in range(4)]:
            job.result(2 * PATIENCE)
    finally:
        restarts.result(2 * PATIENCE)


def test_a_repeated_meta_reply_reaches_nobody_else(rig):
    server = rig.scripted()
    proxy = rig.proxy([server])
    alice, bob = proxy.connect(), proxy.connect()
    alice.send(b"mg alice v\r\n")
    request = server.next_request()
    bob.send(b"mg bob v Obob\r\n")
    server.next_request()

    [opaque] = [word for word in request.line.split() if word.startswith(b"O")]
    request.answer(b"VA 1 %s\r\nA\r\n" % opaque * 2)
    assert alice.reply() == b"VA 1\r\nA\r\n"
    assert bob.reply() == b"EN Obob\r\n"


def test_a_long_get_waits_for_a_stalling_server_once(rig):
    server = rig.scripted()
    proxy = rig.proxy(pools={"main": pool([server, rig.memcached()], timeout="100ms")})
    assert proxy.fetch([b"key%d" % n for n in range(3000)]) == {}
    connections = {server.next_request().connection}
    while not server.is_idle():
        connections.add(server.next_request().connection)
    assert len(connections) == 1
