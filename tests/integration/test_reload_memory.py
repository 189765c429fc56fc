"""A change of one pool costs the memory of that pool, however many others there are."""

import pytest
from harness import SANITIZER, pool

MB = 1 << 20
POOLS = 300


@pytest.mark.skipif(bool(SANITIZER), reason="a sanitizer keeps freed memory")
def test_handovers_of_one_pool_keep_no_copy_of_the_others(rig):
    servers = [server.address for server in rig.servers(3)]

    def pool_with(weight):
        return pool([{"address": servers[0], "weight": weight}, *servers[1:]], sweep_after="1h")

    pools = {f"pool{n}": pool_with(1) for n in range(POOLS)}
    routes = [{"prefix": f"{name}:", "pool": name} for name in pools]
    proxy = rig.proxy(pools=pools, routes=routes, default_pool="pool0")
    items = {b"pool%d:%d" % (n % 2, n): b"v" for n in range(200)}
    proxy.store(items)
    at_start = proxy.peak_rss()

    for weight in range(2, 8):
        assert "handed over" in proxy.reload(pools=pools | {"pool0": pool_with(weight)})

    assert proxy.peak_rss() < at_start + 10 * MB
    assert proxy.fetch(list(items)) == items
