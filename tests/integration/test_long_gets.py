"""A long get or a deep pipeline takes one round trip, and a wrong guess changes no reply."""

import pytest
from harness import PATIENT, SANITIZER, hit, storage, wait_until, wait_until_steady, zones
from harness.admin import Metrics
from harness.needs import require_commands_of

MB = 1 << 20
END = b"END\r\n"
KEYS = [b"key%d" % n for n in range(1000)]
LARGE = {b"large%d" % n: b"%08d" % n * 25_000 for n in range(200)}
# Its values are as large as they can be, and it has no more of them than it needs.
LARGEST = {b"largest%d" % n: b"%08d" % n * 125_000 for n in range(100)}
ROOMY = ["-m", "256"]


def one_get(keys):
    return b"get %s\r\n" % b" ".join(keys)


def pipeline(form):
    return lambda keys: b"".join(form % key for key in keys)


FORMS = {
    "one get": (one_get, lambda items: b"".join(hit(*item) for item in items) + END),
    "gets": (pipeline(b"get %s\r\n"), lambda items: b"".join(hit(*item) + END for item in items)),
    "meta gets": (
        pipeline(b"mg %s s v Oo k q\r\n"),
        lambda items: b"".join(
            b"VA %d s%d Oo k%s\r\n%s\r\n" % (len(value), len(value), key, value)
            for key, value in items
        ),
    ),
}


def start(rig, items, count=2, **config):
    """The proxy has seen only small values. Each server has all of `items`."""
    servers = [rig.memcached(options=ROOMY) for _ in range(count)]
    proxy = rig.proxy(servers, admin=rig.address(), **config)
    proxy.store({b"small": b"x"})
    for server in servers:
        server.store(items)
    return proxy, servers


def wrong_guesses(proxy):
    return Metrics(proxy.config["admin"]).total("repeated_gets_total")


def reads(servers):
    return sum(server.stat("cmd_get") for server in servers)


@pytest.mark.parametrize("form, has_zones", [(form, False) for form in FORMS] + [("one get", True)])
def test_a_new_connection_sends_a_thousand_keys_before_any_reply(rig, form, has_zones):
    ask, answer = FORMS[form]
    require_commands_of(ask(KEYS))
    servers = rig.servers(2)
    relays = [rig.relay(server) for server in servers]
    if has_zones:
        layout = {"a": relays[:1], "b": relays[1:]}
        proxy = zones.start(rig, layout, PATIENT | {"hedge": "off"}, threads=2)
    else:
        proxy = rig.proxy(relays, threads=2)
    items = {key: key * 10 for key in KEYS}
    # The other worker has seen no value.
    writer, client = proxy.connect(), proxy.connect()
    assert writer.finish(b"".join(storage(*item) for item in items.items()))
    before = reads(servers)

    for relay in relays:
        relay.hold(requests=False)
    client.send(ask(KEYS))
    wait_until(lambda: reads(servers) >= before + len(KEYS), "every key to be asked for")
    for relay in relays:
        relay.release()
    assert client.finish(b"") == answer(items.items())


@pytest.mark.parametrize("form", FORMS)
def test_values_that_prove_large_are_asked_for_again_within_the_bound(rig, form):
    ask, answer = FORMS[form]
    require_commands_of(ask(KEYS))
    proxy, servers = start(rig, LARGEST, count=1, settings=PATIENT)
    client = proxy.connect()
    before = proxy.rss()

    client.send(ask([b"small", *LARGEST]))
    wait_until(lambda: wrong_guesses(proxy) == 1, "the guess to prove wrong")
    wait_until_steady(lambda: servers[0].stat("bytes_written") // MB, "the reads")
    assert proxy.fetch([b"small"]) == {b"small": b"x"}
    assert client.finish(b"") == answer([(b"small", b"x"), *LARGEST.items()])
    assert SANITIZER or proxy.peak_rss() - before < 64 * MB


def test_a_read_that_is_repeated_sees_no_later_write_of_its_client(rig):
    proxy, _ = start(rig, LARGE, settings=PATIENT)
    writes = b"".join(storage(key, b"new") for key in LARGE)
    replies = proxy.exchange(one_get(LARGE) + writes + one_get(LARGE))
    answer = FORMS["one get"][1]
    after = answer((key, b"new") for key in LARGE)
    assert replies == answer(LARGE.items()) + b"STORED\r\n" * len(LARGE) + after
    assert wrong_guesses(proxy) == 1


@pytest.mark.needs("meta")
def test_the_right_to_refill_an_item_survives_a_wrong_guess(rig):
    proxy, [server] = start(rig, LARGE | {b"stale": b"x"}, count=1, settings=PATIENT)
    assert server.exchange(b"md stale I\r\n") == b"HD\r\n"
    replies = proxy.exchange(one_get(LARGE) + b"mg stale v\r\n")
    assert set(replies.rpartition(END)[2].split()) == {b"VA", b"1", b"X", b"W", b"x"}
    assert wrong_guesses(proxy) == 1


def test_a_client_may_leave_in_the_middle_of_a_wrong_guess(rig):
    proxy, _ = start(rig, LARGE, settings=PATIENT)
    client = proxy.connect()
    client.send(one_get(LARGE))
    wait_until(lambda: wrong_guesses(proxy) == 1, "the guess to prove wrong")
    client.reset()
    assert proxy.fetch([b"small"]) == {b"small": b"x"}
    wait_until(lambda: proxy.stat("buffered_bytes") < MB, "buffers to be returned")


def test_a_server_owes_a_bounded_number_of_speculative_reads(rig):
    server = rig.scripted()
    proxy = rig.proxy([server])
    first = proxy.connect()
    first.send(b"get absent\r\n")
    server.next_request().answer(END)
    assert first.reply() == END
    for number in range(3):
        keys = [b"%d:%s" % (number, key) for key in KEYS]
        assert proxy.connect().ask(b"mn\r\n" + one_get(keys)) == b"MN\r\n"
    proxy.connect().send(b"delete bystander\r\n")

    ahead = 0
    while (request := server.next_request()).line != b"delete bystander\r\n":
        ahead += request.line.count(b"key")
    assert 900 <= ahead <= 1024 + 2 * 52
    server.close()


def test_nobody_times_out_behind_a_wrong_guess_while_its_values_keep_coming(rig):
    server = rig.scripted()
    proxy = rig.proxy([server], settings={"timeout": "1s"})
    client, bystander = proxy.connect(), proxy.connect()
    client.send(b"get absent\r\n")
    server.next_request().answer(END)
    assert client.reply() == END
    keys = KEYS[:200]
    client.send(one_get(keys))
    request = server.next_request()
    bystander.send(b"delete bystander\r\n")
    server.next_request()

    # Each step takes a tenth of a second.
    for key in keys[-13:]:
        request.answer(hit(key, bytes(100_000)))
        wait_until_steady(server.is_idle, "the server")
    request.answer(END + b"DELETED\r\n")
    assert bystander.reply() == b"DELETED\r\n"


@pytest.mark.needs("gat")
def test_reads_are_repeated_when_the_last_replies_are_to_later_requests(rig):
    first, second = (rig.relay(rig.memcached(options=ROOMY)) for _ in range(2))
    proxy = rig.proxy([first, second], admin=rig.address())
    absent = proxy.keys_on(first, 82)
    large = dict.fromkeys(proxy.keys_on(second, 25), bytes(1_000_000))
    second.store(large)
    proxy.store({b"small": b"x"})
    client = proxy.connect()
    second.stop_at(min(large), lambda: client.send(one_get([*absent[:52], *large])))
    wait_until_steady(lambda: reads([first.server]), "the first reads")
    first.stop_at(b"gat", lambda: client.send(b"gat 0 %s\r\n" % b" ".join(absent[52:])))
    second.release()
    wait_until(lambda: wrong_guesses(proxy) == 1, "the guess to prove wrong")
    wait_until_steady(lambda: proxy.stat("buffered_bytes"), "the surplus")
    first.release()
    assert client.reply() + client.reply() == FORMS["one get"][1](large.items()) + END
