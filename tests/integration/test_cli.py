"""The command line: usage, exit statuses, `-s` and `check`."""

import os
import re
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from harness import PATIENCE, Client, in_background, pool, wait_until
from harness.wire import accepts, endpoint

ROOT = Path(__file__).parents[2]
SETTINGS = ("MCRING_SERVERS", "MCRING_CONFIG", "MCRING_LISTEN", "MCRING_ADMIN")


def environment_with(variables):
    return {name: text for name, text in os.environ.items() if name not in SETTINGS} | variables


@pytest.fixture
def mcring(binary, tmp_path):
    def run(*words, stdout=subprocess.PIPE, **variables):
        return subprocess.run(
            [binary, *words],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            cwd=tmp_path,
            env=environment_with(variables),
            timeout=PATIENCE,
        )

    return run


@pytest.fixture
def check(mcring, tmp_path):
    def run(config, *words):
        (tmp_path / "mcring.yaml").write_text(yaml.safe_dump(config))
        return mcring("check", "-c", "mcring.yaml", *words)

    return run


@contextmanager
def serving(command, address, variables):
    with subprocess.Popen(command, env=environment_with(variables)) as process:
        try:
            wait_until(lambda: process.poll() is not None or accepts(address), "mcring to listen")
            with Client(address) as client:
                yield client
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


def test_version_is_the_projects(mcring):
    version = re.search(r" version: '(.*)'", (ROOT / "meson.build").read_text())[1]
    result = mcring("--version")
    assert (result.returncode, result.stdout) == (0, f"mcring {version}\n")


@pytest.mark.parametrize(
    "command, own_option", [([], "--listen"), (["check"], "--connect"), (["locate"], "--pool")]
)
def test_help_gives_a_commands_own_options(mcring, command, own_option):
    result = mcring(*command, "--help")
    assert (result.returncode, result.stderr) == (0, "")
    assert own_option in result.stdout


@pytest.mark.parametrize(
    "command, variables",
    [("import", set()), ("plan", set()), ("health", {"MCRING_ADMIN"}), ("top", {"MCRING_CONFIG"})],
)
def test_help_offers_no_variable_that_a_command_ignores(mcring, command, variables):
    assert set(re.findall(r"MCRING_\w+", mcring(command, "--help").stdout)) == variables
    assert "MCRING_SERVERS" in mcring("check", "--help").stdout


def test_every_subcommand_is_in_the_help_and_in_the_manual_with_its_options(mcring):
    listed = re.findall(r"(?m)^  ([a-z]+) ", mcring("--help").stdout)
    assert {*listed, "serve"} == {path.stem for path in ROOT.glob("src/cli/commands/*.c")}
    manual = (ROOT / "docs" / "commands.md").read_text()
    for command in listed:
        text = mcring(command, "--help").stdout
        assert text.startswith(f"Usage: mcring {command} ")
        assert f"\n| `mcring {command}" in manual and f"\n## {command}\n" in manual
        assert [option for option in re.findall(r"--[a-z-]+", text) if option not in manual] == []


WRONG_USAGE = {
    "": "no servers",
    "check": "no servers",
    "chekc -c f": "unknown command 'chekc'; did you mean 'check'?",
    "reload": "send it SIGHUP",
    "stop": "send it SIGTERM",
    "mcring.yaml": "goes after -c",
    "check mcring.yaml": "goes after -c",
    "check -s 127.0.0.1:1 127.0.0.1:2": "separate servers by commas",
    "-c": "--config needs a value",
    "--config=": "--config needs a value",
    "-c f -c g": "given twice",
    "-c f -s 127.0.0.1:1": "-c and -s cannot be used together",
    "-c f -l 127.0.0.1:1": "-c and -l cannot be used together",
    "-c f --tls": "--tls and --tls-ca go with -s",
    "health a b": "health takes one address",
    "plan a": "plan takes two configuration files",
    "import": "import takes one twemproxy file",
    "-x": "unknown option '-x'",
    "--verbose": "unknown option '--verbose'",
    "check -c f --connect=yes": "takes no value",
    "locate -c f --connect": "an option of another command",
    "\udc9b2J": "unknown command '\\x9b2J'",
    "\x1b[2J": "unknown command '\\x1b[2J'",
}


@pytest.mark.parametrize("line", WRONG_USAGE, ids=ascii)
def test_wrong_usage_exits_2_and_names_the_cause(mcring, line):
    result = mcring(*line.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert WRONG_USAGE[line] in result.stderr
    assert "--help" in result.stderr


@pytest.mark.parametrize("command", [[], ["check"], ["locate"]], ids=str)
def test_a_missing_or_bad_file_exits_1(mcring, tmp_path, command):
    (tmp_path / "bad.yaml").write_text("pools:\n  main:\n    severs: [127.0.0.1:1]\n")
    for name, message in ("absent.yaml", "No such file"), ("bad.yaml", "bad.yaml:3:5: "):
        result = mcring(*command, "-c", name)
        assert (result.returncode, result.stdout) == (1, "")
        assert name in result.stderr and message in result.stderr


def test_output_that_cannot_be_written_exits_1(mcring):
    with open("/dev/full", "w") as full:
        result = mcring("locate", "-s", "127.0.0.1:1", "key", stdout=full)
    assert result.returncode == 1
    assert "cannot write to standard output" in result.stderr


def test_the_variable_gives_the_servers_only_where_no_option_does(mcring, tmp_path):
    (tmp_path / "f").write_text("pools: {main: {servers: ['127.0.0.1:3']}}")
    for words, port in ([], 1), (["-s", "127.0.0.1:2"], 2), (["-c", "f"], 3):
        result = mcring(*words, "locate", "key", MCRING_SERVERS="127.0.0.1:1")
        assert result.stdout.endswith(f"\t127.0.0.1:{port}\n")


@pytest.mark.parametrize("source", ["options", "variables"])
def test_the_proxy_runs_with_no_file(binary, rig, source):
    servers = rig.servers(2)
    listed, address = ",".join(server.address for server in servers), rig.address()
    words = ["-s", listed, "-l", address] if source == "options" else []
    variables = {} if words else {"MCRING_SERVERS": listed, "MCRING_LISTEN": address}
    keys = [b"key:%d" % number for number in range(60)]
    with serving([binary, *words], address, variables) as client:
        for key in keys:
            client.set(key, b"value")
        assert list(client.get_many(keys)) == keys
    for server in servers:
        with Client(server.address) as client:
            assert 0 < len(client.get_many(keys)) < len(keys)


def test_check_counts_the_servers_and_calls_none(check, rig):
    address = rig.address()
    with socket.create_server(endpoint(address)[1]) as listener:
        result = check({"pools": {"main": pool([address, "cache.invalid"])}})
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == "mcring.yaml is valid: 1 pool, 2 servers\n"


def test_a_warning_does_not_fail_the_check(check):
    heavy = {"address": "127.0.0.1:1", "weight": 2}
    result = check({"pools": {"main": pool([heavy], placement="groupcache")}})
    assert result.returncode == 0
    assert re.match(r"warning: mcring.yaml:\d+:\d+: .*weight", result.stderr)


def outcomes(result):
    return dict(re.findall(r"^pool main, server (\S+): (.*)$", result.stdout, re.MULTILINE))


@pytest.mark.threaded
def test_connect_gives_the_version_of_every_kind_of_server(check, rig, tmp_path):
    servers = [rig.memcached(rig.address(family)) for family in ("ipv4", "ipv6", "unix")]
    (tmp_path / "link.sock").symlink_to(rig.memcached(rig.address("unix")).address)
    addresses = [server.address for server in servers]
    addresses += [f"cache.test:{rig.memcached().port}", "./link.sock"]
    dns = rig.dns({"cache.test": ["127.0.0.1"]})
    version = servers[0].exchange(b"version\r\n").split()[1].decode()

    result = check({"resolver": dns.address, "pools": {"main": pool(addresses)}}, "--connect")
    assert (result.returncode, result.stderr) == (0, "")
    assert outcomes(result) == dict.fromkeys(addresses, f"version {version}")


@pytest.mark.threaded
def test_connect_says_why_each_bad_server_failed(check, rig):
    healthy, frozen = rig.servers(2)
    frozen.freeze()
    closed, absent = rig.address(), rig.address("unix")
    bad = pool([closed, frozen, absent, "unknown.test"], timeout="200ms")
    config = {"pools": {"main": bad, "good": pool([healthy])}, "default_pool": "main"}

    result = check({"resolver": rig.dns({}).address, **config}, "--connect")
    assert result.returncode == 1
    assert outcomes(result) == {
        closed: "FAILED: the connection was refused or closed; is memcached running there?",
        frozen.address: "FAILED: no answer within 200 ms",
        absent: "FAILED: No such file or directory",
        "unknown.test": "FAILED: the name does not resolve: Domain name not found",
    }
    assert f"pool good, server {healthy.address}: version " in result.stdout
    assert "4 of 5 servers did not answer" in result.stderr


@pytest.mark.parametrize(
    "reply, cause",
    [
        (b"", "closed"),
        (b"OK\r\n", "is it memcached"),
        (b"HTTP/1.1 400 Bad Request\r\n", "is it memcached"),
        (b"ERROR Too many open connections\r\n", "a connection to spare"),
        (b"CLIENT_ERROR unauthenticated\r\n", "authentication"),
    ],
)
def test_connect_fails_a_server_that_gives_no_version(check, rig, reply, cause):
    def answer(listener):
        with listener.accept()[0] as connection:
            connection.recv(100)
            connection.sendall(reply)

    address = rig.address()
    with socket.create_server(endpoint(address)[1]) as listener:
        answering = in_background(answer, listener)
        result = check({"pools": {"main": pool([address])}}, "--connect")
        answering.result(PATIENCE)
    assert result.returncode == 1
    assert cause in outcomes(result)[address]


def test_connect_accepts_another_mcring_as_a_server(check, rig):
    result = check({"pools": {"main": pool([rig.cluster(1).proxy])}}, "--connect")
    assert result.returncode == 0, result.stdout


def test_the_tls_option_is_the_pools_setting(mcring):
    result = mcring("check", "-s", "./a.sock", "--tls")
    assert result.returncode == 1 and "has no name to verify" in result.stderr
