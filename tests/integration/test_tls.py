"""TLS on listeners and towards real memcached, on certificates that the tests make."""

import fcntl
import os
import random
import socket
import ssl
import struct
import subprocess
import termios
from pathlib import Path

import pytest
import yaml

from harness import PATIENCE, PATIENT, hit, in_background, pool, storage, wait_until
from harness.admin import Metrics
from harness.certificates import Authority, TlsClient
from harness.needs import require
from harness.records import key_updates, renegotiations
from harness.wire import Peer, dial, endpoint

KEYS = [b"key%d" % n for n in range(200)]
ZERO = bytes(4)


@pytest.fixture
def ca(tmp_path):
    return Authority(tmp_path, "ca")


@pytest.fixture
def stranger(tmp_path):
    return Authority(tmp_path, "stranger")


def secure_server(rig, identity, *options, address=None):
    """A memcached with TLS. Its `door` is a port without, for the test to look through."""
    require("tls")
    door = Peer()
    door.address = rig.address()
    files = f"ssl_chain_cert={identity['cert']},ssl_key={identity['key']}"
    server = rig.memcached(address, ["-Z", "-o", files, "-l", f"notls:{door.address}", *options])
    server.door = door
    return server


def secure_proxy(rig, tls, servers=None, **config):
    listen = [{"address": rig.address(), "tls": tls}]
    return rig.proxy(servers or rig.servers(1), listen=listen, **config)


def run(rig, *arguments, **variables):
    return subprocess.run(
        [rig.binary, *arguments],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        env={**os.environ, **variables},
    )


def check(rig, config, *options, **variables):
    path = rig.directory / "checked.yaml"
    path.write_text(yaml.safe_dump(config))
    return run(rig, "check", "-c", path, *options, **variables)


def try_server(rig, server, tls, **variables):
    return check(rig, {"pools": {"main": pool([server], tls=tls)}}, "--connect", **variables)


def is_refused(proxy, context):
    try:
        with TlsClient(proxy.address, context) as client:
            client.send(b"version\r\n")
            return client.line() == b""
    except (ssl.SSLError, ConnectionError):
        return True


# Traffic


@pytest.mark.threaded
@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_values_of_every_size_pass_through_tls_on_both_sides(rig, ca, version):
    servers = [secure_server(rig, ca.issue("server")) for _ in range(2)]
    pools = {"main": pool(servers, tls={"ca": ca.path}, **PATIENT)}
    proxy = secure_proxy(rig, ca.issue("proxy"), servers, pools=pools, threads=2)
    context = ca.context()
    context.maximum_version = version
    sizes = [0, 1, 16383, 16384, 16385, 65536, 262144, 300001] + [1000000] * 8
    items = {key: random.Random(key).randbytes(size) for key, size in zip(KEYS, sizes)}
    with TlsClient(proxy.address, context) as client:
        client.send(b"".join(storage(key, value) for key, value in items.items()))
        assert [client.line() for _ in items] == [b"STORED\r\n"] * len(items)
        # More than the sockets hold, and then a close that must cut none of it off.
        client.send(b"get %s\r\nquit\r\n" % b" ".join(items))
        assert client.rest() == b"".join(hit(*item) for item in items.items()) + b"END\r\n"
    assert servers[0].door.fetch(KEYS) | servers[1].door.fetch(KEYS) == items


def test_a_server_is_left_with_no_request_unread_inside_a_record(rig, ca):
    server = secure_server(rig, ca.issue("server"))
    proxy = rig.proxy(pools={"main": pool([server], tls={"ca": ca.path}, timeout="2s")})
    with proxy.connect() as client:
        for size in (100, 3000, 9000, 16000):
            # Each batch is more than a record, and some value straddles the end of one.
            count = 20000 // size + 1
            client.send(storage(b"a", b"v" * size) * count + b"delete a\r\n")
            assert [client.line() for _ in range(count)] == [b"STORED\r\n"] * count
            assert client.line() == b"DELETED\r\n"


def counted(proxy, ca, name):
    with TlsClient(proxy.address, ca.context()) as client:
        return int(client.stats()[name])


def test_a_value_that_ends_inside_a_record_leaves_no_request_unread(rig, ca):
    proxy = secure_proxy(rig, ca.issue("proxy"))
    # The value nearly fills the block that is made for it, so OpenSSL is left with the rest.
    requests = storage(b"a", b"v" * (128 * 1024 - 200)) + b"mn\r\n" * 500
    with TlsClient(proxy.address, ca.context()) as client:
        client.send(requests[:40000])
        wait_until(lambda: counted(proxy, ca, "bytes_read") >= 40000, "the start to be read")
        client.send(requests[40000:])
        assert [client.line() for _ in range(501)] == [b"STORED\r\n"] + [b"MN\r\n"] * 500


def test_a_close_waits_for_the_records_that_the_socket_has_refused(rig, ca):
    server = rig.memcached()
    listen = [{"address": rig.address("unix"), "tls": ca.issue("proxy")}]
    proxy = rig.proxy([server], listen=listen)
    # One of these ends just past what a unix socket holds.
    for size in range(160000, 340000, 30000):
        server.store({b"a": b"v" * size})
        with TlsClient(proxy.address, ca.context()) as client:
            written = counted(proxy, ca, "bytes_written") + 30000
            client.send(b"get a\r\nquit\r\n")
            wait_until(lambda: counted(proxy, ca, "bytes_written") > written, "the reply to start")
            assert client.rest() == hit(b"a", b"v" * size) + b"END\r\n"


def test_a_stop_answers_what_was_sent_and_waits_for_no_more(rig, ca):
    server = rig.memcached()
    proxy = secure_proxy(rig, ca.issue("proxy"), [server], settings=PATIENT)
    with TlsClient(proxy.address, ca.context()) as client:
        client.set(b"a", b"1")
        server.freeze()
        client.send(b"get a\r\n" * 2000)
        wait_until(lambda: counted(proxy, ca, "bytes_read") >= 14000, "the client's window to fill")
        for _ in range(10):
            client.send(b"get a\r\n" * 100)
        wait_until(lambda: fcntl.ioctl(client.socket, termios.TIOCOUTQ, ZERO) == ZERO, "delivery")
        proxy.process.terminate()
        proxy.wait_for_log("stopping")
        server.thaw()
        assert client.rest() == (hit(b"a", b"1") + b"END\r\n") * 3000
    assert proxy.wait() == 0
    assert not [line for line in proxy.log() if "warning" in line and ", version " not in line]


def test_a_write_that_times_out_half_sent_leaves_no_stale_value(rig, ca):
    server = secure_server(rig, ca.issue("server"))
    proxy = rig.proxy(pools={"main": pool([server], tls={"ca": ca.path}, timeout="300ms")})
    client = proxy.connect()
    keys = KEYS[:12]

    def stores(key, value):
        return client.ask(storage(key, value)) == b"STORED\r\n"

    wait_until(lambda: stores(b"a", b"1"), "a connection")
    server.freeze()
    client.send(b"".join(storage(key, b"o" * 1000000) for key in keys))
    assert all(client.line().startswith(b"SERVER_ERROR") for _ in keys)
    server.thaw()
    for key in keys:
        wait_until(lambda: stores(key, b"new"), "the server to be back")
    assert client.get_many(keys) == server.door.fetch(keys) == dict.fromkeys(keys, b"new")


# Listeners


def test_a_write_that_lands_after_a_broken_record_is_never_read(rig, ca):
    server = secure_server(rig, ca.issue("server"))
    link = rig.relay(server)
    client = rig.proxy(pools={"main": pool([link], tls={"ca": ca.path})}).connect()
    client.set(b"k", b"old")
    late = storage(b"k", b"late" * 100)
    header = b"\x17\x03\x03" + (len(late) + 17).to_bytes(2, "big")  # of its TLS 1.3 record
    link.stall(header)
    client.send(late)
    wait_until(lambda: link.is_holding(header), "the write")

    link.interject(b"not a record")

    assert client.reply().startswith(b"SERVER_ERROR")
    wait_until(lambda: client.ask(storage(b"k", b"new")) == b"STORED\r\n", "a new connection")
    link.release()
    wait_until(lambda: server.door.stat("cmd_set") == 3, "the late write")
    assert client.get(b"k") is None


def test_a_listener_names_why_it_refuses_a_client(rig, ca, stranger):
    proxy = secure_proxy(rig, {**ca.issue("proxy"), "client_ca": ca.path})
    assert not is_refused(proxy, ca.context(ca.issue("good")))
    for context, cause in [
        (ca.context(), "it sent no client certificate"),
        (ca.context(ca.issue("old", days=-1)), "its certificate has expired"),
        (ca.context(stranger.issue("alien")), "its certificate has an unknown issuer"),
        (stranger.context(), "it refused our certificate for an unknown issuer"),
    ]:
        assert is_refused(proxy, context)
        proxy.wait_for_log(f"closing client .*{cause}")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_plain_text_and_old_versions_are_refused(rig, ca):
    proxy = secure_proxy(rig, ca.issue("proxy"))
    assert proxy.exchange(b"") == b""
    client = proxy.connect()
    client.send(b"mn\r\n")
    assert client.rest() == b""
    proxy.wait_for_log("closing client .*plain text to a TLS port")
    context = ca.context()
    context.set_ciphers("ALL:@SECLEVEL=0")
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_1
    assert is_refused(proxy, context)
    proxy.wait_for_log("closing client .*TLS 1.2 or later")
    assert sum("closing client" in line for line in proxy.log()) == 2


@pytest.mark.parametrize(
    "flood, words", [(renegotiations, "it asked to renegotiate"), (key_updates, "it sent a flood")]
)
def test_handshake_messages_without_end_close_the_client(rig, ca, tmp_path, flood, words):
    # One call of OpenSSL would take them all, while the worker's other clients wait.
    proxy = secure_proxy(rig, ca.issue("proxy"))
    with dial(proxy.address) as connection:
        connection.sendall(flood(connection, ca.context(), tmp_path / "secrets", 300))
        proxy.wait_for_log(f"TLS: {words}")
    assert not is_refused(proxy, ca.context())


@pytest.mark.parametrize("is_established", [False, True], ids=["at once", "later"])
def test_a_client_that_resets_its_connection_is_let_go(rig, ca, is_established):
    proxy = secure_proxy(rig, ca.issue("proxy"), admin=rig.address())

    def clients():
        return Metrics(proxy.config["admin"]).total("clients")

    with dial(proxy.address) as raw:
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        peer = ca.context().wrap_socket(raw, server_hostname="127.0.0.1") if is_established else raw
        wait_until(clients, "the client")
        peer.close()
    wait_until(lambda: clients() == 0, "its end")


def test_a_stalled_handshake_times_out_and_holds_up_nobody(rig, ca):
    tls = ca.issue("proxy")
    proxy = secure_proxy(rig, {**tls, "handshake_timeout": "60s"})
    proxy.connect().send(b"\x16\x03\x01")
    with TlsClient(proxy.address, ca.context()) as client:
        client.set(b"a", b"1")
    proxy.reload(listen=[{"address": proxy.address, "tls": {**tls, "handshake_timeout": "50ms"}}])
    silent, halting = proxy.connect(), proxy.connect()
    halting.send(b"\x16\x03\x01")
    assert silent.rest() == halting.rest() == b""
    proxy.wait_for_log("closing client .*handshake timed out")


@pytest.mark.threaded
def test_a_reload_renews_the_certificate_and_a_bad_one_leaves_the_old(rig, ca, stranger):
    tls = ca.issue("proxy")
    proxy = secure_proxy(rig, tls)
    with TlsClient(proxy.address, ca.context()) as early:
        early.set(b"a", b"1")
        Path(tls["cert"]).write_text("half a file")
        assert "reload failed" in proxy.hang_up()
        assert not is_refused(proxy, ca.context())
        stranger.issue("proxy")
        assert "fingerprint" in proxy.hang_up()
        assert not is_refused(proxy, stranger.context())
        assert early.get(b"a") == b"1"


# Servers


@pytest.mark.parametrize("cause", ["has expired", "the wrong name", "an unknown issuer"])
def test_a_server_with_a_bad_certificate_gets_nothing(rig, ca, stranger, cause):
    issuer = stranger if "issuer" in cause else ca
    names = ["other.test" if "name" in cause else "127.0.0.1"]
    identity = issuer.issue("server", names, days=-1 if "expired" in cause else 1)
    server = secure_server(rig, identity)
    proxy = rig.proxy(pools={"main": pool([server], tls={"ca": ca.path})})
    client = proxy.connect()
    assert client.ask(storage(b"a", b"1")).startswith(b"SERVER_ERROR")
    proxy.wait_for_log(f"server {server.address} is out: .*{cause}")
    assert server.door.stat("cmd_set") == 0
    result = try_server(rig, server, {"ca": ca.path})
    assert result.returncode == 1 and cause in result.stdout

    proxy.reload_servers([server], tls={"verify": False})
    wait_until(lambda: client.ask(storage(b"a", b"1")) == b"STORED\r\n", "the new settings")
    proxy.reload_servers([server], tls={"ca": ca.path})
    wait_until(lambda: client.get(b"a") is None, "the unverified connection to close")


def test_a_server_may_require_a_client_certificate(rig, ca):
    demand = f"ssl_verify_mode=2,ssl_ca_cert={ca.path}"
    server = secure_server(rig, ca.issue("server"), "-o", demand)
    result = try_server(rig, server, {"ca": ca.path})
    assert result.returncode == 1 and "a client certificate" in result.stdout
    proxy = rig.proxy([server], settings={"tls": {"ca": ca.path, **ca.issue("proxy")}, **PATIENT})
    proxy.store({b"a": b"1"})
    assert server.door.fetch([b"a"]) == {b"a": b"1"}


def test_tls_true_trusts_the_systems_authorities(rig, ca):
    server = secure_server(rig, ca.issue("server"))
    assert "unknown issuer" in try_server(rig, server, True).stdout
    assert try_server(rig, server, True, SSL_CERT_FILE=ca.path).returncode == 0


def test_each_kind_of_server_is_verified_by_its_own_name(rig, ca):
    kinds = ["host.test", "all.test", "target.test", "127.0.0.1"]
    servers = [secure_server(rig, ca.issue(f"s{n}", [name])) for n, name in enumerate(kinds)]
    record = f"--srv-host=_memcache._tcp.srv.test,target.test,{servers[2].port}"
    dns = rig.dns({name: ["127.0.0.1"] for name in kinds[:3]}, [record])
    entries = [
        f"host.test:{servers[0].port}",
        {"discover": f"all.test:{servers[1].port}"},
        {"discover_srv": "_memcache._tcp.srv.test"},
        servers[3],
    ]
    proxy = rig.proxy(pools={"main": pool(entries, tls={"ca": ca.path})}, resolver=dns.address)
    proxy.store(dict.fromkeys(KEYS, b"1"))
    assert all(server.door.fetch(KEYS) for server in servers)
    assert run(rig, "check", "-c", proxy.path, "--connect").stdout.count(": version 1.") == 4


@pytest.mark.parametrize("name", [None, "cache.test"])
def test_a_name_is_sent_as_sni_and_an_ip_address_is_not(rig, ca, name):
    identity, names = ca.issue("server", [name or "127.0.0.1"]), []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity["cert"], identity["key"])
    context.sni_callback = lambda _, sent, __: names.append(sent)
    address = rig.address()
    with socket.create_server(endpoint(address)[1]) as listener:
        listener.settimeout(PATIENCE)
        tls = {"ca": ca.path, **({"server_name": name} if name else {})}
        checking = in_background(lambda: try_server(rig, address, tls))
        with context.wrap_socket(listener.accept()[0], server_side=True) as peer:
            assert peer.recv(100) == b"version\r\n"
            peer.sendall(b"VERSION 1.2.3\r\n")
            assert checking.result(PATIENCE).returncode == 0
    assert names == [name]


def test_a_stalled_handshake_with_a_server_times_out(rig, ca):
    server = secure_server(rig, ca.issue("server"))
    server.freeze()
    proxy = rig.proxy(pools={"main": pool([server], tls={"ca": ca.path}, timeout="50ms")})
    assert proxy.fetch([b"a"]) == {}
    proxy.wait_for_log("is out: the TLS handshake timed out")
    assert "handshake timed out" in run(rig, "check", "-c", proxy.path, "--connect").stdout


@pytest.mark.threaded
def test_the_sweep_reaches_an_earlier_owner_by_the_settings_that_it_had(rig, ca):
    old, new = secure_server(rig, ca.issue("server")), rig.memcached()
    handover = {"sweep_after": "0s"}
    proxy = rig.proxy(pools={"main": pool([old], tls={"ca": ca.path}, **handover)})
    items = dict.fromkeys(KEYS, b"1")
    proxy.store(items)
    proxy.reload_servers([new], **handover)
    wait_until(lambda: new.fetch(KEYS) == items, "the sweep")


def test_a_server_that_missed_a_flush_is_purged_over_tls(rig, ca):
    server = secure_server(rig, ca.issue("server"))
    link = rig.relay(server)
    proxy = rig.proxy(pools={"main": pool([link], tls={"ca": ca.path})})
    proxy.store(dict.fromkeys(KEYS, b"1"))
    link.refuse()
    proxy.wait_for_log(" is out: ")
    assert proxy.exchange(b"flush_all\r\n").startswith(b"SERVER_ERROR")
    assert len(server.door.fetch(KEYS)) == len(KEYS)

    link.listen()

    proxy.wait_for_log(f"server {link.address} is purged")
    assert server.door.fetch(KEYS) == {}


def test_the_log_asks_whether_a_server_that_hangs_up_requires_tls(rig, ca):
    proxy = rig.proxy([secure_server(rig, ca.issue("server"))])
    assert "does it require TLS?" in proxy.wait_for_log(" is out: ")


def two_names(rig, server, first, second):
    """Two pools with these `tls`, whose names turn out to be one server."""
    dns = rig.dns({name: ["127.0.0.1"] for name in ("a.test", "b.test")})
    pools = {
        "a": pool([f"a.test:{server.port}"], tls=first),
        "b": pool([f"b.test:{server.port}"], tls=second),
    }
    routes = [{"prefix": "b", "pool": "b"}]
    proxy = rig.proxy(pools=pools, routes=routes, default_pool="a", resolver=dns.address)
    proxy.wait_for_log("error .*`tls` differs")
    return proxy


@pytest.mark.parametrize("lax", ["off", {"verify": False}], ids=["plain", "unverified"])
@pytest.mark.parametrize("order", [1, -1], ids=["lax first", "lax second"])
def test_a_pool_that_verifies_is_not_weakened_by_one_with_its_server(rig, ca, stranger, lax, order):
    server = secure_server(rig, stranger.issue("server", ["a.test", "b.test"]))
    proxy = two_names(rig, server, *[lax, {"ca": ca.path}][::order])
    proxy.exchange(storage(b"a", b"secret") + storage(b"b", b"secret"))
    assert server.door.stat("cmd_set") == 0
    proxy.wait_for_log("is out: .*unknown issuer")


def test_a_pool_does_without_a_server_that_another_verifies_by_other_settings(rig, ca, stranger):
    server = secure_server(rig, stranger.issue("server", ["a.test", "b.test"]))
    proxy = two_names(rig, server, {"ca": stranger.path}, {"ca": ca.path})
    proxy.exchange(storage(b"a", b"1") + storage(b"b", b"secret"))
    assert server.door.fetch([b"a", b"b"]) == {b"a": b"1"}


def test_a_start_hands_over_from_plain_servers_to_a_pool_with_tls(rig, ca):
    old, new = rig.memcached(), secure_server(rig, ca.issue("server"))
    old.store({b"a": b"1"})
    previous = {"servers": [old.address], "tls": False, "until": "2099-01-01T00:00:00Z"}
    main = pool([new], tls={"ca": ca.path}, previous=previous)
    assert rig.proxy(pools={"main": main}).fetch([b"a"]) == {b"a": b"1"}
    assert new.door.fetch([b"a"]) == {b"a": b"1"}


def test_new_settings_reach_a_busy_connection_and_lose_no_request(rig, ca):
    server = secure_server(rig, ca.issue("server"))
    proxy = rig.proxy(pools={"main": pool([server], tls={"verify": False}, **PATIENT)})
    client = proxy.connect()
    client.set(b"n", b"0")
    server.freeze()
    client.send(b"incr n 1\r\n" * 3000)
    proxy.reload_servers([server], tls={"ca": ca.path}, **PATIENT)
    server.thaw()
    assert [int(client.line()) for _ in range(3000)] == list(range(1, 3001))


def test_detect_samples_over_tls_and_prints_a_file_that_connects(rig, ca):
    servers = [secure_server(rig, ca.issue("server")) for _ in range(2)]
    settings = {"tls": {"ca": ca.path}, "placement": "dalli"}
    rig.proxy(pools={"main": pool(servers, **settings)}).store(dict.fromkeys(KEYS, b"1"))
    result = run(rig, "detect", "-s", ",".join(s.address for s in servers), "--tls-ca", ca.path)
    assert result.returncode == 0, result.stderr
    config = yaml.safe_load(result.stdout)
    assert config["pools"]["main"]["placement"]["scheme"] == "dalli"
    assert check(rig, config, "--connect").returncode == 0


# The file

MISTAKES = [
    ({"cert": "absent.pem"}, "No such file"),
    ({"cert": "."}, "is not a file"),
    ({"cert": __file__}, "is not a whole PEM certificate"),
    ({"cert": "a.key", "key": "a.pem"}, "has a private key and no certificate"),
    ({"cert": "a.pem", "key": "a.key", "ca": "a.pem"}, "client_ca"),
    ({"cert": "a.pem"}, "has no PEM private key"),
    ({"cert": "a.pem", "key": "old.key"}, "does not match the certificate"),
    ({"cert": "old.pem", "key": "old.key"}, "has expired"),
    ({"cert": "new.pem", "key": "new.key"}, "is not valid yet"),
    ({"cert": "a.pem", "key": "locked.key"}, "has a key with a passphrase"),
    ({"cert": "a.pem", "key": "-----BEGIN PRIVATE KEY-----"}, "takes a path"),
    ({"cert": "a.pem", "key": "a.key", "client_ca": "a.key"}, "not a whole list of PEM"),
    (True, "'tls' has no cert"),
]


def test_check_names_what_is_wrong_with_a_listeners_files(rig, ca):
    ca.issue("a")
    ca.issue("old", days=-1)
    ca.issue("new", days=30)
    lock = "openssl pkey -in a.key -aes128 -passout pass:word -out locked.key"
    subprocess.run(lock.split(), cwd=rig.directory, check=True)
    listen = [{"address": rig.address(), "tls": tls} for tls, _ in MISTAKES]
    result = check(rig, {"listen": listen, "pools": {"main": pool([rig.address()])}})
    errors = result.stderr.splitlines()
    assert result.returncode == 1 and len(errors) == len(MISTAKES), result.stderr
    for error, (_, words) in zip(errors, MISTAKES):
        assert words in error


@pytest.mark.parametrize(
    "tls, words",
    [
        ({"key": "a.key"}, "'key' has no certificate"),
        ({"server_name": "cache.test:11211"}, "is not a host name"),
        ({"verfy": False}, "'verify'"),
        ({"client_ca": "ca.pem"}, "use one of: ca, cert"),
        ({"ca": "ca.pem"}, "has no name to verify"),
        ({"verify": False}, "is also in pool 'a', whose 'tls' differs"),
    ],
)
def test_check_names_what_is_wrong_with_a_pools_tls(rig, ca, tls, words):
    address = rig.address("unix")
    pools = {"a": pool([address]), "b": pool([address], tls=tls)}
    result = check(rig, {"pools": pools, "default_pool": "a"})
    assert result.returncode == 1 and words in result.stderr


def test_a_ca_that_is_not_used_draws_a_warning(rig, ca):
    main = pool([rig.address()], tls={"ca": ca.path, "verify": False})
    result = check(rig, {"pools": {"main": main}})
    assert result.returncode == 0 and "'ca' does nothing" in result.stderr


def test_one_file_from_windows_may_hold_both_certificate_and_key(rig, ca):
    text = "".join(Path(path).read_text() for path in ca.issue("proxy").values())
    (rig.directory / "both.pem").write_text("\ufeff" + text, encoding="utf-8", newline="\r\n")
    assert not is_refused(secure_proxy(rig, {"cert": "both.pem"}), ca.context())


def test_tls_on_a_plain_listener_is_named_in_the_log(rig):
    proxy = rig.proxy([rig.memcached()])
    assert proxy.exchange(b"\x16\x03\x01\x02\x00\x01\n\n") == b""
    proxy.wait_for_log("closing client .*: it speaks TLS")
