"""Stock clients at their defaults, through a proxy with three servers."""

import subprocess

import memcache
import pylibmc
import pymemcache
import pytest
from django.core.cache.backends.memcached import PyLibMCCache, PyMemcacheCache
from harness import PATIENCE

ITEMS = {f"item:{n}": b"value %d" % n for n in range(200)}


def test_memccapable_passes_every_text_test(rig):
    host, port = rig.cluster().proxy.address.split(":")
    command = ["memccapable", "-a", "-h", host, "-p", port, "-t", str(int(PATIENCE))]
    result = subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE)
    assert (result.returncode, result.stdout.count("[pass]")) == (0, 27), result


def test_pymemcache(rig):
    proxy, servers = rig.cluster()
    client = pymemcache.Client(proxy.address)

    client.set_many(ITEMS)
    assert client.get_many([*ITEMS, "absent"]) == ITEMS
    assert all(server.stat("curr_items") for server in servers)
    client.set("n", b"1")
    client.add("n", b"7")
    client.append("n", b"0")
    assert (client.incr("n", 5), client.decr("n", 1)) == (15, 14)
    _, token = client.gets("n")
    assert [client.cas("n", b"2", token) for _ in range(2)] == [True, False]
    client.touch("n", -1)
    client.delete("item:0")
    assert client.get_many(["n", "item:0"]) == {}
    assert client.version().startswith(b"1.6.18")
    assert client.stats()[b"pid"] == proxy.process.pid
    client.flush_all()
    assert client.get_many(ITEMS) == {}
    client.quit()


@pytest.mark.parametrize("library", [pylibmc, memcache], ids=["pylibmc", "python-memcached"])
def test_clients_with_the_python_memcached_interface(rig, library):
    proxy, _ = rig.cluster()
    client = library.Client([proxy.address])

    assert client.set_multi(ITEMS) == []
    assert client.get_multi([*ITEMS, "absent"]) == ITEMS
    assert client.set("object", {"list": [1, "é"], "large": "x" * 500_000})
    assert client.get("object") == {"list": [1, "é"], "large": "x" * 500_000}
    assert client.add("n", 10) and not client.add("n", 0)
    assert (client.incr("n", 5), client.decr("n")) == (15, 14)
    assert client.replace("n", "b") and client.append("n", "c") and client.prepend("n", "a")
    assert client.touch("n", 100)
    assert client.get("n") == "abc"
    assert client.delete_multi(["n", "object"])
    assert client.get("n") is None
    [(_, stats)] = client.get_stats()
    assert int(stats["pid"]) == proxy.process.pid
    client.flush_all()
    assert client.get_multi(list(ITEMS)) == {}
    client.disconnect_all()


@pytest.mark.parametrize("backend", [PyMemcacheCache, PyLibMCCache])
def test_djangos_cache(rig, backend):
    proxy, servers = rig.cluster()
    cache = backend(proxy.address, {})

    assert cache.set_many(ITEMS) == []
    assert cache.get_many([*ITEMS, "absent"]) == ITEMS
    assert cache.get_or_set("n", 10) == 10
    assert not cache.add("n", 0)
    assert (cache.incr("n", 5), cache.decr("n")) == (15, 14)
    assert cache.touch("n", 100)
    assert cache.delete("n") and not cache.delete("n")
    with pytest.raises(ValueError):
        cache.incr("n")
    cache.clear()
    assert cache.get_many(ITEMS) == {}
    assert [server.stat("cmd_flush") for server in servers] == [1, 1, 1]
    cache.close()


@pytest.mark.parametrize(
    "connect",
    [pymemcache.Client, lambda at: pylibmc.Client([at]), lambda at: memcache.Client([at])],
    ids=["pymemcache", "pylibmc", "python-memcached"],
)
def test_a_dead_server_costs_a_client_only_that_servers_keys(rig, connect):
    proxy, servers = rig.cluster()
    proxy.store({name.encode(): value for name, value in ITEMS.items()})
    lost = servers[0].fetch([name.encode() for name in ITEMS])
    servers[0].kill()

    found = connect(proxy.address).get_multi(list(ITEMS))

    assert found == {name: value for name, value in ITEMS.items() if name.encode() not in lost}
