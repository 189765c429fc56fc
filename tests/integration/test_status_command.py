"""`mcring status` and `mcring wait`, which ask the running proxy through its control socket."""

import json
import re
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from harness import FORGETFUL, PATIENCE, pool, wait_until
from harness.admin import fetch
from harness.resize import numbered


def start(rig, servers, settings=None, **config):
    proxy = rig.proxy(servers, settings=settings, control=rig.address("unix"), **config)
    proxy.wait_for_probes()
    return proxy


def run(proxy, name, *options):
    command = [proxy.binary, name, "-c", proxy.path, *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


def document(proxy):
    return json.loads(run(proxy, "status", "--json").stdout)


@contextmanager
def waiting(proxy):
    command = [proxy.binary, "wait", "-c", proxy.path, f"--timeout={PATIENCE}s"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as waiter:
        try:
            yield waiter
        finally:
            waiter.kill()


def read_until(waiter, text):
    assert any(text in line for line in waiter.stdout), f"it ended without saying {text!r}"


def test_a_healthy_proxy_needs_no_admin_pages(rig):
    servers = rig.servers(2)
    proxy = start(rig, servers)
    assert run(proxy, "wait").returncode == 0
    result = run(proxy, "status")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("Nothing is wrong.\n")
    assert "pool main: 2 of 2 servers up" in result.stdout
    assert all(re.search(f"{server.address} +up", result.stdout) for server in servers)


def test_the_json_is_that_of_the_admin_pages(rig):
    dead = rig.address()
    proxy = start(rig, [rig.memcached(), dead], admin=rig.address())
    wait_until(lambda: document(proxy)["pools"]["main"]["ring"], "the shares")
    page = json.loads(fetch(proxy.config["admin"], "/status.json").text)
    for command in ["status"], ["wait", "--timeout=1ms"]:
        result = run(proxy, *command, "--json")
        printed = json.loads(result.stdout)
        assert result.returncode == 1 and list(printed) == list(page)
        assert printed["problems"] == page["problems"]
        assert printed["pools"]["main"]["ring"] == page["pools"]["main"]["ring"]
    assert page["problems"] == page["unfinished"] and dead in page["problems"][0]


def test_a_server_that_is_out_comes_first_and_healthy_ones_are_folded(rig):
    server, dead = rig.memcached(), rig.address()
    pools = {f"p{n}": pool([server]) for n in range(12)} | {"main": pool([server, dead])}
    proxy = start(rig, [], pools=pools, default_pool="main")
    result = run(proxy, "status")
    assert result.returncode == 1
    assert re.match(f"Problems:\n  pool main: server {dead} is out: .*refused", result.stdout)
    assert re.search(f"{dead} +out.*\n  and 1 healthy server\n", result.stdout)
    assert not re.search(f"{server.address} +up", result.stdout)


def test_wait_trusts_no_probe_from_before_it_began(rig):
    relay = rig.relay(rig.memcached())
    proxy = start(rig, [relay])
    assert run(proxy, "wait").returncode == 0
    relay.hold()
    result = run(proxy, "wait", "--timeout=200ms")
    assert result.returncode == 1
    assert f"server {relay.address} has yet to answer a new probe" in result.stderr
    assert run(proxy, "status").returncode == 0
    relay.release()
    assert run(proxy, "wait").returncode == 0


def test_wait_does_not_wait_for_the_next_routine_probe(rig):
    proxy = start(rig, rig.servers(1))
    # A routine probe comes once a second, so it could end at most one of two such waits in a row.
    results = (run(proxy, "wait", "--timeout=300ms").returncode for _ in range(20))
    assert "000" in "".join(map(str, results))


def test_wait_ends_once_a_server_is_back_and_its_stale_keys_are_gone(rig):
    server = rig.memcached()
    relay = rig.relay(server)
    proxy = start(rig, [relay, rig.memcached()])
    keys = proxy.keys_on(relay, 5)
    proxy.store(dict.fromkeys(keys, b"old"))
    relay.refuse()
    relay.cut()
    with waiting(proxy) as waiter:
        read_until(waiter, f"server {relay.address} is out")
        proxy.store(dict.fromkeys(keys, b"new"))
        read_until(waiter, "has stale keys to delete")
        relay.listen()
        assert waiter.wait(PATIENCE) == 0
    assert server.fetch(keys) == {}
    assert document(proxy)["unfinished"] == []


def test_wait_asks_for_sighup_and_then_follows_the_handover(rig):
    kept, removed = rig.servers(2)
    proxy = start(rig, [kept, removed])
    items = numbered(100)
    proxy.store(items)
    proxy.config["pools"] = {"main": pool([kept], sweep_after="1h")}
    proxy.write()
    with waiting(proxy) as waiter:
        read_until(waiter, "send SIGHUP")
        proxy.hang_up()
        read_until(waiter, f"server {removed.address} is removed, but must keep running")
        result = run(proxy, "status")
        assert result.returncode == 0 and "a handover is in the phase `moving`" in result.stdout
        assert re.search(rf"{removed.address} \(removed\) +main +waiting", result.stdout)
        proxy.reload_servers([kept], sweep_after="0s")
        assert waiter.wait(PATIENCE) == 0
    assert kept.fetch(list(items)) == items
    assert f"can be switched off:\n  {removed.address}\n" in run(proxy, "status").stdout


def test_wait_lets_watch_load_the_file(rig):
    first, second = rig.servers(2)
    proxy = start(rig, [first], FORGETFUL, watch=True)
    proxy.config["pools"] = {"main": pool([second], **FORGETFUL)}
    proxy.write()
    result = run(proxy, "wait")
    assert result.returncode == 0 and "SIGHUP" not in result.stdout
    assert document(proxy)["pools"]["main"]["servers"][0]["address"] == second.address


def test_a_sweep_that_cannot_go_on_is_a_problem(rig):
    kept, removed = rig.servers(2)
    proxy = start(rig, [kept, removed])
    proxy.reload_servers([kept])
    removed.kill()
    problems = wait_until(lambda: document(proxy)["problems"], "a problem")
    assert problems == [f"pool main: server {removed.address} cannot be swept: it does not answer"]


def test_a_purge_is_a_problem_and_is_waited_for(rig):
    kept, added = rig.memcached(), rig.memcached(options=["-X"])
    added.store(numbered(10))
    proxy = start(rig, [kept], FORGETFUL)
    proxy.reload_servers([kept, added], **FORGETFUL)
    with waiting(proxy) as waiter:
        read_until(waiter, f"server {added.address} has to be purged")
        assert run(proxy, "status").returncode == 1
        added.restart()
        assert waiter.wait(PATIENCE) == 0


def test_a_failed_reload_ends_the_wait_only_while_the_file_has_that_content(rig):
    proxy = start(rig, rig.servers(1))
    good = proxy.config
    proxy.config = {**good, "bad\033[2J": 1}
    proxy.write()
    with waiting(proxy) as waiter:
        read_until(waiter, "send SIGHUP")
        proxy.hang_up()
        errors = waiter.communicate(timeout=PATIENCE)[1]
    assert waiter.returncode == 1 and re.search("(?s)the reload failed.*yaml:.*bad", errors)
    result = run(proxy, "status")
    assert result.returncode == 1 and re.search("the last reload failed: .*bad", result.stdout)
    assert "\033" not in errors + result.stdout

    proxy.config = {**good, "log_format": "text"}
    proxy.write()
    assert "send SIGHUP" in run(proxy, "wait", "--timeout=1ms").stderr
    proxy.config = good
    proxy.write()
    assert run(proxy, "wait").returncode == 0


def test_many_can_wait_beside_top_and_all_hear_that_the_proxy_has_gone(rig):
    proxy = start(rig, [rig.address()])
    for _ in range(3):
        proxy.connect(proxy.config["control"]).send(b"top/1 60000\n")
    with ExitStack() as stack:
        waiters = [stack.enter_context(waiting(proxy)) for _ in range(6)]
        for waiter in waiters:
            read_until(waiter, "is out")
        assert run(proxy, "top", "--seconds=0.1").returncode == 0
        proxy.process.terminate()
        assert proxy.wait() == 0
        for waiter in waiters:
            assert "the proxy closed" in waiter.communicate(timeout=PATIENCE)[1]
            assert waiter.returncode == 1
    for name in "status", "wait":
        result = run(proxy, name)
        assert (result.returncode, result.stdout) == (1, "")
        assert "no proxy is listening" in result.stderr


@pytest.mark.parametrize("timeout", ["soon", "0", "-1s", "5 weeks", "nan", "1e30h"])
def test_a_timeout_that_is_no_duration_is_wrong_usage(binary, timeout):
    command = [binary, "wait", "-c", "absent.yaml", f"--timeout={timeout}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 2 and "--timeout takes a duration" in result.stderr
