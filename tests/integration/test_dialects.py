"""Servers of other versions and settings: what each is sent, and what mcring says of it."""

import itertools
import json
import subprocess
from contextlib import ExitStack, closing

import pytest
from harness import (
    DIALECTS,
    PATIENCE,
    Client,
    Dialect,
    accepts,
    frames,
    hit,
    storage,
    wait_until,
)
from harness.admin import fetch
from harness.frames import NO_INITIAL_VALUE, Op, Status, converse, frame, statuses
from harness.resize import (
    BINARY_KEYS,
    COMPLETE,
    DAY,
    NO_CRAWLER,
    RUN_OUT,
    SWEEPING,
    holders,
    lifetime,
    numbered,
    resize,
)
from harness.twemproxy import running_twemproxy

# The dialects are played in front of a server that is at least this new.
pytestmark = pytest.mark.needs("1.6.18")

SWEEPABLE = ["1.6.45", "1.6.24", "1.6.12", "1.6.9"]
WITHOUT_META = ["1.6.9", "1.5.22", "1.4.39"]
UNSUPPORTED = b"SERVER_ERROR the key's server does not support this command\r\n"
META_REQUESTS = [b"mg k v\r\n", b"ms k 9\r\nflush_all\r\n", b"md k\r\n", b"ma k\r\n", b"me k\r\n"]
CANNOT_LIST = pytest.mark.parametrize("options", [("-X",), NO_CRAWLER], ids=["-X", "no_crawler"])


def watched(rig, servers, **config):
    return rig.proxy(servers, admin=rig.address(), **config)


def status_of(proxy, server):
    page = json.loads(fetch(proxy.config["admin"], "/status.json").text)
    [found] = [s for s in page["pools"]["main"]["servers"] if s["address"] == server.address]
    return found


def wait_for_state(proxy, server, state):
    wait_until(lambda: status_of(proxy, server)["state"] == state, f"the state {state}")


def idle_client(proxy, server, is_used):
    """A client whose worker has a connection to the server only if `is_used`."""
    client = proxy.connect()
    if is_used:
        assert client.get(b"k") is None
    else:
        wait_until(lambda: status_of(proxy, server)["version"], "the server's version")
        assert client.ask(b"mn\r\n") == b"MN\r\n"
    return client


def run(proxy, *words):
    command = [proxy.binary, *words, "-c", proxy.path]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


def check_connect(proxy):
    result = run(proxy, "check", "--connect")
    return result.returncode, result.stdout + result.stderr


def assert_never_out(proxy, server):
    status = status_of(proxy, server)
    assert (status["state"], status["outages"]) == ("up", 0)
    assert [line for line in proxy.log() if " is out: " in line or " failed: " in line] == []


# Resizing


@pytest.mark.parametrize("version", [None, *SWEEPABLE])
def test_a_pool_grows_and_shrinks_and_loses_no_key(rig, version):
    servers = rig.servers(3)
    listed = [rig.dialect(version, server) if version else server for server in servers]
    proxy = rig.proxy(listed[:2])
    items = numbered(300)
    proxy.exchange(
        b"".join(b"set %s 7 %d %d\r\n%s\r\n" % (k, DAY, len(v), v) for k, v in items.items())
    )

    resize(proxy, listed, **SWEEPING)
    assert proxy.wait_for_log(COMPLETE).endswith(COMPLETE)
    behind = {front.address: server.address for front, server in zip(listed, servers)}
    owners = {key: behind[address] for key, address in proxy.locate(list(items)).items()}
    assert holders(servers, items) == owners

    since = len(proxy.log())
    resize(proxy, listed[1:], **SWEEPING)
    proxy.wait_for_log(f"{listed[0].address} can be switched off: it holds no more keys", since)
    servers[0].kill()
    assert proxy.fetch(list(items)) == items
    for key in list(items)[:30]:
        assert proxy.exchange(b"get %s\r\n" % key).startswith(b"VALUE %s 7 " % key)
        [holder] = [server for server in servers[1:] if server.fetch([key])]
        assert DAY - 600 < lifetime(holder, key) <= DAY + 2


@pytest.mark.parametrize("version", DIALECTS)
def test_keys_are_read_and_written_during_a_handover(rig, version):
    old, new = rig.dialect(version), rig.dialect(version)
    proxy = rig.proxy([old])
    items = numbered(20)
    proxy.store(items | dict.fromkeys([b"counter", b"lock", b"log", b"gone", b"changed"], b"1"))
    resize(proxy, [new])
    client = proxy.connect()
    assert client.get_many(list(items)) == items
    assert client.ask(b"incr counter 1\r\n") == b"2\r\n"
    assert client.ask(storage(b"lock", b"2", b"add")) == b"NOT_STORED\r\n"
    assert client.ask(storage(b"log", b"2", b"append")) == b"STORED\r\n"
    assert client.ask(b"delete gone\r\n") == b"DELETED\r\n"
    client.set(b"changed", b"2")
    items |= {b"counter": b"2", b"lock": b"1", b"log": b"12", b"changed": b"2"}
    assert client.get_many([*items, b"gone"]) == items

    resize(proxy, [old])
    assert client.get_many([*items, b"gone"]) == items


@pytest.mark.parametrize("version", ["1.5.22", "1.4.39"])
def test_keys_that_cannot_be_swept_are_given_up_with_a_warning(rig, version):
    old, new = rig.dialect(version), rig.memcached()
    proxy = rig.proxy([old])
    items = numbered(20)
    proxy.store(items)
    resize(proxy, [new], **SWEEPING)
    proxy.wait_for_log(f"cannot sweep server {old.address}")
    assert proxy.fetch(list(items)) == items
    resize(proxy, [new], **RUN_OUT)
    assert "given up" in proxy.wait_for_log(f"{old.address} can be switched off")
    assert "gave up" in proxy.wait_for_log(COMPLETE)


@pytest.mark.parametrize("version", SWEEPABLE)
def test_detect_finds_the_placement(rig, version):
    servers = [rig.dialect(version) for _ in range(2)]
    rig.proxy(servers, settings={"placement": "dalli"}).store(numbered(300))
    result = run(rig.proxy(servers), "detect")
    rows = [line.split() for line in result.stdout.splitlines()]
    assert "dalli" in [row[3] for row in rows if row[:2] == ["#", "100.0%"]], result


# No value runs


def assert_nothing_ran(dialect):
    assert b"flush_all" not in dialect.verbs()
    assert dialect.server.stat("cmd_flush") == 0


@pytest.mark.parametrize("version", WITHOUT_META)
@pytest.mark.parametrize("mover", ["get", "touch", "sweep"])
def test_a_move_does_not_run_the_value(rig, version, mover):
    old, new = rig.memcached(), rig.dialect(version)
    proxy = rig.proxy([old])
    items = {b"plain": b"flush_all", b"lines": b"x\r\nflush_all\r\ny"}
    proxy.store(items)
    resize(proxy, [new], **(SWEEPING if mover == "sweep" else {}))
    if mover == "sweep":
        proxy.wait_for_log(COMPLETE)
    if mover == "touch":
        assert proxy.exchange(b"touch plain 0\r\ntouch lines 0\r\n") == b"TOUCHED\r\n" * 2
    assert proxy.fetch(list(items)) == items
    wait_until(lambda: b"flush_all" in new.verbs() or not old.fetch(list(items)), "the move")
    assert_nothing_ran(new)
    assert new.server.fetch(list(items)) == items


@pytest.mark.parametrize("version", WITHOUT_META)
def test_a_binary_store_does_not_run_the_value(rig, version):
    server = rig.dialect(version)
    proxy = rig.proxy([server])
    stores = [Op.ADD, Op.SET, Op.REPLACE, Op.APPEND, Op.PREPEND]
    results = statuses(proxy, *(frames.store(op, b"k", b"flush_all") for op in stores))
    [refusal] = statuses(proxy, frames.store(Op.SET, b"a b", b"flush_all"))
    assert_nothing_ran(server)
    assert results == [Status.OK] * len(stores) and refusal != Status.OK
    assert proxy.fetch([b"k"]) == {b"k": b"flush_all" * 3}


def test_a_request_that_comes_before_the_first_probe_does_not_run_its_value(rig):
    server = rig.dialect("1.6.9")
    link = rig.relay(server)
    link.hold()
    proxy = rig.launch({"pools": {"main": {"servers": [link.address], "timeout": "60s"}}})
    wait_until(lambda: accepts(proxy.address), "the proxy to listen")
    client = proxy.connect()
    client.send(b"ms k 9\r\nflush_all\r\n")
    wait_until(lambda: link.is_holding(b"\r\n"), "the proxy to send something")
    link.release()
    assert client.reply().startswith(b"SERVER_ERROR ")
    assert_nothing_ran(server)


@pytest.mark.parametrize("is_used", [True, False], ids=["used", "unused"])
def test_a_server_that_is_downgraded_does_not_run_a_value(rig, is_used):
    newer = rig.dialect("1.6.24")
    proxy = watched(rig, [newer])
    client = idle_client(proxy, newer, is_used)
    proxy.freeze()
    newer.close()
    newer.server.restart()
    with closing(Dialect(newer.address, "1.6.9", newer.server)) as older:
        client.send(b"ms k 9\r\nflush_all\r\n")
        proxy.thaw()
        assert client.reply().startswith(b"SERVER_ERROR ")
        wait_until(lambda: client.ask(storage(b"k", b"v")) == b"STORED\r\n", "a set to work")
        assert client.ask(b"ms k 9\r\nflush_all\r\n") == UNSUPPORTED
        assert_nothing_ran(older)


# Commands that a server lacks


@pytest.fixture
def twemproxy(rig):
    with running_twemproxy(rig, [f"{rig.memcached().address}:1"]) as front:
        yield front


def assert_binary_commands_work(proxy):
    def ask(request):
        [response] = converse(proxy, request)
        return response

    def status(request):
        return ask(request).status

    def count(op, key, delta):
        return ask(frames.count(op, key, delta, ttl=NO_INITIAL_VALUE))

    assert status(frames.store(Op.REPLACE, b"k", b"0")) == Status.NOT_FOUND
    assert status(frames.store(Op.APPEND, b"k", b"0")) == Status.NOT_STORED
    assert status(frames.store(Op.ADD, b"k", b"1")) == Status.OK
    assert status(frames.store(Op.ADD, b"k", b"0")) == Status.EXISTS
    assert status(frames.store(Op.SET, b"k", b"2", flags=7)) == Status.OK
    assert status(frames.store(Op.APPEND, b"k", b"3")) == Status.OK
    assert status(frames.store(Op.PREPEND, b"k", b"1")) == Status.OK
    assert count(Op.INCR, b"k", 10).value == (133).to_bytes(8, "big")
    assert count(Op.DECR, b"k", 3).value == (130).to_bytes(8, "big")
    assert count(Op.INCR, b"absent", 1).status == Status.NOT_FOUND
    assert status(frames.touch(Op.TOUCH, b"k", DAY)) == Status.OK
    assert status(frames.touch(Op.TOUCH, b"absent", DAY)) == Status.NOT_FOUND
    assert frames.multi_get(proxy, [b"absent", b"k"]) == {b"k": b"130"}

    item = ask(frame(Op.GET, b"k"))
    assert (item.value, item.extras) == (b"130", b"\0\0\0\7")
    assert status(frames.store(Op.SET, b"k", b"x", cas=item.cas)) == Status.OK
    assert status(frames.store(Op.SET, b"k", b"y", cas=item.cas)) == Status.EXISTS
    assert count(Op.INCR, b"k", 1).status == Status.NOT_A_NUMBER
    assert status(frame(Op.DELETE, b"k")) == Status.OK
    assert status(frame(Op.DELETE, b"k")) == Status.NOT_FOUND


@pytest.mark.parametrize("version", ["1.6.12", *WITHOUT_META])
def test_binary_commands_work_on_an_old_server(rig, version):
    server = rig.dialect(version)
    proxy = watched(rig, [server])
    assert_binary_commands_work(proxy)
    proxy.store({b"k": b"v"})
    [item] = converse(proxy, frame(Op.GET, b"k"))
    deletes = [frame(Op.DELETE, b"k", cas=cas) for cas in (item.cas + 1, item.cas)]
    assert statuses(proxy, *deletes) == [Status.EXISTS, Status.OK]
    assert proxy.fetch([b"k"]) == {}
    assert_never_out(proxy, server)


@pytest.mark.parametrize("key", [b"a b", b"a\nb", b"a\0b"])
def test_a_key_that_needs_base64_is_deleted_by_its_cas_number_on_an_old_server(rig, key):
    server = rig.dialect("1.6.12")
    proxy = watched(rig, [server])
    _, item = converse(proxy, frames.store(Op.SET, key, b"v"), frame(Op.GET, key))
    get = frame(Op.GET, key)
    wrong, right = (frame(Op.DELETE, key, cas=cas) for cas in (item.cas + 1, item.cas))
    assert statuses(proxy, wrong, get) == [Status.EXISTS, Status.OK]
    assert statuses(proxy, right, get, right) == [Status.OK, Status.NOT_FOUND, Status.NOT_FOUND]
    assert_never_out(proxy, server)


def test_a_key_that_needs_base64_is_swept_off_an_old_server(rig):
    old, new = rig.servers(2)
    proxy = rig.proxy([rig.dialect("1.6.12", old)])
    old.exchange(b"".join(b"ms %s 1 b\r\nx\r\n" % key for key in BINARY_KEYS))

    resize(proxy, [new], **SWEEPING)

    assert proxy.wait_for_log(COMPLETE).endswith(COMPLETE)
    reads = b"".join(b"mg %s b v\r\n" % key for key in BINARY_KEYS)
    assert new.exchange(reads) == b"VA 1\r\nx\r\n" * len(BINARY_KEYS)
    assert old.exchange(reads) == b"EN\r\n" * len(BINARY_KEYS)


def test_binary_commands_work_on_twemproxy(rig, twemproxy):
    proxy = watched(rig, [twemproxy])
    assert_binary_commands_work(proxy)
    assert_never_out(proxy, twemproxy)


def assert_each_fails_alone(proxy, server, requests):
    proxy.store({b"k": b"1"})
    get, found = b"get k\r\n", hit(b"k", b"1") + b"END\r\n"
    pipeline = b"".join(request + get for request in requests) * 10
    assert proxy.exchange(get + pipeline) == found + (UNSUPPORTED + found) * len(requests) * 10
    assert_never_out(proxy, server)


@pytest.mark.parametrize("version", WITHOUT_META)
def test_a_meta_command_fails_alone(rig, version):
    server = rig.dialect(version)
    assert_each_fails_alone(watched(rig, [server]), server, META_REQUESTS)
    assert not server.verbs() & {b"mg", b"ms", b"md", b"ma", b"me", b"flush_all"}


def test_gat_fails_alone(rig):
    server = rig.dialect("1.4.39")
    proxy = watched(rig, [server])
    assert_each_fails_alone(proxy, server, [b"gat 0 k\r\n", b"gats 0 k other\r\n"])
    refused, found = converse(proxy, frames.touch(Op.GAT, b"k", 0), frame(Op.GET, b"k"))
    assert refused.status not in (Status.OK, Status.NOT_FOUND) and found.value == b"1"
    assert not server.verbs() & {b"gat", b"gats", b"mg"}


def test_what_twemproxy_lacks_fails_alone(rig, twemproxy):
    proxy = watched(rig, [twemproxy])
    assert_each_fails_alone(proxy, twemproxy, [*META_REQUESTS, b"gat 0 k\r\n"])


def test_a_flush_that_twemproxy_lacks_fails_alone(rig, twemproxy):
    proxy = watched(rig, [twemproxy])
    client = proxy.connect()
    assert client.ask(b"flush_all\r\n").startswith(b"SERVER_ERROR ")
    client.set(b"k", b"v")
    assert client.get(b"k") == b"v"
    assert_never_out(proxy, twemproxy)


def test_an_old_server_does_not_limit_the_others_of_its_pool(rig):
    old, new = rig.dialect("1.4.39"), rig.memcached()
    proxy = rig.proxy([old, new])
    [there], [here] = proxy.keys_on(old), proxy.keys_on(new)
    proxy.store({there: b"1", here: b"2"})
    client = proxy.connect()
    assert client.ask(b"mg %s v\r\n" % there) == UNSUPPORTED
    assert client.ask(b"gat 0 %s\r\n" % there) == UNSUPPORTED
    assert client.ask(b"mg %s v\r\n" % here) == b"VA 1\r\n2\r\n"
    assert client.ask(b"gat 0 %s\r\n" % here) == hit(here, b"2") + b"END\r\n"


# Purges


class Outage:
    """A pool of two, in which `server` is cut off while it holds the keys of `old`."""

    def __init__(self, rig, server, **config):
        self.link = rig.relay(server)
        self.proxy = watched(rig, [self.link, rig.memcached()], **config)
        self.old = dict.fromkeys(self.proxy.keys_on(self.link, 400), b"old")
        self.proxy.store(self.old)
        self.link.refuse()
        wait_for_state(self.proxy, self.link, "out")

    def end(self):
        self.link.listen()
        wait_for_state(self.proxy, self.link, "up")

    def wait_for_normal_hit_rate(self):
        """Half of the old keys are read at once, and the others only after the recovery."""
        keys = list(self.old)
        assert b"old" not in self.proxy.fetch(keys[::2]).values()
        rounds = itertools.count()

        def fresh_keys_all_hit():
            items = numbered(2000, prefix=b"fresh%d" % next(rounds))
            self.proxy.store(items)
            return self.proxy.fetch(list(items)) == items

        wait_until(fresh_keys_all_hit, "freshly stored keys to hit")
        assert b"old" not in self.proxy.fetch(keys).values()
        renewed = dict.fromkeys(keys, b"renewed")
        self.proxy.store(renewed)
        assert self.proxy.fetch(keys) == renewed


SMALL_JOURNAL = {"limits": {"journal": "1KB"}}


@pytest.mark.parametrize("version", DIALECTS)
def test_a_purge_ends_after_a_missed_flush(rig, version):
    server = rig.dialect(version)
    outage = Outage(rig, server)
    outage.proxy.exchange(b"flush_all\r\n")
    outage.end()
    outage.proxy.wait_for_log(f"server {outage.link.address} is purged")
    assert server.server.fetch(list(outage.old)) == {}


@CANNOT_LIST
@pytest.mark.parametrize("config", [{}, SMALL_JOURNAL], ids=["default", "small_journal"])
def test_a_server_that_cannot_list_recovers_from_a_missed_flush(rig, options, config):
    server = rig.memcached(options=options)
    outage = Outage(rig, server, **config)
    outage.proxy.exchange(b"flush_all\r\n")
    outage.end()
    outage.wait_for_normal_hit_rate()
    outage.proxy.wait_for_log(f"server {outage.link.address} is purged")
    assert server.stat("cmd_flush") == 1


@CANNOT_LIST
def test_a_server_that_cannot_list_recovers_from_an_overflow(rig, options):
    server = rig.memcached(options=options)
    outage = Outage(rig, server, **SMALL_JOURNAL)
    outage.proxy.store(dict.fromkeys(outage.old, b"new"))
    outage.end()
    outage.proxy.wait_for_log(f"purging server {outage.link.address}")
    outage.wait_for_normal_hit_rate()
    assert server.stat("cmd_flush") == 0, "no client asked for a flush"


@CANNOT_LIST
def test_what_is_stored_between_two_overflows_is_not_served_after_the_second(rig, options):
    outage = Outage(rig, rig.memcached(options=options), **SMALL_JOURNAL)
    proxy, keys = outage.proxy, list(outage.old)
    proxy.store(dict.fromkeys(keys, b"new"))
    outage.end()
    outage.wait_for_normal_hit_rate()
    # With no stand-in, a server is not held out for flapping.
    resize(proxy, proxy.config["pools"]["main"]["servers"], failover="none", timeout="60s")
    outage.link.refuse()
    wait_for_state(proxy, outage.link, "out")
    proxy.exchange(b"".join(b"delete %s\r\n" % key for key in keys))
    outage.end()
    assert proxy.fetch(keys) == {}


def test_a_server_with_no_list_and_no_cas_serves_nothing_stale_after_an_overflow(rig):
    outage = Outage(rig, rig.memcached(options=["-X", "-C"]), **SMALL_JOURNAL)
    outage.proxy.store(dict.fromkeys(outage.old, b"new"))
    outage.end()
    outage.proxy.wait_for_log(f"cannot list the keys of server {outage.link.address}")
    assert b"old" not in outage.proxy.fetch(list(outage.old)).values()


# Servers that turn mcring away

LOGIN = storage(b"login", b"user secret")


@pytest.fixture
def with_login(rig):
    path = rig.directory / "users"
    path.write_text("user:secret\n")
    return ["-Y", str(path)]


def logins_of_others(server):
    with Client(server.address) as client:
        assert client.ask(LOGIN) == b"STORED\r\n"
        return int(client.stats()["auth_cmds"]) - 1


def assert_is_out_because(proxy, server, cause):
    proxy.wait_for_log(f"server {server.address} (is|stays) out: .*{cause}")
    wait_until(lambda: cause in (status_of(proxy, server)["problem"] or ""), "the cause")
    assert status_of(proxy, server)["state"] == "out"
    code, output = check_connect(proxy)
    assert code == 1 and cause in output


@pytest.mark.needs("auth_file")
def test_a_server_that_wants_a_login_is_out(rig, with_login):
    server = rig.memcached(options=with_login)
    proxy = watched(rig, [server])
    assert proxy.exchange(LOGIN).startswith(b"SERVER_ERROR ")
    assert_is_out_because(proxy, server, "requires authentication")
    assert proxy.exchange(LOGIN).startswith(b"SERVER_ERROR ")
    assert statuses(proxy, frames.store(Op.SET, b"login", b"user secret")) != [Status.OK]
    assert logins_of_others(server) == 0


@pytest.mark.needs("auth_file")
def test_the_keys_of_a_server_that_wants_a_login_fail_over(rig, with_login):
    locked, stand_in = rig.memcached(options=with_login), rig.memcached()
    proxy = watched(rig, [locked, stand_in])
    wait_for_state(proxy, locked, "out")
    items = dict.fromkeys(proxy.keys_on(locked, 10), b"user secret")
    proxy.store(items)
    assert proxy.fetch(list(items)) == stand_in.fetch(list(items)) == items
    assert logins_of_others(locked) == 0


@pytest.mark.needs("auth_file")
@pytest.mark.parametrize("is_used", [True, False], ids=["used", "unused"])
def test_no_client_logs_in_to_a_server_that_restarts_with_a_login(rig, with_login, is_used):
    server = rig.memcached()
    proxy = watched(rig, [server])
    client = idle_client(proxy, server, is_used)
    proxy.freeze()
    server.kill()
    locked = rig.memcached(server.address, with_login)
    client.send(LOGIN * 3)
    proxy.thaw()
    assert [client.reply()[:12] for _ in range(3)] == [b"SERVER_ERROR"] * 3
    assert_is_out_because(proxy, locked, "requires authentication")
    assert logins_of_others(locked) == 0

    locked.kill()
    server.start()
    wait_for_state(proxy, server, "up")
    assert status_of(proxy, server)["problem"] is None
    client.set(b"k", b"v")


def test_the_connection_limit_is_named(rig):
    server = rig.memcached(options=["-c", "40"])
    with ExitStack() as crowd:

        def is_turned_away():
            client = crowd.enter_context(Client(server.address))
            try:
                return not client.ask(b"version\r\n").startswith(b"VERSION ")
            except ConnectionError:
                return True

        # It may not yet have closed the connection that saw it start, so one refusal is not enough.
        assert sum(is_turned_away() for _ in range(60)) >= 20
        proxy = watched(rig, [server])
        assert_is_out_because(proxy, server, "connection limit")
    wait_for_state(proxy, server, "up")
    proxy.connect().set(b"k", b"v")


# What is said of a server

GAT, META, MOVE = "gat and gats fail", "meta commands fail", "cannot move its keys"
LIST, CAS, FLUSH = "cannot list its keys", "CAS numbers are off", "flush_all fails"


def assert_is_described(proxy, server, version, expected):
    """The status, the log and `check --connect` all give the same limitations."""
    proxy.wait_for_probes()
    status = status_of(proxy, server)
    assert (status["state"], status["version"], status["problem"]) == ("up", version, None)
    limitations = status["limitations"]
    assert len(limitations) == len(expected), limitations
    assert all(phrase in sentence for phrase, sentence in zip(expected, limitations)), limitations

    heading = f"server {server.address}, version {version}: "
    assert [line.partition(heading)[2] for line in proxy.log() if heading in line] == limitations
    code, output = check_connect(proxy)
    assert code == 0 and f"server {server.address}: version {version}" in output
    heading = f"server {server.address}: warning: "
    lines = output.splitlines()
    assert [line.partition(heading)[2] for line in lines if heading in line] == limitations


def version_of(server):
    return server.exchange(b"version\r\n").split()[1].decode()


@pytest.mark.parametrize(
    "version, expected",
    [
        ("1.6.45", []),
        ("1.6.12", []),
        ("1.6.9", [META]),
        ("1.5.22", [META, MOVE, LIST]),
        ("1.4.39", [GAT, META, MOVE, LIST]),
    ],
)
def test_what_a_version_lacks_is_reported(rig, version, expected):
    server = rig.dialect(version)
    assert_is_described(watched(rig, [server]), server, version, expected)


@pytest.mark.parametrize(
    "options, expected", [((), []), (("-X",), [LIST]), (NO_CRAWLER, [LIST]), (("-C",), [CAS])]
)
def test_what_a_setting_takes_away_is_reported(rig, options, expected):
    server = rig.memcached(options=options)
    assert_is_described(watched(rig, [server]), server, version_of(server), expected)


def test_what_twemproxy_lacks_is_reported(rig, twemproxy):
    expected = [FLUSH, GAT, META, MOVE, LIST, "it is a proxy"]
    assert_is_described(watched(rig, [twemproxy]), twemproxy, version_of(twemproxy), expected)


PROXY_SCRIPT = """
function mcp_config_pools() return mcp.pool({mcp.backend("cache", "127.0.0.1", %d)}) end
function mcp_config_routes(pool)
    local route = mcp.funcgen_new()
    local handle = route:new_handle(pool)
    route:ready({f = function(context)
        return function(request) return context:enqueue_and_wait(request, handle) end
    end})
    mcp.attach(mcp.CMD_ANY_STORAGE, route)
end
"""


@pytest.mark.needs("proxy", "1.6.24")
def test_the_proxy_of_memcached_is_not_taken_for_a_cache(rig):
    script = rig.directory / "proxy.lua"
    script.write_text(PROXY_SCRIPT % rig.memcached().port)
    server = rig.memcached(options=["-o", f"proxy_config={script}"])
    proxy = watched(rig, [server])
    assert_is_described(proxy, server, version_of(server), [LIST, "it is a proxy"])
    items = numbered(20)
    proxy.store(items)
    resize(proxy, [rig.memcached()], **SWEEPING)
    proxy.wait_for_log(f"cannot sweep server {server.address}")
    assert proxy.fetch(list(items)) == items
