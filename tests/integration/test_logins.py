"""Clients that log in to the proxy, their rights, and the proxy's login to its servers."""

import base64
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE, Client, frames, hit, pool, storage, wait_until
from harness.admin import Metrics, fetch
from harness.frames import Op, Status, converse, frame, read_response, statuses

USERS = {
    "app": {"password": "open sesame"},
    "boss": {"password": "hunter2", "access": "admin"},
    "reader": {"password": "hunter3", "access": "read", "prefixes": ["r:", "s:"]},
    "tenant": {"password": "hunter4", "access": "admin", "prefixes": "r:"},
}
STORED = b"STORED\r\n"
DENIED = b"CLIENT_ERROR access denied\r\n"
MISSING = b"CLIENT_ERROR unauthenticated\r\n"
WRONG = b"CLIENT_ERROR authentication failure\r\n"


def login(user, password=None):
    return storage(b"auth", f"{user} {password or USERS[user]['password']}".encode())


def sasl(user, password=None):
    message = f"\0{user}\0{password or USERS[user]['password']}"
    return frame(Op.SASL_AUTH, b"PLAIN", message.encode())


def connect(proxy, user):
    client = proxy.connect()
    assert client.ask(login(user)) == STORED
    return client


def errors(proxy, cause):
    return Metrics(proxy.config["admin"]).total("client_errors_total", cause=cause)


@pytest.fixture(scope="module")
def site(module_rig):
    server = module_rig.memcached()
    return module_rig.proxy([server], users=USERS, admin=module_rig.address(), threads=2), server


def test_a_text_client_reaches_no_server_until_it_has_logged_in(site, key):
    proxy, server = site
    server.store({key: b"old"})
    failures = errors(proxy, "login_failed")
    exchanges = [
        (b"get %s\r\n" % key, MISSING),
        (b"flush_all\r\n", MISSING),
        (b"delete %s noreply\r\n" % key, b""),
        (storage(key, b"get a\r\n" * 9000), MISSING),
        (storage(key, b"private words"), WRONG),
        (login("app", "hunter2"), WRONG),
        (login("app"), STORED),
        (b"get auth %s\r\n" % key, hit(key, b"old") + b"END\r\n"),
    ]
    requests, replies = map(b"".join, zip(*exchanges))
    assert proxy.exchange(requests) == replies
    assert errors(proxy, "login_failed") == failures + 2
    proxy.wait_for_log("client 127.0.0.1:.* failed to log in: wrong password for user app")
    shown = "\n".join(proxy.log()) + str(fetch(proxy.config["admin"], "/status.json"))
    assert not [word for word in ("private", "hunter", "sesame") if word in shown]


def test_a_binary_client_logs_in_by_sasl_and_a_failure_logs_it_out(site, key):
    proxy, server = site
    assert converse(proxy, frame(Op.SASL_LIST))[0].value == b"PLAIN"
    exchanges = [
        (frame(Op.VERSION), Status.OK),
        (frames.store(Op.SET, key, b"early"), Status.FORBIDDEN),
        (frame(Op.SASL_AUTH, b"CRAM-MD5", b"\0app\0open sesame"), Status.FORBIDDEN),
        (sasl("app", "x" * 9000), Status.FORBIDDEN),
        (sasl("app"), Status.OK),
        (frames.store(Op.ADD, key, b"mine"), Status.OK),
        (sasl("boss", "guess"), Status.FORBIDDEN),
        (frame(Op.DELETE, key), Status.FORBIDDEN),
    ]
    requests, replies = zip(*exchanges)
    assert statuses(proxy, *requests) == list(replies)
    assert server.fetch([key]) == {key: b"mine"}


def test_a_stranger_gets_little_memory_and_time(rig, site):
    proxy, server = site
    assert proxy.exchange(b"version\r\n" * 100) == MISSING * 16
    client = proxy.connect()
    client.send(b"get " + b"a " * 2000)
    assert client.rest() == MISSING
    hasty = rig.proxy([server], users=USERS, limits={"login_time": "50ms"})
    assert hasty.connect().rest() == b""
    hasty.wait_for_log("has not logged in within limits.login_time")


def test_guesses_wait_their_turn_over_all_connections_and_other_users_do_not(rig, site):
    proxy = rig.proxy([site[1]], users=USERS, admin=rig.address(), threads=2)
    for _ in range(40):
        proxy.connect().send(login("boss", "guess") * 15)
    wait_until(lambda: errors(proxy, "login_failed") > 11, "guesses after the burst")
    connect(proxy, "app")
    assert errors(proxy, "login_failed") < 300
    assert sum("failed to log in" in line for line in proxy.log()) < 30


def test_a_removed_listeners_client_keeps_its_user_through_an_upgrade(rig, site):
    first, own = rig.address(), rig.address()
    proxy = rig.proxy([site[1]], users=USERS, listen=[first, {"address": own, "user": "app"}])
    with Client(own) as client:
        assert client.ask(storage(b"kept", b"v")) == STORED
        proxy.reload(listen=[first])
        proxy.upgrade()
        assert client.ask(storage(b"kept", b"v")) == STORED


WRITES = [
    *(storage(b"KEY", b"mn", verb) for verb in b"set add replace append prepend".split()),
    b"cas KEY 0 0 1 1\r\n2\r\n",
    b"ms KEY 2 q\r\nmn\r\n",
    *(b"%s KEY 5\r\n" % verb for verb in (b"incr", b"decr", b"touch")),
    *(b"%s KEY\r\n" % start for start in (b"delete", b"gat 5", b"gats 5", b"md", b"ma")),
    *(b"mg KEY v %s5\r\n" % flag for flag in (b"T", b"N", b"R", b"E")),
    b"flush_all\r\n",
]
READS = [b"get KEY\r\n", b"gets KEY\r\n", b"mg KEY v q\r\n", b"me KEY\r\n"]


@pytest.mark.needs("meta")
def test_rights_hold_for_each_text_command_and_the_connection_stays_in_step(site):
    proxy, server = site
    items = {b"r:a": b"1", b"s:a": b"2", b"x": b"3"}
    server.store(items)
    for user, key, requests in [("reader", b"r:a", WRITES), ("tenant", b"x", WRITES + READS)]:
        sent = b"".join(request.replace(b"KEY", key) + b"mn\r\n" for request in requests)
        assert proxy.exchange(login(user) + sent) == STORED + (DENIED + b"MN\r\n") * len(requests)
    exchanges = [
        (login("reader"), STORED),
        (b"get x r:a x s:a\r\n", hit(b"r:a", b"1") + hit(b"s:a", b"2") + DENIED),
        (b"get r:a x\r\n", hit(b"r:a", b"1") + DENIED),
        (b"get r:a\r\n", hit(b"r:a", b"1") + b"END\r\n"),
        (b"delete r:a noreply\r\n", b""),
        (b"mg %s b v\r\n" % base64.b64encode(b"x"), DENIED),
        (b"mg r:2Fh b v\r\n", DENIED),
        (b"mg %s b v t\r\n" % base64.b64encode(b"r:a"), b"VA 1 t-1\r\n1\r\n"),
    ]
    requests, replies = map(b"".join, zip(*exchanges))
    assert proxy.exchange(requests) == replies
    assert server.fetch(list(items)) == items
    assert errors(proxy, "denied") > 2 * len(WRITES)


@pytest.mark.needs("meta")
def test_rights_hold_in_binary_and_for_a_value_that_is_too_large(rig, site):
    server = site[1]
    proxy = rig.proxy([server], users=USERS, limits={"value": "1KB"})
    server.store(items := {b"r:b": b"1", b"y": b"2"})
    denied = [
        frames.store(Op.SETQ, b"r:b", b"2"),
        frames.store(Op.SET, b"r:b", b"2" * 2000),
        frames.count(Op.INCR, b"r:b"),
        frames.touch(Op.GAT, b"r:b", 5),
        frames.touch(Op.TOUCH, b"r:b", 5),
        frame(Op.DELETE, b"r:b"),
        frame(Op.GET, b"y"),
        frame(Op.GET, b"y y"),
        frame(Op.FLUSH),
    ]
    multi = [frame(Op.GETKQ, b"y"), frame(Op.GETKQ, b"r:b"), frame(Op.GETKQ, b"y"), frame(Op.NOOP)]
    _, *refusals, found, end = converse(proxy, sasl("reader"), *denied, *multi)
    assert [response.status for response in refusals] == [Status.FORBIDDEN] * len(denied)
    assert (found.key, found.value, end.op) == (b"r:b", b"1", Op.NOOP)
    assert proxy.exchange(login("reader") + storage(b"r:b", b"2" * 2000)) == STORED + DENIED
    assert server.fetch(list(items)) == items


def test_only_an_admin_flushes_and_the_log_says_who(site):
    proxy, _ = site
    assert connect(proxy, "app").ask(b"flush_all\r\n") == DENIED
    assert proxy.exchange(login("boss") + b"flush_all\r\n" * 20) == STORED + b"OK\r\n" * 20
    proxy.wait_for_log(r"flush_all from client 127.0.0.1:\d+ \(user boss\)")
    assert sum("flush_all from" in line for line in proxy.log()) == 20


def test_open_connections_follow_a_reload_and_survive_an_upgrade(rig, site, key):
    path, secret = rig.address("unix"), rig.directory / "secret"
    secret.write_bytes(b"\xef\xbb\xbfhunter2\r\n")
    listen = [rig.address(), {"address": path, "user": "local"}]
    users = USERS | {"local": {"access": "read"}, "boss": {"password_file": "secret"}}
    proxy = rig.proxy([site[1]], listen=[listen[0], path])
    anonymous, local = proxy.connect(), proxy.connect(path)
    assert anonymous.get(key) is local.get(key) is None
    proxy.reload(users=users, listen=listen)
    assert anonymous.rest() == b""
    app, boss, reader = (connect(proxy, user) for user in ("app", "boss", "reader"))
    stranger, binary = proxy.connect(), proxy.connect()
    assert stranger.ask(login("local", "x")) == WRONG
    binary.send(sasl("tenant"))
    assert read_response(binary.read).status == Status.OK

    del users["reader"]
    proxy.config["users"] = users
    proxy.write()
    assert "upgraded to" in proxy.upgrade()
    assert reader.rest() == b""
    boss.set(key, b"v")
    assert app.get(key) == local.get(key) == b"v"
    assert local.ask(storage(key, b"w")) == DENIED
    assert stranger.ask(b"get a\r\n") == MISSING
    binary.send(frame(Op.GET, b"r:" + key) + frame(Op.GET, key))
    assert read_response(binary.read).status == Status.NOT_FOUND
    assert read_response(binary.read).status == Status.FORBIDDEN

    secret.write_text("hunter9")
    logged = proxy.reload(users=users | {"app": USERS["app"] | {"access": "read"}})
    assert "user boss: password changed" in logged and "hunter" not in logged
    assert boss.rest() == b""
    assert app.ask(storage(key, b"w")) == DENIED


def test_a_login_that_nothing_checks_draws_a_warning(rig, site):
    proxy = rig.proxy([site[1]])
    assert statuses(proxy, sasl("app")) == [Status.UNKNOWN]
    proxy.wait_for_log("tried to log in, but no password is checked: there are no `users`")


PYTHON = "import sys, {0}\nhost, port, word = sys.argv[1:]\nclient = {1}\n{2}\n"
PYTHON += "client.set(word, 'hel' + 'lo')\nprint(client.get(word))"
STOCK = {
    "dalli": ["ruby", "-rdalli", "-e", """host, port, word = ARGV
        client = Dalli::Client.new("#{host}:#{port}", username: 'boss', password: word,
                                   socket_timeout: 20)
        client.set(word, 'hel' + 'lo'); puts client.get(word)"""],
    "php": ["php", "-r", """[, $host, $port, $word] = $argv; $client = new Memcached();
        $client->setOption(Memcached::OPT_BINARY_PROTOCOL, true);
        $client->setSaslAuthData('boss', $word); $client->addServer($host, $port);
        $client->set($word, 'hel' . 'lo'); echo $client->get($word);"""],
    **{
        module: ["/usr/bin/python3", "-c", PYTHON.format(module, client, first)]
        for module, client, first in [
            ("pylibmc", "pylibmc.Client([f'{host}:{port}'], binary=True, username='boss', "
             "password=word)", ""),
            ("bmemcached", "bmemcached.Client([f'{host}:{port}'], 'boss', word)", ""),
            ("pymemcache", "pymemcache.Client((host, int(port)))",
             "client.set('auth', 'boss ' + word)"),
        ]
    },
    "spymemcached": ["java", Path(__file__).parents[1] / "clients" / "Login.java"],
    "memjs": ["node", "-e", """const [, host, port, password] = process.argv;
        const client = require('memjs').Client.create(`${host}:${port}`,
                                                      {username: 'boss', password, timeout: 20});
        client.set(password, 'hel' + 'lo').then(() => client.get(password))
            .then(reply => console.log(String(reply.value))).finally(() => process.exit());"""],
}  # fmt: skip
MARKS = dict.fromkeys(["spymemcached", "memjs"], pytest.mark.toolchain)


@pytest.mark.parametrize("name", [pytest.param(name, marks=MARKS.get(name, ())) for name in STOCK])
def test_a_stock_client_works_with_the_right_password_only(site, name):
    proxy, server = site
    for word, works in [("hunter2", True), ("guess", False)]:
        command = [*STOCK[name], *proxy.address.split(":"), word]
        result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert ("hello" in result.stdout) == works, result
    assert server.fetch([b"guess", b"auth"]) == {}


@pytest.mark.parametrize(
    "text, problem",
    [
        ("users: {}", "'users' is empty"),
        ("users:", "'users' is empty"),
        ("users: {app: {}}", "user 'app' has no password"),
        ("users: {app: hunter2}", "must be a mapping"),
        ("users: {app:hunter2}", "cannot contain a space or ':'"),
        ("users: {app: {password: a,hunter2}}", "may be part of a password"),
        ("users: {app: {password: a, access: all}}", "write read, write or admin"),
        ("users: {app: {password: a, prefixes: []}}", "'prefixes' is empty"),
        ("users: {app: {password: a, prefixes: [a, '']}}", "'prefixes' has no value"),
        ("users: {app: {password: a, prefixes: }}", "'prefixes' has no value"),
        ("users: {app: {password_file: absent}}", "cannot read"),
        ("listen: {address: /a, user: app}", "unknown user 'app'"),
        ("  b: {servers: 127.0.0.1:1, login: {user: a, password: hunter2}}", "'login' differs"),
    ],
)
def test_a_mistake_in_the_file_is_named(binary, tmp_path, text, problem):
    (tmp_path / "file").write_text(f"pools:\n  a: {{servers: '127.0.0.1:1'}}\n{text}\n")
    result = subprocess.run([binary, "check", "-c", tmp_path / "file"], capture_output=True)
    assert result.returncode == 1
    assert problem in result.stderr.decode() and b"hunter" not in result.stderr


# Towards the servers

LOGIN = {"user": "mcring", "password": "hunter5"}
REFUSED = "refuses the user or the password of its pool's `login`"


def locked(rig):
    (rig.directory / "users").write_text("mcring:hunter5\n")
    return rig.memcached(options=["-Y", str(rig.directory / "users")])


def held_by(server, keys):
    with Client(server.address) as client:
        assert client.ask(login("mcring", "hunter5")) == STORED
        return client.get_many(keys)


def run(proxy, *words):
    command = [proxy.binary, *words, "-c", proxy.path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert "hunter" not in result.stdout + result.stderr
    return result.returncode, result.stdout + result.stderr


@pytest.mark.needs("auth_file", "dump", "move")
def test_a_pools_login_serves_clients_commands_and_a_sweep_after_a_restart(rig):
    old, new = [locked(rig), rig.memcached()], locked(rig)
    proxy = rig.proxy(old, settings={"login": LOGIN}, state_dir=str(rig.directory / "state"))
    items = {b"item-%d" % n: b"some words" for n in range(200)}
    proxy.store(items)
    assert held_by(old[0], list(items)) | old[1].fetch(list(items)) == items
    assert old[1].fetch([b"\x01mcring:login"]) == {}
    assert run(proxy, "check", "--connect")[0] == 0
    code, output = run(proxy, "detect")
    assert code == 0 and "scheme: ring" in output and "user: mcring" in output
    proxy.end()
    proxy.start(pools={"main": pool([new], login=LOGIN, sweep_after="0s")})
    wait_until(lambda: held_by(new, list(items)) == items, "the sweep")


@pytest.mark.needs("auth_file")
def test_a_wrong_password_puts_the_server_out_until_a_reload_mends_it(rig):
    server, other = locked(rig), locked(rig)
    proxy = rig.proxy([server, other], settings={"login": LOGIN | {"password": "hunter6"}})
    proxy.wait_for_log(f"server {server.address} is out: .*{REFUSED}")
    assert proxy.exchange(login("mcring", "hunter5")).startswith(b"SERVER_ERROR")
    for words in ["check", "--connect"], ["detect"]:
        code, output = run(proxy, *words)
        assert code != 0 and REFUSED in output
    proxy.reload_servers([server, other], login=LOGIN)
    wait_until(lambda: proxy.exchange(storage(b"k", b"v")) == STORED, "the server's return")
    assert "hunter" not in "\n".join(proxy.log())


@pytest.mark.needs("auth_file", "meta")
def test_both_logins_work_in_a_cluster_with_zones_and_a_user_is_removed_without_etcd(rig):
    servers = {"a": locked(rig), "b": locked(rig)}
    zones = {name: {"servers": [server.address]} for name, server in servers.items()}
    pools = {"main": {"zones": zones, "login": LOGIN}}
    etcd = rig.etcd()
    proxy = rig.members(etcd, count=1, pools=pools, users=USERS)[0]
    client = connect(proxy, "tenant")
    client.set(b"r:k", b"v")
    assert client.ask(storage(b"k", b"v")) == DENIED
    for server in servers.values():
        assert held_by(server, [b"r:k", b"k"]) == {b"r:k": b"v"}
    etcd.kill()
    proxy.reload(users={"app": USERS["app"]})
    assert client.rest() == b""


def test_ping_logs_in_and_says_when_it_has_to(site):
    proxy, _ = site
    assert run(proxy, "ping") == (1, "mcring: leaving out pool main, since its listener asks for a "
                                  "login; give --user\n")  # fmt: skip
    secret = proxy.path.with_suffix(".secret")
    for password, code in ("open sesame", 0), ("guess", 1):
        secret.write_text(password + "\r\n")
        assert run(proxy, "ping", "--user", "app", "--password-file", secret)[0] == code


def test_a_prefix_that_is_stripped_draws_a_warning(rig):
    routes = [{"prefix": "r:x:", "pool": "main", "strip": True}]
    proxy = rig.proxy([rig.address()], routes=routes, users={"reader": USERS["reader"]})
    assert "this user can reach every key" in run(proxy, "check")[1]


@pytest.mark.needs("auth_file")
def test_a_member_sends_no_password_to_a_pool_that_its_file_lacks(rig):
    stranger = locked(rig)
    members = rig.members(rig.etcd(), count=1, pools={"other": pool([stranger], login=LOGIN)})
    proxy = members.add(pools={"main": pool([rig.address()], login=LOGIN)})
    proxy.wait_for_log(f"cannot reach server {stranger.address}: .*login")
