"""Where a lost server's keys go, how long they live there, and what its CAS tokens are worth."""

import base64
import re
import time

import pytest
from harness import comparable, pool, storage, wait_until
from harness.needs import require_commands_of
from harness.resize import seconds_left
from harness.site import Site

SCHEMES = """
    ring groupcache crc32-single libmemcached-ketama-weighted libmemcached-ketama
    libmemcached-modula twemproxy-ketama twemproxy-modula spymemcached-ketama spymemcached-modula
    pymemcache-rendezvous dalli gomemcache python-memcached perl-cache-memcached node-hashring
    memcached-proxy-jump memcached-proxy-ring
""".split()


def store_when_possible(proxy, items):
    requests = b"".join(storage(*item) for item in items.items())
    wait_until(lambda: proxy.exchange(requests) == b"STORED\r\n" * len(items), "every write")


def holders(servers, items):
    """The one server that has each of the items."""
    found = [
        (key, server.address)
        for server in servers
        for key, value in server.fetch(list(items)).items()
        if value == items[key]
    ]
    assert sorted(key for key, _ in found) == sorted(items)
    return dict(found)


# Stand-ins


@pytest.mark.threaded
def test_under_every_scheme_only_a_lost_servers_keys_move_and_two_proxies_agree_where(rig):
    servers = rig.servers(4)
    config = {
        "pools": {name: pool(servers, placement=name) for name in SCHEMES},
        "routes": [{"prefix": f"{name}:", "pool": name} for name in SCHEMES],
        "default_pool": "ring",
        "threads": 2,
    }
    proxy, twin = rig.proxy(**config), rig.proxy(**config)
    keys = [b"%s:%d" % (name.encode(), 7919 * n) for name in SCHEMES for n in range(100)]
    before = proxy.locate(keys)

    while len(servers) > 1:
        lost = servers.pop()
        lost.kill()
        items = dict.fromkeys(keys, b"%d" % len(servers))
        store_when_possible(proxy, items)

        after = holders(servers, items)
        moved = {key for key in keys if after[key] != before[key]}
        assert moved == {key for key in keys if before[key] == lost.address}
        assert {key.decode().partition(":")[0] for key in moved} == set(SCHEMES)
        wait_until(lambda: twin.fetch(keys) == items, "the other proxy to find them")
        before = after


def test_by_default_a_key_goes_to_the_next_server_clockwise(rig):
    lost, *others = rig.servers(4)
    proxy = rig.proxy([lost, *others])
    items = {b"key%d" % n: b"x" for n in range(200)}
    lost.kill()
    store_when_possible(proxy, items)
    assert holders(others, items) == rig.proxy(others).locate(list(items))


def test_with_no_failover_a_lost_servers_keys_go_nowhere(rig):
    site = Site(rig)
    owner, other = site.links
    [key] = site.keys(owner)
    other.server.store({key: b"stray"})
    site.reload(failover="none")
    site.lose(owner, fails_over=False)
    site.reload(failover="none")

    assert site.client.ask(storage(key, b"x")).startswith(b"SERVER_ERROR")
    assert site.client.get(key) is None
    assert other.server.fetch([key]) == {key: b"stray"}


def test_a_spare_pool_stands_in_until_its_last_server_is_lost(rig):
    (lost, kept), spares = rig.servers(2), rig.servers(2)
    pools = {"main": pool([lost, kept], failover={"pool": "spare"}), "spare": pool(spares)}
    proxy = rig.proxy(pools=pools, default_pool="main")
    keys = proxy.keys_on(lost, 40)
    lost.kill()

    while spares:
        items = dict.fromkeys(keys, b"%d" % len(spares))
        store_when_possible(proxy, items)
        assert holders(spares, items) == rig.proxy(spares).locate(keys)
        assert proxy.fetch(keys) == items
        spares.pop().kill()

    wait_until(lambda: sum(" is out: " in line for line in proxy.log()) == 3, "three outages")
    proxy.reload()
    assert proxy.exchange(storage(keys[0], b"x")).startswith(b"SERVER_ERROR")
    assert proxy.fetch(keys) == {}
    assert kept.stat("cmd_set") == 0


@pytest.fixture(scope="module")
def outage(module_rig):
    """A site whose first server is out, and whose second stands in for 600 s."""
    site = Site(module_rig)
    site.reload(failover_ttl="600s")
    site.lose(site.links[0])
    return site


@pytest.mark.needs("meta")
def test_a_pipeline_on_a_stand_in_gets_what_one_memcached_would_send(outage, reference):
    a, b = outage.keys(outage.links[0], 3)[1:]
    [c] = outage.keys(outage.links[1])
    script = (
        b"get @a|set @a 5 0 1|1|get @a @c @b|incr @a 9|append @a 0 0 1 noreply|5|gets @a|"
        b"add @a 0 0 1|x|set @c 0 0 1|c|add @b 0 0 1|b|get @b @c @a @b|gat 90 @a @b|decr @a 1|"
        b"mg @a v k f Otag|md @b q|mg @b v q|ms @b 2 k Oo c|22|ma @b v|prepend @b 0 0 1|1|"
        b"touch @b 9|replace @a 0 0 100000|" + b"x" * 100_000 + b"|get @a @b|delete @a|get @a|mn|"
    )
    for name, text in {b"@a": a, b"@b": b, b"@c": c, b"|": b"\r\n"}.items():
        script = script.replace(name, text)
    assert comparable(outage.proxy.exchange(script)) == comparable(reference.exchange(script))


# Lifetimes


CREATING = ["set K 0 L 1|1", "add K 0 L 1|1", "ms K 1 TL|1", "ms K 1 ME TL|1", "mg K NL", "ma K NL"]
CHANGING = ["replace K 0 L 1|1", "cas K 0 L 1 #|1", "ms K 1 MR TL|1", "touch K L", "gat L K"]
CHANGING += ["gats L K", "mg K TL", "md K I TL", "ma K TL"]


@pytest.mark.parametrize("command", CREATING + CHANGING)
def test_on_a_stand_in_a_longer_lifetime_is_cut_and_a_shorter_one_is_kept(outage, command):
    require_commands_of(command.encode())
    owner, stand_in = outage.links
    [key], client, now = outage.keys(owner), outage.client, int(time.time())
    cut = {0: 600, 601: 600, 2_592_000: 600, now + 9000: 600}
    kept = {300: 300, now + 300: 300, -1: None, now - 300: None}

    for given, expected in (cut | kept).items():
        assert client.ask(b"set %s 0 100 1\r\n1\r\n" % key) == b"STORED\r\n"
        token = client.ask(b"gets %s\r\n" % key).split()[4].decode()
        if command in CREATING:
            assert client.ask(b"delete %s\r\n" % key) == b"DELETED\r\n"
        words = {"K": key.decode(), "L": str(given), "#": token, "|": "\r\n"}
        assert b"ERROR" not in client.ask(f"{command}|".translate(str.maketrans(words)).encode())

        left = seconds_left(stand_in.server, key)
        assert left is None if expected is None else expected - 30 < left <= expected + 2, given


FIFTEEN_FLAGS = b" c f h k l s t u v D1 F1 I J1 MS R1"


@pytest.mark.needs("meta")
@pytest.mark.parametrize("flags", [b"", FIFTEEN_FLAGS + b" Oo", FIFTEEN_FLAGS + b" b"])
def test_a_meta_set_with_no_lifetime_is_given_one_even_on_a_full_line(outage, flags):
    owner, stand_in = outage.links
    [key] = outage.keys(owner)
    name = base64.b64encode(key) if flags.endswith(b"b") else key
    assert outage.client.ask(b"ms %s 1%s\r\nx\r\n" % (name, flags)).startswith(b"HD")
    assert 570 < seconds_left(stand_in.server, key) <= 600


def test_a_stand_ins_own_keys_keep_their_lifetimes(outage):
    stand_in = outage.links[1]
    key = outage.keys(stand_in, 2)[1]
    outage.client.set(key, b"x")
    assert seconds_left(stand_in.server, key) == -1


def test_failover_ttl_is_a_minute_unless_it_is_off_and_ends_with_the_outage(rig):
    site = Site(rig)
    owner, stand_in = site.links
    [key] = site.keys(owner)
    site.lose(owner)
    site.client.set(key, b"x")
    assert 30 < seconds_left(stand_in.server, key) <= 60

    site.reload(failover_ttl="off")
    site.client.set(key, b"x")
    assert seconds_left(stand_in.server, key) == -1

    site.reload()
    site.regain(owner)
    site.client.set(key, b"x")
    assert seconds_left(owner.server, key) == -1


# CAS tokens

SHOWING = [b"gets K", b"gats 0 K", b"mg K c", b"mg K k v c Oc1", b"me K"]
SHOWING += [b"ms K 1 c\r\n1", b"ma K c v"]
TAKING = {
    b"cas K 0 0 1 #\r\n1": (b"STORED", b"EXISTS"),
    b"ms K 1 C#\r\n1": (b"HD", b"EX"),
    b"ms K 1 MA C#\r\n1": (b"HD", b"EX"),
    b"ma K C#": (b"HD", b"EX"),
    b"md K C#": (b"HD", b"EX"),
}


def run(peer, command, key, token=0):
    return peer.exchange(command.replace(b"K", key).replace(b"#", b"%d" % token) + b"\r\n")


def token_of(peer, key, command=b"gets K"):
    return int(re.search(rb"(?:^VALUE \S+ \d+ \d+ | c| cas=)(\d+)", run(peer, command, key))[1])


@pytest.mark.needs("delete_by_cas")
@pytest.mark.parametrize("home", [0, 1], ids=["on a stand-in", "on its owner"])
def test_a_token_from_any_command_works_once_in_any_other(outage, home):
    proxy, key = outage.proxy, outage.keys(outage.links[home], 4)[3]
    for showing in SHOWING:
        for taking, (accepted, refused) in TAKING.items():
            proxy.store({key: b"1"})
            token = token_of(proxy, key, showing)
            assert token == token_of(proxy, key) != token_of(outage.links[1].server, key)
            assert run(proxy, taking, key, token).split() == [accepted], (showing, taking)
            proxy.store({key: b"1"})
            assert run(proxy, taking, key, token).split() == [refused], (showing, taking)


@pytest.mark.needs("delete_by_cas")
def test_a_token_never_matches_the_same_number_on_another_server(rig):
    site = Site(rig)
    owner, stand_in = site.links
    [key] = site.keys(owner)

    def write_until_numbered(link, number):
        for _ in range(number):
            site.client.set(key, b"1")
            if token_of(link.server, key) == number:
                return token_of(site.proxy, key)
        pytest.fail("the server passed that number")

    def assert_refused(token):
        for taking, (_, refused) in TAKING.items():
            assert run(site.proxy, taking, key, token).split() == [refused], taking

    owners_token = write_until_numbered(owner, 5)
    site.lose(owner)
    write_until_numbered(stand_in, 5)
    assert_refused(owners_token)

    stand_ins_token = write_until_numbered(stand_in, 10)
    site.regain(owner)
    write_until_numbered(owner, 10)
    assert_refused(stand_ins_token)


def test_tokens_fit_a_double_and_are_alike_on_two_proxies(rig):
    servers = rig.servers(5)
    first = rig.proxy([{"address": s.address, "name": f"n{s.port}"} for s in servers])
    for server in servers:
        [key] = first.keys_on(server)
        first.store({key: b"1"})
        token = token_of(first, key)
        second = rig.proxy([server])
        assert token == token_of(second, key) < 2**53
        assert run(second, b"cas K 0 0 1 #\r\n2", key, token) == b"STORED\r\n"


@pytest.mark.needs("meta")
def test_a_server_without_cas_numbers_shows_zero(rig):
    proxy = rig.proxy([rig.memcached(options=["-C"])])
    proxy.store({b"k": b"1"})
    assert token_of(proxy, b"k") == token_of(proxy, b"k", b"mg K c") == 0
