"""Each allocation of a command, a start, a reload and an admin page fails in turn. The result is
right, or refused, or the process exits with status 1 and names memory."""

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
from harness.shortage import Scope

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
    "check -c old.yaml --connect": 23,
    "locate -c old.yaml a session:b": 23,
    "import twemproxy.yml": 23,
    "ring -c old.yaml --json": 23,
    "ring -c old.yaml --svg /dev/stdout": 23,
    "plan old.yaml new.yaml --keys keys": 47,
    "plan old.yaml new.yaml --json --svg /dev/stdout": 47,
    "detect -c old.yaml --pool main": 9973,
}


def names_memory(text):
    """pthread_create reports a lack of it as EAGAIN."""
    return re.search("out of memory|Cannot allocate memory|thread.*temporarily unavailable", text)


def pools_of(servers):
    return {
        "routes": [{"prefix": "session:", "pool": "sessions"}],
        "pools": {"main": pool(servers, handover="10m"), "sessions": pool(servers[:1])},
    }


@pytest.fixture(scope="module")
def servers(module_rig):
    return module_rig.servers(3)


@pytest.fixture(scope="module")
def files(module_rig, servers):
    directory = module_rig.directory
    ca = Authority(directory, "ca")
    configs = {
        "old": pools_of(servers[:2]),
        "new": pools_of(servers),
        "wrong": {"pools": {"main": {"servrs": ["127.0.0.1:1"]}}},
        "tls": {"pools": {"main": pool(servers, tls={"ca": ca.path, **ca.issue("proxy")})}},
    }
    for name, config in configs.items():
        (directory / f"{name}.yaml").write_text(yaml.safe_dump(config))
    (directory / "twemproxy.yml").write_text(TWEMPROXY)
    (directory / "keys").write_text("a\nb\nsession:c\n")
    module_rig.proxy(servers[:2]).store({b"%d-key" % (n * 7919): b"v" for n in range(200)})
    return directory


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_is_right_or_names_memory(binary, files, shortage, turns, command):
    def run():
        options = {"cwd": files, "env": shortage.environment, "timeout": PATIENCE, "text": True}
        return subprocess.run([binary, *command.split()], capture_output=True, **options)

    right = run()
    assert right.returncode == ("wrong" in command), right.stderr
    for number in turns(COMMANDS[command]):
        with shortage.at(ALLOCATIONS, number):
            result = run()
        if result.returncode != 1 or not names_memory(result.stdout + result.stderr):
            assert (result.returncode, result.stdout) == (right.returncode, right.stdout), result
            assert right.returncode == 0 or result.stderr == right.stderr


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


@pytest.mark.parametrize("scope, stride", [(ALLOCATIONS, 61), (SYSTEM_CALLS, 3)])
def test_a_start_serves_or_names_memory(rig, servers, shortage, turns, scope, stride):
    for number in turns(stride):
        with Rig(rig.binary, rig.ports, rig.directory) as brief:
            admin = brief.address()
            config = {**pools_of(servers), "admin": admin, "control": brief.address("unix")}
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


def outline(path, text):
    """What stays the same from one reading to the next."""
    if path == "/status.json":
        # Shares are worked out on another thread, and are null until then.
        return list(json.loads(text)), re.findall(r'"(address|purge_pending|ring)":', text)
    return re.sub(r" \S+$", "", text, flags=re.MULTILINE) if path == "/metrics" else text


@pytest.mark.parametrize(
    "path, stride", [("/", 1499), ("/metrics", 37), ("/healthz", 8), ("/status.json", 97)]
)
def test_a_page_is_whole_or_refused(rig, servers, shortage, turns, path, stride):
    def start(rig):
        admin = rig.address()
        return rig.proxy(wrapper=shortage.wrapper, admin=admin, **pools_of(servers)), admin

    with Rig(rig.binary, rig.ports, rig.directory) as brief:
        right = outline(path, fetch(start(brief)[1], path).text)
    for number in turns(stride):
        with Rig(rig.binary, rig.ports, rig.directory) as brief:
            proxy, admin = start(brief)
            with shortage.at(ALLOCATIONS, number):
                # Where evhttp drops a line, only the end of the input ends its wait.
                with Client(admin) as client:
                    answer = client.finish(b"GET %s HTTP/1.0\r\n\r\n" % path.encode())
            head, _, body = answer.partition(b"\r\n\r\n")
            if b" 200 OK" in head and b"Content-Length: %d\r" % len(body) in head:
                assert outline(path, body.decode()) == right
            else:
                assert shortage.count >= number, "it was refused with no failure"
            check_serves_or_has_exited(proxy, admin)
