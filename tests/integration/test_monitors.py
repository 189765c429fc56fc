"""What memcached's own monitors, and clients with auto-discovery, ask the proxy."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE, pool, wait_until
from harness.admin import Metrics
from harness.frames import Op, Status, converse, frame
from harness.zones import zoned

TOOL = "/usr/share/memcached/scripts/memcached-tool"
GROUPS = [b"items", b"slabs", b"settings", b"sizes", b"conns"]
MEGABYTE = 1 << 20
ASK = b"config get cluster\r\n"


def sized(rig, megabytes):
    return rig.memcached(options=[f"-m{megabytes}"])


def wait_for_stat(client, name, expected):
    wait_until(lambda: int(client.stats()[name]) == expected, f"{name} to be {expected}")


def scrape(proxy):
    return Metrics(proxy.config["admin"])


def test_memcached_tool_ends_and_shows_the_proxys_limits(rig):
    limits = {"clients": 123, "value": "2MB", "memory": "5MB"}
    proxy = rig.proxy([sized(rig, 16)], limits=limits, allow_flush=False)
    wait_for_stat(proxy.connect(), "limit_maxbytes", 16 * MEGABYTE)

    def tool(mode):
        output = subprocess.check_output(["perl", TOOL, proxy.address, mode], timeout=PATIENCE)
        return dict(line.split() for line in output.decode().split("\n")[1:-1])

    assert tool("display") == tool("sizes") == {}
    assert tool("settings") == {
        "maxbytes": str(16 * MEGABYTE),
        "maxconns": "123",
        "num_threads": "1",
        "item_size_max": str(2 * MEGABYTE),
        "read_buf_mem_limit": str(5 * MEGABYTE),
        "flush_enabled": "no",
        "proxy_enabled": "yes",
    }
    stats = tool("stats")
    # Datadog's check divides these, and memcached_exporter splits the times at their point.
    assert {"get_hits", "cmd_get", "bytes", "limit_maxbytes", "curr_items"} <= stats.keys()
    assert all(re.fullmatch(r"\d+\.\d{6}", stats[f"rusage_{kind}"]) for kind in ("user", "system"))


def test_each_group_ends_and_is_the_same_in_binary(cluster):
    client = cluster.proxy.connect()
    wait_for_stat(client, "limit_maxbytes", 3 * 64 * MEGABYTE)
    for group in GROUPS:
        *stats, end = converse(cluster.proxy, frame(Op.STAT, group))
        assert (end.status, end.key) == (Status.OK, b"")
        lines = b"".join(b"STAT %s %s\r\n" % (stat.key, stat.value) for stat in stats)
        assert client.ask(b"stats %s\r\n" % group) == lines + b"END\r\n"
        assert bool(stats) == (group == b"settings")


def test_a_listener_sums_each_server_that_it_reaches_once(rig):
    a, b, spare, own, idle = (sized(rig, megabytes) for megabytes in (2, 4, 8, 16, 32))
    own.store({b"k": b"x"})
    addresses = [rig.address(), rig.address()]
    proxy = rig.proxy(
        listen=[addresses[0], {"address": addresses[1], "pool": "own"}],
        pools={
            "main": zoned({"a": [a], "b": [b]}),
            "routed": pool([{"address": idle.address, "drain": True}, own],
                           failover={"pool": "spare"}),
            "own": pool([own]),
            "spare": pool([spare, own]),
        },
        routes=[{"prefix": "r:", "pool": "routed"}],
        default_pool="main",
    )
    everything, narrow = map(proxy.connect, addresses)
    wait_for_stat(everything, "limit_maxbytes", 30 * MEGABYTE)
    assert int(narrow.stats()["limit_maxbytes"]) == 16 * MEGABYTE

    stored = int(narrow.stats()["total_items"])
    own.kill()
    wait_for_stat(narrow, "limit_maxbytes", 0)
    assert int(narrow.stats()["total_items"]) >= stored > 0


@pytest.mark.long
def test_fill_and_evictions_follow_the_server(rig):
    server = sized(rig, 2)
    proxy = rig.proxy([server], admin=rig.address())
    client = proxy.connect()
    wait_for_stat(client, "limit_maxbytes", 2 * MEGABYTE)
    server.store({b"k%d" % n: b"x" * 10_000 for n in range(600)})
    assert server.stat("evictions") > 0
    names = {"curr_items": "server_items", "bytes": "server_memory_bytes",
             "limit_maxbytes": "server_memory_limit_bytes", "evictions": "server_evictions_total"}

    def agree():
        stats, metrics = client.stats(), scrape(proxy)
        return all(server.stat(name) == int(stats[name]) == metrics.total(metric)
                   for name, metric in names.items())

    wait_until(agree, "a probe to bring the server's figures")


def test_a_proxy_behind_another_is_not_taken_for_a_cache(rig, cluster):
    rig.proxy([cluster.proxy]).wait_for_log("it is a proxy")


def test_process_metrics_are_the_kernels(rig):
    proxy = rig.proxy([rig.memcached()], admin=rig.address())
    clients = [proxy.connect() for _ in range(40)]
    assert all(client.stats() for client in clients)
    before = proxy.cpu_seconds()
    metrics = scrape(proxy)
    tick = 1 / os.sysconf("SC_CLK_TCK")
    assert before <= metrics.total("process_cpu_seconds_total") <= proxy.cpu_seconds() + 3 * tick
    assert metrics.total("process_open_fds") == pytest.approx(proxy.descriptors(), abs=5)
    assert metrics.total("process_resident_memory_bytes") == pytest.approx(proxy.rss(), rel=0.5)
    assert metrics.total("process_virtual_memory_bytes") > proxy.rss()
    limits = Path(f"/proc/{proxy.process.pid}/limits").read_text()
    assert metrics.total("process_max_fds") == int(re.search(r"open files +(\d+)", limits)[1])
    assert metrics.total("process_start_time_seconds") == metrics.total("start_time_seconds")


def test_the_fingerprint_changes_with_the_placement_and_nothing_else(rig):
    a, b = (server.address for server in rig.servers(2))

    def fingerprint(servers, settings=None, **config):
        proxy = rig.proxy(servers, settings=settings, admin=rig.address(), **config)
        return scrape(proxy).total("placement_fingerprint")

    usual = fingerprint([a, b])
    assert fingerprint([a, b], {"timeout": "3s"}, threads=2, zone="z") == usual
    others = [
        fingerprint([a]),
        fingerprint([a, {"address": b, "weight": 2}]),
        fingerprint([a, b], {"placement": "dalli"}),
        fingerprint([a, b], routes=[{"prefix": "p", "pool": "main"}], default_pool="main"),
    ]
    assert len({usual, *others}) == 5


# config get cluster


def cluster_of(host, port):
    body = f"1\n{host}|{host}|{port}\n".encode()
    return b"CONFIG cluster 0 %d\r\n%s\r\nEND\r\n" % (len(body), body)


def test_the_proxy_names_itself_or_what_it_advertises(rig):
    plain, named, path = rig.address(), rig.address(), rig.address("unix")
    proxy = rig.proxy(
        [rig.memcached()], listen=[plain, {"address": named, "advertise": "cache.test:7"}, path]
    )

    def ask(address):
        return proxy.connect(address).finish(b"get k\r\n" + ASK).removeprefix(b"END\r\n")

    assert ask(plain) == cluster_of(*plain.split(":"))
    assert ask(named) == cluster_of("cache.test", 7)
    assert re.fullmatch(rb"SERVER_ERROR .*advertise\r\n", ask(path))

    proxy.reload(listen=[named, {"address": path, "advertise": "[::1]"}, plain])
    assert ask(named) == cluster_of(*named.split(":"))
    assert ask(path) == cluster_of("::1", 11211)


@pytest.mark.parametrize("address", ["/run/a.sock", "0.0.0.0:11211", "a|b:1", "a b"])
def test_an_address_that_no_client_could_use_is_not_advertised(binary, tmp_path, address):
    path = tmp_path / "bad.yaml"
    path.write_text(f"listen: [{{address: 127.0.0.1, advertise: '{address}'}}]\n"
                    "pools: {main: {servers: [127.0.0.1:1]}}\n")
    result = subprocess.run([binary, "check", "-c", path], capture_output=True, text=True)
    [error] = result.stderr.splitlines()
    assert result.returncode == 1 and "bad address" in error
