"""Which server gets a key: pools, routes, listeners and address families."""

import pytest
from harness import hit, pool

KEYS = [b"key:%d" % n for n in range(600)]
FAMILIES = ["ipv4", "ipv6", "unix"]


def landing(proxy, servers, keys):
    """Stores `keys` through the proxy, and returns the one server that then holds each."""
    proxy.store({key: key for key in keys})
    assert proxy.fetch(keys) == {key: key for key in keys}
    copies = [(key, server.address) for server in servers for key in server.fetch(keys)]
    assert len(copies) == len(keys)
    return dict(copies)


@pytest.mark.parametrize(
    "placement",
    [
        "ring",
        "groupcache",
        "crc32-single",
        {"scheme": "ring", "hash_tag": "{}"},
        {"scheme": "groupcache", "unhashed_prefix": "key:"},
    ],
    ids=str,
)
def test_keys_land_where_locate_says(rig, placement):
    servers = rig.servers(3)
    proxy = rig.proxy(pools={"main": pool(servers, placement=placement)})
    keys = KEYS + [b"a{%d}b" % n for n in range(50)] + ["café:%d".encode() % n for n in range(50)]
    assert landing(proxy, servers, keys) == proxy.locate(keys)


def test_a_heavier_server_gets_more_keys(rig):
    light, heavy = rig.servers(2)
    proxy = rig.proxy([light, {"address": heavy.address, "weight": 3}])
    owners = list(landing(proxy, [light, heavy], KEYS).values())
    assert 0.6 < owners.count(heavy.address) / len(KEYS) < 0.9


def test_keys_with_one_hash_tag_share_a_server(rig):
    servers = rig.servers(3)
    proxy = rig.proxy(pools={"main": pool(servers, placement={"hash_tag": "{}"})})
    assert len(set(landing(proxy, servers, [key + b"{user}" for key in KEYS]).values())) == 1


def test_an_unhashed_prefix_does_not_affect_the_owner(rig):
    servers = rig.servers(3)
    proxy = rig.proxy(pools={"main": pool(servers, placement={"unhashed_prefix": "app:"})})
    owners = landing(proxy, servers, KEYS + [b"app:" + key for key in KEYS])
    assert [owners[b"app:" + key] for key in KEYS] == [owners[key] for key in KEYS]


def test_two_proxies_agree_whatever_the_order_of_their_lists(rig):
    servers = rig.servers(3)
    items = {key: key for key in KEYS}
    rig.proxy(servers).store(items)
    assert rig.proxy(reversed(servers)).fetch(KEYS) == items


@pytest.fixture
def routed(rig):
    """A proxy with a server in each of three pools, and a second listener tied to one of them."""
    servers = dict(zip(["main", "sessions", "admins"], rig.servers(3)))
    proxy = rig.proxy(
        listen=[rig.address(), {"address": rig.address(), "pool": "sessions"}],
        pools={name: pool([server]) for name, server in servers.items()},
        routes=[{"prefix": "s:", "pool": "sessions"}, {"prefix": "s:admin:", "pool": "admins"}],
        default_pool="main",
    )
    return proxy, servers


def test_the_longest_matching_prefix_picks_the_pool(routed):
    proxy, servers = routed
    pools = {
        b"s:1": "sessions", b"s:": "sessions", b"s:admin": "sessions", b"s:admin:1": "admins",
        b"s": "main", b"S:1": "main", b"xs:1": "main",
    }
    expected = {key: servers[name].address for key, name in pools.items()}
    assert landing(proxy, servers.values(), list(pools)) == expected == proxy.locate(list(pools))


@pytest.mark.needs("meta")
def test_a_base64_key_is_routed_by_its_bytes(routed):
    proxy, servers = routed
    assert proxy.exchange(b"ms czox 1 b\r\nx\r\n") == b"HD\r\n"
    assert servers["sessions"].fetch([b"s:1"]) == {b"s:1": b"x"}


def test_a_multi_get_spans_pools_in_request_order(routed):
    proxy, _ = routed
    keys = [b"s:admin:1", b"plain", b"s:1", b"other", b"s:admin:2"]
    proxy.store({key: key for key in keys})
    expected = b"".join(hit(key, key) for key in keys) + b"END\r\n"
    assert proxy.exchange(b"get %s\r\n" % b" ".join(keys)) == expected


def test_a_listener_tied_to_a_pool_ignores_the_routes(routed):
    proxy, servers = routed
    client = proxy.connect(proxy.config["listen"][1]["address"])
    for key in b"plain", b"s:admin:1":
        client.set(key, b"x")
        assert client.get(key) == b"x"
        assert servers["sessions"].fetch([key]) == {key: b"x"}
        assert proxy.fetch([key]) == {}


def test_flush_all_reaches_only_the_pools_that_its_listener_can(routed):
    proxy, servers = routed
    tied = proxy.connect(proxy.config["listen"][1]["address"])
    assert tied.ask(b"flush_all\r\n") == b"OK\r\n"
    assert [server.stat("cmd_flush") for server in servers.values()] == [0, 1, 0]
    assert proxy.exchange(b"flush_all\r\n") == b"OK\r\n"
    assert [server.stat("cmd_flush") for server in servers.values()] == [1, 2, 1]


def test_flush_all_spares_a_pool_that_only_another_listener_serves(rig):
    main, private = rig.servers(2)
    proxy = rig.proxy(
        listen=[rig.address(), {"address": rig.address(), "pool": "private"}],
        pools={"main": pool([main]), "private": pool([private])},
        default_pool="main",
    )
    assert proxy.exchange(b"flush_all\r\n") == b"OK\r\n"
    assert (main.stat("cmd_flush"), private.stat("cmd_flush")) == (1, 0)


def test_two_pools_can_share_a_server(rig):
    shared, other = rig.servers(2)
    proxy = rig.proxy(
        pools={"main": pool([shared, other]), "sessions": pool([shared])},
        routes=[{"prefix": "key:1", "pool": "sessions"}],
        default_pool="main",
    )
    assert landing(proxy, [shared, other], KEYS) == proxy.locate(KEYS)


def test_every_kind_of_listener_reaches_every_kind_of_server(rig):
    servers = [rig.memcached(rig.address(family)) for family in FAMILIES]
    proxy = rig.proxy(servers, listen=[rig.address(family) for family in FAMILIES])

    owners = landing(proxy, servers, KEYS)

    assert owners == proxy.locate(KEYS)
    assert set(owners.values()) == {server.address for server in servers}
    for address in proxy.config["listen"]:
        assert proxy.connect(address).get_many(KEYS) == {key: key for key in KEYS}
