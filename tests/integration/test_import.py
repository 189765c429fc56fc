"""`mcring import`, held against the real twemproxy: what it accepts, and where it puts keys."""

import os
import re
import stat
import subprocess
from pathlib import Path

import pytest
import yaml

from harness import PATIENCE, Client, accepts, storage, wait_until

NUTCRACKER = "/usr/sbin/nutcracker"
MANUAL = (Path(__file__).parents[2] / "docs/commands.md").read_text()

HEAD = "web:\n  listen: 127.0.0.1:22121\n  timeout: 400\n"
SERVERS = HEAD + "  servers:\n"
POOL = SERVERS + "   - a.example:11211:1\n"
REDIS = "queue:\n  listen: 127.0.0.1:22122\n  redis: true\n  servers:\n   - b.example:6379:1\n"


@pytest.fixture
def run(binary, tmp_path):
    def run(*words):
        return subprocess.run(
            [binary, *words], capture_output=True, text=True, cwd=tmp_path, timeout=PATIENCE
        )

    return run


@pytest.fixture
def convert(run, tmp_path):
    """Imports a file. Whatever is printed must pass `check`."""

    def convert(text):
        (tmp_path / "f").write_bytes(text.encode())
        result = run("import", "f")
        if result.returncode == 0:
            (tmp_path / "out").write_text(result.stdout)
            assert run("check", "-c", "out").returncode == 0
        return result

    return convert


def twemproxy_accepts(path):
    command = [NUTCRACKER, "-t", "-c", path, "-o", os.devnull]
    return subprocess.run(command, capture_output=True, timeout=PATIENCE).returncode == 0


def the_error(result):
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    return line


def store_through_twemproxy(rig, path, keys_by_listener):
    files = ["-c", path, "-o", path.with_suffix(".log"), "-p", path.with_suffix(".pid")]
    stats = ["-a", "127.0.0.1", "-s", str(rig.ports.take())]
    with subprocess.Popen([NUTCRACKER, *files, *stats]) as twemproxy:
        try:
            for listener, keys in keys_by_listener.items():
                wait_until(lambda: accepts(listener), f"twemproxy on {listener}")
                with Client(listener) as client:
                    client.send(b"".join(storage(key, key) for key in keys))
                    assert {client.line() for _ in keys} == {b"STORED\r\n"}
        finally:
            twemproxy.kill()


def test_every_key_that_twemproxy_stored_is_found_through_the_imported_file(rig, convert, tmp_path):
    families = ["ipv4", "ipv4", "ipv4", "unix", "unix", "ipv6"]
    servers = [rig.memcached(rig.address(family)) for family in families]
    a, b, c, sock, other_sock, ipv6 = (re.sub(r"[][]", "", server.address) for server in servers)
    lists = [
        [f"{c}:1", f"{a}:1", f"{b}:1"],
        [f"{a}:3 zebra", f"{b}:1 ${{HOME}}", f"{c}:2 né\"#'\\", f"{sock}:2 no", f"{ipv6}:1 010"],
        [f"{sock}:2", f"{other_sock}:1", f"{ipv6}:2", f"{a.replace(':', ':0')}:1", f"{b}:3"],
    ]
    options = [{}, {"hash": "murmur", "hash_tag": "{}"}, {"hash": "md5", "hash_tag": "${"}]
    cases = [
        (listed, {**option, **distribution})
        for listed in lists
        for option in options
        for distribution in [{}, {"distribution": "modula"}]
    ]
    pools, keys = {}, {}
    for n, (listed, settings) in enumerate(cases):
        listener = rig.address("unix" if n == 0 else "ipv4")
        listen = f"{listener} 0640" if n == 0 else listener
        pools[f"pool {n}"] = {"listen": listen, "timeout": 60000, "servers": [*listed], **settings}
        keys[listener] = [f"{n}:é${i % 31}{{{i % 29}}}{i}".encode() for i in range(200)]

    result = convert(yaml.safe_dump(pools, sort_keys=False))
    assert (result.returncode, result.stderr) == (0, "")
    store_through_twemproxy(rig, tmp_path / "f", keys)
    assert all(server.keys() for server in servers)

    proxy = rig.proxy(servers[:1])
    proxy.write(result.stdout)
    assert "reloaded: " in proxy.hang_up()
    for listener, stored in keys.items():
        assert proxy.connect(listener).get_many(stored) == {key: key for key in stored}
    assert stat.S_IMODE(os.stat(next(iter(keys))).st_mode) == 0o640


def test_the_manuals_example_gives_what_the_manual_shows(convert):
    source, shown = re.findall(r"(?s)```yaml\n(.*?)```", MANUAL.split("\n## import\n")[1])[:2]
    assert convert(source).stdout == shown


def test_twemproxys_defaults_are_written_out(convert):
    result = convert(POOL)
    assert result.stderr == ""
    assert yaml.safe_load(result.stdout) == {
        "listen": [{"address": "127.0.0.1:22121", "pool": "web"}],
        "pools": {
            "web": {
                "placement": {"scheme": "twemproxy-ketama", "hash": "fnv1a_64"},
                "timeout": "400ms",
                "failover": "none",
                "rollout": "0s",
                "servers": ["a.example:11211"],
            }
        },
    }


def test_each_pool_fails_over_only_if_it_ejected_hosts(convert):
    flags = {"a": "  auto_eject_hosts: true\n", "b": "", "c": "  auto_eject_hosts: false\n"}
    result = convert(
        "".join(
            POOL.replace("web", name).replace("22121", str(port)) + flag
            for port, (name, flag) in enumerate(flags.items(), 1)
        )
    )
    assert result.stderr == ""
    pools = yaml.safe_load(result.stdout)["pools"]
    assert [pool["failover"] for pool in pools.values()] == ["next", "none", "none"]


def test_the_ipv6_wildcard_keeps_its_ipv4_clients(convert):
    listen = yaml.safe_load(convert(POOL.replace("127.0.0.1:22121", '":::1"')).stdout)["listen"]
    assert [listener["address"] for listener in listen] == ["[::]:1", "0.0.0.0:1"]


@pytest.mark.parametrize(
    "text",
    ["null", "~", "no", "0660", "1:30", "a:", "#a", "*a", "<<", "a,b}", "'\"\\", "é\u2028x", "$${"],
)
def test_a_name_stays_text(convert, run, text):
    pool = {"listen": "127.0.0.1:1", "timeout": 1, "servers": [f"a.example:1:1 {text}"]}
    result = convert(yaml.safe_dump({text: pool}))
    (server,) = yaml.safe_load(result.stdout)["pools"][text]["servers"]
    assert server["name"] == text.replace("${", "$${")
    assert run("locate", "-c", "out", "--pool", text, "k").stdout == f"k\t{text}\ta.example:1\n"


@pytest.mark.parametrize(
    "form",
    [POOL.replace("\n", "\r\n"), "\ufeff" + POOL, POOL.replace("\n", " # é\n\n"), POOL.rstrip()],
    ids=["crlf", "bom", "comments", "no last line end"],
)
def test_a_file_converts_alike_however_it_was_saved(convert, form):
    assert convert(form).stdout == convert(POOL).stdout != ""


WARNINGS = [
    *((POOL + f"  {key}: true", f"6:3: '{key}'") for key in ["preconnect", "reuseport"]),
    (POOL + "  tcpkeepalive: true", "6:3: 'tcpkeepalive'"),
    *((POOL + f"  {key}: 2", f"6:3: '{key}'") for key in ["backlog", "client_connections"]),
    *((POOL + f"  {key}: 2", f"6:3: '{key}'") for key in ["redis_db", "server_connections"]),
    (POOL + "  server_retry_timeout: 2", "6:3: 'server_retry_timeout'"),
    (POOL + "  server_failure_limit: 2", "6:3: 'server_failure_limit'"),
    (POOL + "  distribution: random", "6:17: the distribution 'random'"),
    (POOL.replace("  timeout: 400\n", ""), "1:1: waiting with no timeout"),
    (POOL.replace("400", "0"), "3:12: waiting with no timeout"),
    (POOL.replace("400", "3600001"), "3:12: a timeout this long"),
]


@pytest.mark.parametrize("text, warning", WARNINGS, ids=[case[1] for case in WARNINGS])
def test_a_setting_with_no_equivalent_draws_a_warning_and_a_comment(convert, text, warning):
    result = convert(text)
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"warning: f:{warning} has no equivalent; ")
    assert f"# {line.split(' ', 2)[2]}\n" in result.stdout


def test_a_redis_pool_is_skipped_and_its_password_is_never_shown(convert):
    result = convert(POOL + REDIS + "  redis_auth: hunter2\n")
    (line,) = result.stderr.splitlines()
    assert line.startswith("warning: f:6:1: pool 'queue' is skipped")
    assert "hunter2" not in line
    assert result.stdout == convert(POOL).stdout


def test_a_file_of_only_redis_pools_has_nothing_to_convert(convert):
    result = convert(REDIS)
    assert (result.returncode, result.stdout) == (1, "")
    assert "nothing to convert, as every pool is for Redis" in result.stderr


REFUSED = [
    ("", "1:1", "empty"),
    ("hello", "1:1", "not a twemproxy file"),
    ("---\n" + POOL, "1:1", "'---'"),
    (POOL + "...\n", "6:1", "'...'"),
    (HEAD + "  servers: [a.example:1:1]", "4:12", "[ ]"),
    (POOL + "  hash_tag: {}", "6:13", "quote a hash_tag"),
    (POOL + "  hash: &a md5", "6:9", "anchors"),
    (POOL + "  hash: !!str md5", "6:9", "tags"),
    (POOL + "  hash_tag: '{} '", "6:13", "the space"),
    (POOL + "  hash_tag: '{'", "6:13", "2 bytes"),
    (POOL + "  hash: fnv1a64", "6:9", "did you mean 'fnv1a_64'?"),
    (POOL + "  hash: MD5", "6:9", "did you mean 'md5'?"),
    (POOL + "  hash: murmur3", "6:9", "refuses 'murmur3'"),
    (POOL + "  Hash: md5", "6:3", "did you mean 'hash'?"),
    (POOL + "  hash:", "6:3", "no value"),
    (POOL + "  distribution: jump", "6:17", "ketama, modula, random"),
    (POOL + "  preconnect: yes", "6:15", "false, true"),
    (POOL + "  timeout: 1", "6:3", "repeated"),
    (POOL.replace("400", "400ms"), "3:12", "digits only"),
    (POOL + "  server_connections: 0", "6:23", "from 1"),
    (POOL + "  redis_auth: x", "6:3", "only for a Redis pool"),
    (POOL + REDIS + "  hash: x", "11:9", "refuses 'x'"),
    (POOL + POOL.replace("web", "api"), "7:11", "'web' listens here too"),
    (POOL.replace("  listen: 127.0.0.1:22121\n", ""), "1:1", "no 'listen'"),
    (POOL.replace("127.0.0.1:22121", "22121"), "2:11", "HOST:PORT"),
    (POOL.replace("127.0.0.1:22121", "/a.sock 1777"), "2:11", "mode"),
    (HEAD, "1:1", "no 'servers'"),
    (SERVERS, "4:3", "'servers' has no value"),
    (HEAD + "  servers: a.example:1:1", "4:12", "must be a list"),
    (SERVERS + "   - a.example:11211", "5:6", "HOST:PORT:WEIGHT"),
    (SERVERS + "   - /a.sock:0:1", "5:6", "PATH:WEIGHT"),
    (SERVERS + "   - a.example:1:0", "5:6", "weight"),
    (SERVERS + "   - a.example:1:1  x", "5:6", "one space"),
    (SERVERS + "   - a.example:65536:1", "5:6", "port"),
    (SERVERS + "   - a.example:${PORT}:1", "5:6", "template"),
    (SERVERS + "   - address: a.example", "5:6", "one line of text"),
    (POOL + "   - b.example:1:1 a.example", "6:6", "two servers are named 'a.example'"),
    # Forks
    (POOL + "  sentinel_heartbeat: 1", "6:3", "a fork's"),
    ("global:\n  worker_processes: 4\n" + POOL, "1:1", "a fork's"),
    ("pools:\n" + re.sub("(?m)^", "  ", POOL), "1:1", "a fork's file or already mcring's"),
]


@pytest.mark.parametrize("text, position, words", REFUSED, ids=[case[2] for case in REFUSED])
def test_what_twemproxy_refuses_is_refused_with_its_cause(convert, tmp_path, text, position, words):
    error = the_error(convert(text))
    assert error.startswith(f"f:{position}: ")
    assert words in error
    assert not twemproxy_accepts(tmp_path / "f")


@pytest.mark.parametrize(
    "text, words",
    [
        (SERVERS + "   - a.example:1:1000001", "f:5:6: 'weight'"),
        (SERVERS + "   - 127.0.0.1:22121:1", "own listener"),
        (SERVERS + "   - ${HOST}:1:1", "template"),
    ],
)
def test_what_mcring_cannot_express_prints_no_file(convert, tmp_path, text, words):
    result = convert(text)
    assert twemproxy_accepts(tmp_path / "f")
    assert (result.returncode, result.stdout) == (1, "")
    assert words in result.stderr


def test_a_file_that_was_already_imported_is_named_as_such(convert):
    result = convert(convert(POOL).stdout)
    assert (result.returncode, result.stdout) == (1, "")
    assert "already mcring's" in result.stderr


@pytest.mark.parametrize("command", [[], ["check"], ["locate", "k"]], ids=str)
def test_a_twemproxy_file_after_c_points_to_import(run, tmp_path, command):
    (tmp_path / "f").write_text(POOL + REDIS)
    assert "`mcring import " in the_error(run(*command, "-c", "f"))


@pytest.mark.parametrize("words", [[], ["a", "b"], ["-c", "a"]], ids=str)
def test_import_takes_one_file(run, words):
    result = run("import", *words)
    assert (result.returncode, result.stdout) == (2, "")
    assert "mcring import --help" in result.stderr


def test_one_server_under_two_names_converts_and_plans(convert, run, tmp_path):
    shards = SERVERS + "   - a.example:1:1 x\n   - a.example:1:1 y\n   - %s.example:1:1 z\n"
    (tmp_path / "before").write_text(convert(shards % "a").stdout)
    assert convert(shards % "b").returncode == 0
    assert twemproxy_accepts(tmp_path / "f")

    plan = yaml.safe_load(run("plan", "before", "out", "--json").stdout)["pools"]["web"]
    assert plan["least"] == pytest.approx(1 / 3, abs=0.001)
    assert plan["modulo"] == pytest.approx(1 / 3, abs=0.001)
    assert plan["moved"] == pytest.approx(1 / 3, abs=0.1)
