"""Each allocation of a command, a start, a reload, a sweep, an admin page and a sample fails in
turn. The result is right, or refused, or the process exits with status 1 and names memory."""

import contextlib
import json
import re
import signal
import subprocess

import pytest
import yaml

from harness import PATIENCE, SANITIZER, Client, Rig, hit, pool, storage, wait_until
from harness.admin import fetch
from harness.certificates import Authority
from harness.needs import require
from harness.resize import COMPLETE, SWEEPING, numbered, resize
from harness.resize import start as start_handing
from harness.shortage import ENDLESS, Scope

pytestmark = pytest.mark.skipif(SANITIZER is not None, reason="an exit for memory frees nothing")

ALLOCATIONS = Scope.ALLOCATIONS | Scope.ALL_THREADS
SYSTEM_CALLS = Scope.SYSTEM_CALLS | Scope.ALL_THREADS
TWEMPROXY = "web:\n  listen: 127.0.0.1:22121\n  servers:\n   - 127.0.0.1:1:1 a\n"

# Each with its stride.
COMMANDS = {
    "--help": 3,
    "check -c old.yaml": 23,
    "check -c wrong.yaml": 11,
    "check -c tls.yaml": 997,
    "check -c old.yaml --connect": 1,
    "check -c dns.yaml --connect": 97,
    "locate -c old.yaml a session:b": 23,
    "import twemproxy.yml": 23,
    "ring -c old.yaml --json": 23,
    "ring -c old.yaml --svg out.svg": 23,
    "plan old.yaml new.yaml --keys keys": 47,
    "plan old.yaml new.yaml --json --svg out.svg": 47,
    "detect -c old.yaml --pool main": 9973,
}
# Those whose system calls fail too.
CALLERS = {"check -c tls.yaml": 1, "check -c dns.yaml --connect": 5}


def names_memory(text):
    """pthread_create reports a lack of it as EAGAIN."""
    return re.search("(?i)(out of|cannot allocate) memory|thread.*temporarily unavailable", text)


def pools_of(servers):
    return {
        "routes": [{"prefix": "session:", "pool": "sessions"}],
        "pools": {"main": pool(servers), "sessions": pool(servers[:1])},
    }


@pytest.fixture(scope="module")
def servers(module_rig):
    return module_rig.servers(3)


@pytest.fixture(scope="module")
def discovery(module_rig, servers):
    """Settings that find the first server by an SRV record, and the second by an A record."""
    first, second = (server.address.rpartition(":")[2] for server in servers[:2])
    dns = module_rig.dns({"a.test": ["127.0.0.1"]}, [f"--srv-host=_m._tcp.test,a.test,{first}"])
    entries = [{"discover_srv": "_m._tcp.test"}, {"discover": f"a.test:{second}"}]
    return {"resolver": dns.address, "pools": {"main": pool(entries)}}


@pytest.fixture(scope="module")
def files(module_rig, servers, discovery):
    directory = module_rig.directory
    ca = Authority(directory, "ca")
    configs = {
        "old": pools_of(servers[:2]),
        "new": pools_of(servers),
        "dns": discovery,
        "wrong": {"pools": {"main": {"servrs": ["127.0.0.1:1"]}}},
        "tls": {"pools": {"main": pool(servers, tls={"ca": ca.path, **ca.issue("proxy")})}},
    }
    for name, config in configs.items():
        (directory / f"{name}.yaml").write_text(yaml.safe_dump(config))
    (directory / "twemproxy.yml").write_text(TWEMPROXY)
    (directory / "keys").write_text("a\nb\nsession:c\n")
    module_rig.proxy(servers[:2]).store({b"%d-key" % (n * 7919): b"v" for n in range(200)})
    return directory


@pytest.mark.parametrize(
    "command, scope",
    [(each, ALLOCATIONS) for each in COMMANDS] + [(each, SYSTEM_CALLS) for each in CALLERS],
)
def test_a_command_is_right_or_names_memory(binary, files, shortage, turns, command, scope):
    if command.startswith("detect"):
        require("dump")
    picture = files / "out.svg"

    def run():
        options = {"cwd": files, "env": shortage.environment, "timeout": PATIENCE, "text": True}
        picture.write_text("")
        result = subprocess.run([binary, *command.split()], capture_output=True, **options)
        result.stdout += picture.read_text()
        return result

    right = run()
    assert right.returncode == ("wrong" in command), right.stderr
    for number in turns((COMMANDS if scope == ALLOCATIONS else CALLERS)[command]):
        with shortage.at(scope, number):
            result = run()
        said = result.stdout + result.stderr
        # c-ares takes an answer that it has no memory to read for an empty one.
        if result.returncode != 1 or not (names_memory(said) or "no A or AAAA record" in said):
            assert (result.returncode, result.stdout) == (right.returncode, right.stdout), result
            assert right.returncode == 0 or result.stderr == right.stderr


@pytest.mark.parametrize(
    "command, complaint",
    [
        ("locate -c dns.yaml a", "cannot discover the servers of pool main at a.test"),
        ("check -c old.yaml --connect", "no server was tried"),
    ],
)
def test_a_command_that_cannot_make_its_loop_says_so(binary, files, shortage, command, complaint):
    options = {"cwd": files, "env": shortage.environment, "timeout": PATIENCE, "text": True}
    with shortage.at(Scope.MAKING_LOOPS | Scope.MAIN_THREAD, 1, ENDLESS):
        result = subprocess.run([binary, *command.split()], capture_output=True, **options)
    assert result.returncode == 1 and complaint in result.stderr and names_memory(result.stderr)


def test_a_health_check_passes_or_names_memory(rig, servers, shortage, turns):
    admin = rig.address()
    rig.proxy(servers, admin=admin)
    options = {"env": shortage.environment, "timeout": PATIENCE, "text": True}
    for number in turns(1):
        with shortage.at(ALLOCATIONS, number):
            result = subprocess.run([rig.binary, "health", admin], capture_output=True, **options)
        is_refused = result.returncode == 1 and names_memory(result.stderr)
        assert is_refused or (result.returncode, result.stdout) == (0, "ok\n"), result


def has_exited(proxy):
    if proxy.process.poll() is None:
        return False
    assert proxy.wait() == 1 and names_memory("\n".join(proxy.log()))
    return True


def check_serves_or_has_exited(proxy, admin):
    def serves():
        with contextlib.suppress(ConnectionError):
            replies = proxy.exchange(storage(b"a", b"1") + b"get a\r\n")
            is_ready = fetch(admin, "/readyz").status == 200
            return is_ready and replies == b"STORED\r\n" + hit(b"a", b"1") + b"END\r\n"

    wait_until(lambda: has_exited(proxy) or serves(), "the proxy to serve or exit")
    proxy.process.terminate()
    assert proxy.wait() == 0 or has_exited(proxy)


def wait_for_log_or_exit(proxy, pattern):
    wait_until(lambda: re.search(pattern, "\n".join(proxy.log())) or has_exited(proxy), pattern)


@pytest.mark.parametrize(
    "scope, stride, discovers",
    [
        (ALLOCATIONS, 61, False),
        (SYSTEM_CALLS, 5, False),
        (ALLOCATIONS, 397, True),
        (SYSTEM_CALLS, 17, True),
    ],
)
def test_a_start_serves_or_names_memory(
    rig, servers, discovery, shortage, turns, scope, stride, discovers
):
    for number in turns(stride):
        with Rig(rig.binary, rig.ports, rig.directory) as brief:
            admin = brief.address()
            config = {"admin": admin, "control": brief.address("unix"), "watch": True}
            config |= discovery if discovers else pools_of(servers)
            with shortage.at(scope, number):
                proxy = brief.launch(config, shortage.wrapper)
                wait_for_log_or_exit(proxy, "ready: ")
            check_serves_or_has_exited(proxy, admin)


@pytest.mark.parametrize("scope, stride", [(ALLOCATIONS, 61), (SYSTEM_CALLS, 3)])
def test_a_reload_is_applied_or_names_memory(rig, servers, shortage, turns, scope, stride):
    for number in turns(stride):
        with Rig(rig.binary, rig.ports, rig.directory) as brief:
            admin = brief.address()
            proxy = brief.proxy(wrapper=shortage.wrapper, admin=admin, **pools_of(servers[:2]))
            listen = [proxy.address, brief.address()]
            proxy.config |= {**pools_of(servers), "listen": listen}
            proxy.write()
            with shortage.at(scope, number):
                proxy.process.send_signal(signal.SIGHUP)
                wait_for_log_or_exit(proxy, "reloaded: |reload failed")
            log = "\n".join(proxy.log())
            assert names_memory(log) or re.search(f"reloaded: .*{servers[2].address}", log)
            check_serves_or_has_exited(proxy, admin)


@pytest.mark.needs("dump")
@pytest.mark.parametrize("scope, stride", [(ALLOCATIONS, 251), (SYSTEM_CALLS, 41)])
def test_a_sweep_leaves_nothing_stale_or_names_memory(rig, shortage, turns, scope, stride):
    old, new = rig.servers(2)
    items = numbered(3)
    for number in turns(stride):
        with Rig(rig.binary, rig.ports, rig.directory) as brief:
            old.store(items)
            assert new.exchange(b"flush_all\r\n") == b"OK\r\n"
            proxy = start_handing(brief, [old], wrapper=shortage.wrapper)
            resize(proxy, [new])
            proxy.config["pools"]["main"] |= SWEEPING
            proxy.write()
            with shortage.at(scope, number):
                proxy.process.send_signal(signal.SIGHUP)
                wait_for_log_or_exit(proxy, f"{COMPLETE}|reload failed")
            moved = new.fetch(list(items))
            assert moved.items() <= items.items()
            if COMPLETE in "\n".join(proxy.log()):
                assert old.fetch(list(items)) == {}
            proxy.process.terminate()
            assert proxy.wait() == 0 or has_exited(proxy)
    assert moved == items, "the last turn had no failure"


def outline(path, text):
    """What stays the same from one reading to the next."""
    if path == "/status.json":
        # Shares are worked out on another thread, and are null until then.
        return list(json.loads(text)), re.findall(r'"(address|purge_pending|ring)":', text)
    return re.sub(r" \S+$", "", text, flags=re.MULTILINE) if path == "/metrics" else text


@pytest.mark.parametrize(
    "path, scope, stride",
    [
        ("/", ALLOCATIONS, 1499),
        ("/metrics", ALLOCATIONS, 37),
        ("/healthz", ALLOCATIONS, 8),
        ("/status.json", ALLOCATIONS, 97),
        ("/status.json", SYSTEM_CALLS, 97),
    ],
)
def test_a_page_is_whole_or_refused(rig, servers, shortage, turns, path, scope, stride):
    def start(rig):
        admin = rig.address()
        return rig.proxy(wrapper=shortage.wrapper, admin=admin, **pools_of(servers)), admin

    with Rig(rig.binary, rig.ports, rig.directory) as brief:
        right = outline(path, fetch(start(brief)[1], path).text)
    for number in turns(stride):
        with Rig(rig.binary, rig.ports, rig.directory) as brief:
            proxy, admin = start(brief)
            answer = b""
            with shortage.at(scope, number), contextlib.suppress(ConnectionError):
                # Where evhttp drops a line, only the end of the input ends its wait.
                with Client(admin) as client:
                    answer = client.finish(b"GET %s HTTP/1.0\r\n\r\n" % path.encode())
            head, _, body = answer.partition(b"\r\n\r\n")
            if b" 200 OK" in head and b"Content-Length: %d\r" % len(body) in head:
                assert outline(path, body.decode()) == right
            else:
                assert shortage.count >= number, "it was refused with no failure"
            check_serves_or_has_exited(proxy, admin)


def test_a_visitor_that_cannot_be_watched_is_closed_once_and_logged(rig, servers, shortage):
    admin = rig.address()
    proxy = rig.proxy(servers, wrapper=shortage.wrapper, admin=admin, log_format="json")
    with shortage.at(Scope.WATCHING | Scope.MAIN_THREAD, 1, ENDLESS), Client(admin) as visitor:
        assert visitor.rest() == b""
        proxy.wait_for_log("cannot get connection")

    assert fetch(admin, "/healthz").status == 200
    assert all(json.loads(line) for line in proxy.log())


@pytest.mark.parametrize("scope, stride", [(ALLOCATIONS, 11), (SYSTEM_CALLS, 5)])
def test_a_sample_is_whole_or_refused(rig, servers, shortage, turns, scope, stride):
    for number in turns(stride):
        with Rig(rig.binary, rig.ports, rig.directory) as brief:
            doors = {"admin": brief.address(), "control": brief.address("unix")}
            proxy = brief.proxy(servers, wrapper=shortage.wrapper, **doors)
            command = [rig.binary, "top", "-c", proxy.path, "--seconds=0.1"]
            with shortage.at(scope, number):
                top = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
            if top.stdout != "No requests in 0.1 s.\n":
                assert top.returncode == 1 and re.search("the proxy|no proxy", top.stderr)
                assert shortage.count >= number, "it was refused with no failure"
            check_serves_or_has_exited(proxy, doors["admin"])
