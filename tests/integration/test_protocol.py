"""The text protocol, as a client sees it."""

import base64
import re
import time

import pytest
from harness import comparable, hit, storage, wait_until, wait_until_steady
from harness.needs import require_commands_of

BAD = b"CLIENT_ERROR bad command line format\r\n"
TOO_LARGE = b"SERVER_ERROR object too large for cache\r\n"
LONG_KEY = b"k" * 251


def short(value):
    return ascii(value[:40])[2:-1] if isinstance(value, bytes) else None


def odd(requests):
    """A case that other versions of memcached read differently."""
    return pytest.param(requests, marks=pytest.mark.needs("same_parser"))


def numbered(prefix, count):
    return {b"%s:%d" % (prefix, n): b"value %d" % n for n in range(count)}


@pytest.fixture(scope="module")
def unplugged(module_rig):
    """A proxy whose only server records what reaches it."""
    server = module_rig.scripted()
    return module_rig.proxy([server]), server


def local_reply(unplugged, requests):
    """The replies to `requests`, having shown that none was forwarded and the connection lives."""
    proxy, server = unplugged
    with proxy.connect() as client:
        client.send(requests + b"delete marker\r\n")
        first = server.next_request()
        first.answer(b"DELETED\r\n")
        assert first.line.split()[:2] == [b"delete", b"marker"]
        replies = client.finish(b"")
    assert replies.endswith(b"DELETED\r\n")
    return replies.removesuffix(b"DELETED\r\n")


# Valid requests


@pytest.mark.parametrize(
    "requests",
    [
        odd(b"set KEY 0 0 1\nx\r\nget KEY\ndelete KEY\nmg KEY v\nmn\n"),
        odd(b"  set KEY 0 0 1  \r\nx\r\n get  KEY \r\n"),
        b"set KEY 007 000 01\r\nx\r\nget KEY\r\n",
        b"set KEY 0 0 1 NOREPLY\r\nx\r\nset KEY 0 0 1 junk\r\ny\r\nget KEY\r\n",
        b"set KEY 0 0 1 noreply  \r\nx\r\nget KEY noreply\r\n",
        odd(b"set noreply 0 0 1\r\nx\r\nget noreply\r\ndelete noreply\r\ndelete noreply\r\n"),
        b"set noreply 0 0 1\r\nx\r\ndelete noreply noreply\r\nget noreply\r\n",
        b"ms q 1\r\nx\r\nmg q v\r\nmd q\r\nmg q v\r\nmg b v\r\n",
        b"set KEY 0 0 20\r\n18446744073709551615\r\nincr KEY 18446744073709551615\r\n",
        b"set KEY 0 0 1\r\nx\r\ngat -1 KEY KEY\r\nget KEY\r\n",
        b"ms KEY 1 qxyz\r\nx\r\nmg KEY t v\r\nmg KEYz qxyz\r\nmn with arguments\r\n",
        b"mg KEY N900 v\r\nmg KEY N900 v\r\nms KEY 1\r\nx\r\nmg KEY v\r\n",
        b"set KEY\x01\x7f\t\xff 0 0 1\r\nx\r\nget KEY\x01\x7f\t\xff\r\n",
        b"set KEY 0 0 1\r\nx\r\nset KEY 0 0 1100000\r\n%s\r\nget KEY\r\n" % bytes(1100000),
        b"set KEY 0 0 1\r\nx\r\nadd KEY 0 0 1100000\r\n%s\r\nget KEY\r\n" % bytes(1100000),
        b"set KEY 0 0 1\r\nx\r\nset KEY 0 0 1\r\nyyyget KEY\r\n",
        odd(b"version noreply\r\nverbosity 0\r\nverbosity 0 noreply\r\n"),
        odd(b"set KEY 0 0 1\r\nx\r\nget KEY\r\nquit now\r\n"),
    ],
    ids=short,
)
def test_corners_of_the_syntax_get_memcacheds_replies(cluster, reference, key, requests):
    require_commands_of(requests)
    requests = requests.replace(b"KEY", key)
    assert comparable(cluster.proxy.exchange(requests)) == comparable(reference.exchange(requests))


@pytest.mark.parametrize(
    ("read", "write", "stored", "exists"),
    [
        (b"gets %s\r\n", b"cas %s 0 0 1 %s\r\ny\r\n", b"STORED\r\n", b"EXISTS\r\n"),
        (b"gats 0 %s\r\n", b"cas %s 0 0 1 %s\r\ny\r\n", b"STORED\r\n", b"EXISTS\r\n"),
        (b"mg %s c\r\n", b"ms %s 1 C%s\r\ny\r\n", b"HD\r\n", b"EX\r\n"),
    ],
    ids=["gets", "gats", "mg"],
)
def test_a_cas_token_works_once(cluster, key, read, write, stored, exists):
    require_commands_of(read)
    client = cluster.proxy.connect()
    client.set(key, b"x")
    token = re.search(rb"(\d+)\r\n", client.ask(read % key))[1]
    assert [client.ask(write % (key, token)) for _ in range(2)] == [stored, exists]
    assert client.get(key) == b"y"


@pytest.mark.needs("meta")
@pytest.mark.parametrize(
    "request_", [b"touch %s 5000\r\n", b"gat 5000 %s\r\n", b"set %s 0 5000 1\r\nx\r\n"], ids=short
)
def test_a_lifetime_reaches_the_server(cluster, key, request_):
    client = cluster.proxy.connect()
    client.set(key, b"x")
    client.ask(request_ % key)
    assert 4900 < int(client.ask(b"mg %s t\r\n" % key).removeprefix(b"HD t")) <= 5000


@pytest.mark.needs("meta")
def test_me_describes_an_item(cluster, key):
    client = cluster.proxy.connect()
    client.set(key, b"x")
    assert client.ask(b"me %s\r\n" % key).startswith(b"ME %s exp=-1 " % key)


@pytest.mark.needs("meta")
def test_a_quiet_ma_is_silent_when_it_creates(cluster, key):
    replies = cluster.proxy.exchange(b"ma %s q N0 J7\r\nget %s\r\n" % (key, key))
    assert replies == hit(key, b"7") + b"END\r\n"


@pytest.mark.needs("meta")
@pytest.mark.parametrize(
    "spell",
    [
        lambda text: text,
        lambda text: text[:4] + b"-" + text[4:],
        lambda text: text + b"AAAA",
        lambda text: text[:-3] + bytes([text[-3] + 1]) + b"==",
    ],
    ids=["plain", "foreign byte", "text after the padding", "spare bits"],
)
def test_a_base64_key_names_the_same_item_as_its_bytes(cluster, key, spell):
    items = {b"%s%02d" % (key, n): b"%02d" % n for n in range(30)}
    cluster.proxy.store(items)
    requests = b"".join(b"mg %s b v\r\n" % spell(base64.b64encode(name)) for name in items)
    expected = b"".join(b"VA 2\r\n%s\r\n" % value for value in items.values())
    assert cluster.proxy.exchange(requests) == expected


@pytest.mark.needs("meta")
def test_values_of_every_size_arrive_whole(cluster, key):
    client = cluster.proxy.connect()
    pattern = bytes(range(251)) * 4200
    for size in [(1 << power) + step for power in range(20) for step in (-1, 0, 1)] + [1_048_000]:
        client.set(key, pattern[:size])
        assert client.get(key) == pattern[:size]
        assert client.ask(b"mg %s v\r\n" % key) == b"VA %d\r\n%s\r\n" % (size, pattern[:size])


# Order


def test_a_deep_pipeline_is_answered_in_order(cluster, key):
    items = numbered(key, 20000)
    requests = b"".join(storage(*item) + b"get %s\r\n" % item[0] for item in items.items())
    expected = b"".join(b"STORED\r\n" + hit(*item) + b"END\r\n" for item in items.items())
    assert cluster.proxy.exchange(requests).split(b"\n") == expected.split(b"\n")


def test_replies_wait_for_an_earlier_request_to_a_slower_server(rig):
    slow, fast = rig.scripted(), rig.memcached()
    proxy = rig.proxy([slow, fast])
    [slow_key], [fast_key] = proxy.keys_on(slow), proxy.keys_on(fast)
    client = proxy.connect()

    client.send(b"incr %s 1\r\n" % slow_key + storage(fast_key, b"x") + b"bogus\r\nmn\r\n")
    held = slow.next_request()
    wait_until(lambda: fast.fetch([fast_key]), "the later request to be served")
    held.answer(b"7\r\n")

    assert client.finish(b"") == b"7\r\nSTORED\r\nERROR\r\nMN\r\n"


@pytest.mark.parametrize("command", [b"get", b"gets", b"gat 900", b"gats 900"], ids=short)
def test_a_multi_get_returns_hits_in_request_order(cluster, key, command):
    items = numbered(key, 100)
    cluster.proxy.store(items)
    asked = [b"%s:%d" % (key, n * 37 % 150) for n in range(400)]

    replies = comparable(cluster.proxy.exchange(b"%s %s\r\n" % (command, b" ".join(asked))))

    assert [line.split()[1] for line in replies[:-1:2]] == [k for k in asked if k in items]
    assert replies[1::2] == [items[name] + b"\r\n" for name in asked if name in items]
    assert replies[-1] == b"END\r\n"


def test_a_long_gat_reaches_the_server_in_lines_that_it_accepts(rig):
    server = rig.scripted()
    client = rig.proxy([server]).connect()
    keys = [b"%0200d" % n for n in range(100)]
    client.send(b"gat 900 %s\r\n" % b" ".join(keys))

    seen = []
    while len(seen) < len(keys):
        request = server.next_request()
        assert len(request.line) <= 2048
        seen += request.line.split()[2:]
        request.answer(b"END\r\n")

    assert (seen, client.reply()) == (keys, b"END\r\n")


def test_a_request_that_arrives_a_byte_at_a_time(cluster, key):
    client, other = cluster.proxy.connect(), cluster.proxy.connect()
    for byte in storage(key, b"a\r\nb") + b"get %s\r\n" % key:
        client.send(bytes([byte]))
        assert other.ask(b"mn\r\n") == b"MN\r\n"  # The one worker has now seen the byte alone.
    assert client.finish(b"") == b"STORED\r\n" + hit(key, b"a\r\nb") + b"END\r\n"


# Closing


@pytest.mark.parametrize("unfinished", [b"set %s 0 0 5\r\nab", b"set %s 0 0 1\r\nb", b"delete %s"])
def test_half_close_answers_whole_requests_and_drops_the_rest(cluster, key, unfinished):
    assert cluster.proxy.exchange(storage(key, b"a") + unfinished % key) == b"STORED\r\n"
    assert cluster.proxy.fetch([key]) == {key: b"a"}


def test_quit_delivers_earlier_replies_and_ignores_later_requests(cluster, key):
    value = bytes(500_000)
    client = cluster.proxy.connect()
    client.set(key, value)
    client.send(b"get %s\r\n" % key * 4 + b"quit\r\ndelete %s\r\n" % key)
    assert client.rest() == (hit(key, value) + b"END\r\n") * 4
    assert cluster.proxy.fetch([key]) == {key: value}


def test_noreply_writes_land_though_the_client_has_closed(cluster, key):
    items = numbered(key, 2000)
    with cluster.proxy.connect() as client:
        client.send(b"".join(storage(*item, tail=b" noreply") for item in items.items()))
    wait_until(lambda: cluster.proxy.fetch(list(items)) == items, "every write to land")


# Requests that reach no server


@pytest.mark.parametrize(
    "command",
    [
        b"shutdown", b"shutdown graceful", b"watch", b"watch mutations", b"stats items 1",
        b"stats noreply", b"config", b"config get other", b"config get cluster noreply",
        b"stats reset", b"slabs reassign 1 2", b"lru_crawler metadump all", b"lru tune",
        b"cache_memlimit 8", b"misbehave", b"SET", b"get\tk", b"bogus noreply", b"mx k", b"",
    ],
    ids=short,
)
def test_other_commands_get_an_error(unplugged, command):
    assert local_reply(unplugged, command + b"\r\n") == b"ERROR\r\n"


@pytest.mark.needs("same_parser")
@pytest.mark.parametrize(
    "line",
    [
        b"get", b"gat 10", b"gat x k", b"get " + LONG_KEY, b"gets a b " + LONG_KEY + b" c",
        b"gat 1 " + LONG_KEY, b"delete", b"delete k 5", b"delete k 0 0 noreply", b"incr k",
        b"incr k x", b"decr k -1", b"incr k 18446744073709551616", b"incr k noreply",
        b"incr k x noreply", b"incr k 1 x noreply", b"incr " + LONG_KEY + b" 1", b"touch k",
        b"touch k x", b"touch k noreply", b"touch " + LONG_KEY + b" 1", b"set", b"set k 0 0",
        b"set k 0 0 x", b"set k 0 0 -1", b"set k 0 0 2147483648", b"set k 0 0 noreply", b"mg",
        b"mg " + LONG_KEY, b"md " + LONG_KEY, b"ma " + LONG_KEY, b"ms k", b"ms k x", b"verbosity",
        b"flush_all x",
    ],
    ids=short,
)
def test_a_malformed_line_gets_memcacheds_answer(unplugged, reference, line):
    assert local_reply(unplugged, line + b"\r\n") == reference.exchange(line + b"\r\n")


@pytest.mark.parametrize(
    "line",
    [
        b"get a\0b", b"delete a\0b", b"mg a\0b v", b"touch k 2147483648", b"gat 4294967296 k",
        b"mg k !", b"mg k" + b" v" * 17,
    ],
    ids=short,
)
def test_a_line_that_servers_may_misread_gets_one_error(unplugged, line):
    assert re.fullmatch(rb"(CLIENT_)?ERROR.*\r\n", local_reply(unplugged, line + b"\r\n"))


@pytest.mark.parametrize(
    ("line", "error"),
    [
        (b"set " + LONG_KEY + b" 0 0 8", BAD),
        (b"ms " + LONG_KEY + b" 8", BAD),
        (b"set k x 0 8", BAD),
        (b"set k 0 x 8", BAD),
        (b"set k 4294967296 0 8", BAD),
        (b"set k 0 2147483648 8", BAD),
        (b"cas k 0 0 8 x", BAD),
        (b"cas k 0 0 8", b"ERROR\r\n"),
        (b"set k 0 0 8 two more", b"ERROR\r\n"),
        (b"set k x 0 8 noreply", b""),
        (b"ms k 8 !", b"CLIENT_ERROR invalid flag\r\n"),
        (b"ms k 8" + b" k" * 30, b"CLIENT_ERROR options flags too long\r\n"),
    ],
    ids=short,
)
def test_the_data_of_a_refused_write_is_not_run_as_a_command(unplugged, line, error):
    assert local_reply(unplugged, line + b"\r\ndelete k\r\n") == error


@pytest.mark.parametrize(
    ("line", "error"),
    [
        (b"set k 0 0 1", b"CLIENT_ERROR bad data chunk\r\n"),
        (b"ms k 1 q", b"CLIENT_ERROR bad data chunk\r\n"),
        (b"set k 0 0 1 noreply", b""),
    ],
    ids=short,
)
def test_a_data_block_without_its_ending_is_not_forwarded(unplugged, line, error):
    assert local_reply(unplugged, line + b"\r\nxyz") == error


@pytest.mark.needs("1.6.18")
@pytest.mark.parametrize(
    "request_",
    [
        b"mg KEY q q", b"mg KEY v v", b"mg KEY Tx", b"mg A b", b"md KEY q Y", b"ma KEY q Dx",
        b"ma KEY MX", b"ms KEY 1 q q\r\nx", b"ms KEY 1 MX\r\nx", b"ms A 1 b\r\nx",
        b"ms KEY 1 q Fx\r\nx", b"ms KEY 1 O" + b"o" * 32 + b"\r\nx",
    ],
    ids=short,
)
def test_a_bad_meta_flag_gets_memcacheds_error_even_when_quiet(cluster, reference, key, request_):
    requests = (request_ + b"\r\nmg KEY v\r\nmn\r\n").replace(b"KEY", key)
    assert cluster.proxy.exchange(requests) == reference.exchange(requests)


# limits.value


@pytest.fixture(scope="module")
def small_values(module_rig):
    return module_rig.cluster(1, limits={"value": "64KB"}).proxy


@pytest.mark.parametrize(
    ("line", "reply", "left"),
    [
        (b"set %s 0 0 90000", TOO_LARGE, None),
        (b"set %s 0 0 90000 noreply", b"", None),
        (b"ms %s 90000 q ME", TOO_LARGE, None),
        (b"add %s 0 0 90000", TOO_LARGE, b"old"),
        (b"replace %s 0 0 90000", TOO_LARGE, b"old"),
        (b"append %s 0 0 90000", TOO_LARGE, b"old"),
        (b"cas %s 0 0 90000 1", TOO_LARGE, b"old"),
    ],
    ids=short,
)
def test_a_value_over_the_limit_is_refused_as_memcached_would(small_values, key, line, reply, left):
    require_commands_of(line)
    client = small_values.connect()
    client.set(key, b"old")
    client.send(line % key + b"\r\n" + b"version\r\n" * 10000 + b"\r\n")
    assert client.read(len(reply)) == reply
    assert client.get(key) == left


def test_a_value_at_the_limit_is_stored(small_values, key):
    client = small_values.connect()
    client.set(key, bytes(65536))
    assert client.ask(storage(key, bytes(65537))) == TOO_LARGE


# Commands that the proxy answers itself


def test_keyless_commands_need_no_server(unplugged):
    replies = local_reply(unplugged, b"version\r\nverbosity 1\r\nverbosity 1 noreply\r\nmn\r\n")
    assert re.fullmatch(rb"VERSION 1\.6\.18 mcring/\d+\.\d+\.\d+\r\nOK\r\nMN\r\n", replies)


def test_stats_describe_the_proxy_in_words_that_clients_can_parse(cluster):
    stats = cluster.proxy.connect().stats()
    assert (stats["pid"], stats["threads"]) == (str(cluster.proxy.process.pid), "1")
    assert abs(int(stats["time"]) - time.time()) < 60
    assert len(stats.pop("version")) < 24
    assert {"uptime", "rejected_connections", "buffered_bytes"} <= stats.keys()
    assert all(value.replace(".", "", name.startswith("rusage_")).isdigit()
               for name, value in stats.items())


@pytest.mark.threaded
def test_stats_show_one_start_time_so_that_a_peer_can_know_the_process(cluster):
    client = cluster.proxy.connect()
    starts = set()

    def has_seen_a_whole_second():
        stats = client.stats()
        starts.add(int(stats["time"]) - int(stats["uptime"]))
        return int(stats["uptime"]) >= 1

    wait_until(has_seen_a_whole_second, "a second of uptime")
    assert len(starts) == 1


def test_stats_count_as_memcached_does(rig):
    proxy, _ = rig.cluster(threads=2)
    memcached = rig.memcached()
    requests = (
        storage(b"a", b"5") + storage(b"b", b"1", b"add") + storage(b"c", b"1", tail=b" noreply")
        + b"get a b x y z\r\nget a\r\nincr a 1\r\nincr a 1\r\nincr x 1\r\ndecr a 1\r\n"
        + b"decr x 1\r\ndecr x 1\r\ntouch a 0\r\ntouch x 0\r\ntouch y 0\r\ndelete b\r\n"
        + b"delete b\r\ndelete x noreply\r\ncas x 0 0 1 1\r\nx\r\nflush_all\r\n"
    )
    for _ in range(4):
        assert proxy.exchange(requests) == memcached.exchange(requests)

    names = ["cmd_get", "cmd_set", "cmd_touch", "cmd_flush"] + [
        f"{command}_{outcome}"
        for command in ("get", "delete", "incr", "decr", "cas", "touch")
        for outcome in ("hits", "misses")
    ]
    expected = {name: memcached.stat(name) for name in names}
    assert {name: proxy.stat(name) for name in names} == expected


def test_stats_count_connections_and_bytes(rig):
    proxy, _ = rig.cluster(1)
    client = proxy.connect()
    proxy.store({b"k": bytes(50000)})
    assert client.get_many([b"k", b"k"])

    wait_until(lambda: client.stats()["curr_connections"] == "1", "the other client to be gone")
    stats = client.stats()
    assert stats["total_connections"] == "2"
    assert 50000 < int(stats["bytes_read"]) < 100000 < int(stats["bytes_written"]) < 150000


def test_flush_all_is_a_barrier_that_reaches_every_server(cluster, key):
    before, after = numbered(key + b"before", 200), numbered(key + b"after", 200)
    writes = [
        b"".join(storage(*item, tail=b" noreply") for item in items.items())
        for items in (before, after)
    ]
    assert cluster.proxy.exchange(b"flush_all\r\n".join(writes)) == b"OK\r\n"
    assert cluster.proxy.fetch([*before, *after]) == after


def test_flush_all_waits_for_the_last_server(rig):
    slow, fast = rig.scripted(), rig.memcached()
    client = rig.proxy([slow, fast]).connect()
    client.send(b"flush_all 30\r\n")
    held = slow.next_request()
    assert held.line == b"flush_all 30\r\n"
    wait_until_steady(lambda: fast.stat("cmd_flush"), "the other server's flush")
    held.answer(b"CLIENT_ERROR flush_all not allowed\r\n")
    assert re.fullmatch(rb"(CLIENT|SERVER)_ERROR .*\r\n", client.finish(b""))


def test_flush_all_with_a_server_down_flushes_the_rest_and_says_so(rig):
    proxy, [dead, *alive] = rig.cluster()
    dead.kill()
    replies = proxy.exchange(b"flush_all\r\nflush_all noreply\r\nmn\r\n")
    assert re.fullmatch(rb"SERVER_ERROR .*\r\nMN\r\n", replies)
    assert [server.stat("cmd_flush") for server in alive] == [2, 2]


def test_flush_all_can_be_forbidden(rig):
    server = rig.memcached()
    proxy = rig.proxy([server], allow_flush=False)
    replies = proxy.exchange(b"flush_all\r\nflush_all noreply\r\n")
    assert replies == b"CLIENT_ERROR flush_all not allowed\r\n"
    assert server.stat("cmd_flush") == 0
