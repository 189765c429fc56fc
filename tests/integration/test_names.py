"""Servers given by host name, with a real dnsmasq as the resolver."""

import subprocess
import time

import pytest
from harness import storage, wait_until

LOOPBACK = ["127.0.0.1"]


def named(server, name="cache.test"):
    return f"{name}:{server.port}"


def wait_until_stored(client, key):
    wait_until(lambda: client.ask(storage(key, b"x")) == b"STORED\r\n", "the name to resolve")


@pytest.mark.parametrize(("family", "ip"), [("ipv4", "127.0.0.1"), ("ipv6", "::1")])
def test_a_name_that_resolves_serves_the_first_request(rig, family, ip):
    server = rig.memcached(rig.address(family))
    dns = rig.dns({"cache.test": [ip]})
    rig.proxy([named(server)], resolver=dns.address).store({b"k": b"x"})
    assert server.fetch([b"k"]) == {b"k": b"x"}


def test_localhost_needs_no_dns_record(rig):
    server = rig.memcached()
    rig.proxy([named(server, "localhost")], resolver=rig.dns({}).address).store({b"k": b"x"})
    assert server.fetch([b"k"]) == {b"k": b"x"}


def test_an_alias_is_followed(rig):
    server = rig.memcached()
    dns = rig.dns({"real.test": LOOPBACK}, ["--cname=cache.test,real.test"])
    rig.proxy([named(server)], resolver=dns.address).store({b"k": b"x"})
    assert server.fetch([b"k"]) == {b"k": b"x"}


def test_the_resolver_may_have_an_ipv6_address(rig):
    dns = rig.dns({"cache.test": LOOPBACK}, ["--listen-address=::1"])
    resolver = dns.address.replace("127.0.0.1", "[::1]")
    rig.proxy([named(rig.memcached())], resolver=resolver).store({b"k": b"x"})


def test_a_name_that_leads_to_the_proxy_itself_is_not_used(rig):
    port, dns = rig.ports.take(), rig.dns({"cache.test": LOOPBACK})
    proxy = rig.proxy([f"cache.test:{port}"], listen=f"127.0.0.1:{port}", resolver=dns.address)
    proxy.wait_for_log("is this proxy's own listener")
    assert proxy.fetch([b"k"]) == {}


def test_keys_are_placed_by_the_name_as_written(rig):
    servers = {named(server): server for server in rig.servers(3)}
    proxy = rig.proxy(servers, resolver=rig.dns({"cache.test": LOOPBACK}).address)
    keys = [b"key:%d" % n for n in range(200)]
    proxy.store(dict.fromkeys(keys, b"x"))
    owners = {key: name for name, server in servers.items() for key in server.fetch(keys)}
    assert owners == proxy.locate(keys)


def test_a_name_that_does_not_resolve_yet_costs_only_its_keys_until_it_does(rig):
    late, other = rig.servers(2)
    dns = rig.dns({})
    proxy = rig.proxy([named(late), other], resolver=dns.address)
    [late_key], [other_key] = proxy.keys_on(named(late)), proxy.keys_on(other)
    client = proxy.connect()

    proxy.wait_for_log(r"(warning|error) .*cache\.test")
    client.set(other_key, b"x")
    assert client.get_many([late_key, other_key]) == {other_key: b"x"}
    assert client.ask(storage(late_key, b"x")).startswith(b"SERVER_ERROR ")

    dns.publish({"cache.test": LOOPBACK})
    wait_until_stored(client, late_key)
    assert late.fetch([late_key]) == {late_key: b"x"}


def test_a_reload_can_add_a_name_that_resolves_or_one_that_does_not_yet(rig):
    first, known, late = rig.servers(3)
    dns = rig.dns({"cache.test": LOOPBACK})
    proxy = rig.proxy([first], resolver=dns.address)
    client = proxy.connect()

    proxy.reload_servers([first, named(known), named(late, "late.test")])
    client.set(proxy.keys_on(named(known))[0], b"x")

    dns.publish({"cache.test": LOOPBACK, "late.test": LOOPBACK})
    wait_until_stored(client, proxy.keys_on(named(late, "late.test"))[0])
    assert (len(known.keys()), len(late.keys())) == (1, 1)


def test_a_silent_resolver_stops_neither_the_start_nor_requests(rig):
    late, other = rig.servers(2)
    dns = rig.dns({"cache.test": LOOPBACK})
    dns.freeze()
    proxy = rig.proxy([named(late), other], resolver=dns.address)
    [late_key], [other_key] = proxy.keys_on(named(late)), proxy.keys_on(other)
    client = proxy.connect()

    client.set(other_key, b"x")
    for _ in range(100):
        assert client.get_many([late_key, other_key]) == {other_key: b"x"}

    dns.thaw()
    wait_until_stored(client, late_key)


def test_a_reload_keeps_known_addresses_while_the_resolver_is_silent(rig):
    known, late = rig.servers(2)
    dns = rig.dns({"cache.test": LOOPBACK})
    proxy = rig.proxy([named(known)], resolver=dns.address)
    dns.freeze()

    proxy.reload_servers([named(known), named(late, "late.test")])

    proxy.store({proxy.keys_on(named(known))[0]: b"x"})
    assert known.stat("curr_items") == 1


def test_a_reload_can_change_the_resolver(rig):
    server = rig.memcached()
    proxy = rig.proxy([named(server)], resolver=rig.dns({}).address)
    proxy.reload(resolver=rig.dns({"cache.test": LOOPBACK}).address)
    wait_until_stored(proxy.connect(), b"k")
    assert server.fetch([b"k"]) == {b"k": b"x"}


def test_a_reload_rereads_resolv_conf(rig):
    """The proxy has a mount namespace, in which a file of the test stands in for the system's."""
    conf = rig.directory / "resolv.conf"
    conf.write_text("nameserver 127.0.0.1\nsearch old.test\n")
    script = 'mount --bind "$0" /etc/resolv.conf; exec "$@"'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script, str(conf)]
    if subprocess.run([*wrapper, "true"], capture_output=True).returncode != 0:
        pytest.skip("no mount namespace can be made")
    dns = rig.dns({"cache.old.test": LOOPBACK, "cache.new.test": ["127.0.0.2"]})
    proxy = rig.proxy([named(rig.memcached(), "cache")], wrapper=wrapper, resolver=dns.address)
    wait_until_stored(proxy.connect(), b"k")

    conf.write_text("nameserver 127.0.0.1\nsearch new.test\n")
    proxy.reload()

    proxy.wait_for_log("cache has moved to 127.0.0.2$")


def test_a_reload_asks_again_for_a_name_whose_ttl_is_long(rig):
    """Left to itself, c-ares 1.31 or later would answer from its cache."""
    dns = rig.dns({"cache.test": LOOPBACK}, ["--local-ttl=3600"])
    proxy = rig.proxy([named(rig.memcached())], resolver=dns.address)
    wait_until_stored(proxy.connect(), b"k")

    dns.publish({"cache.test": ["127.0.0.2"]})
    proxy.reload()

    proxy.wait_for_log("cache.test has moved to 127.0.0.2$")


@pytest.mark.threaded
def test_a_name_follows_its_address_and_keeps_its_keys(rig):
    old, other = rig.servers(2)
    new = rig.memcached(f"127.0.0.2:{old.port}")
    dns = rig.dns({"cache.test": LOOPBACK})
    proxy = rig.proxy([named(old), other], resolver=dns.address)
    keys, other_keys = proxy.keys_on(named(old), 20), proxy.keys_on(other, 20)
    proxy.store(dict.fromkeys(other_keys, b"x"))

    dns.publish({"cache.test": ["127.0.0.2"]})

    proxy.wait_for_log("cache.test has moved to 127.0.0.2$")

    def reaches_new():
        proxy.store({keys[0]: b"x"})
        return new.fetch(keys)

    wait_until(reaches_new, "the new address")
    proxy.store(dict.fromkeys(keys, b"y"))
    assert new.fetch(keys + other_keys) == dict.fromkeys(keys, b"y")
    assert proxy.fetch(other_keys) == dict.fromkeys(other_keys, b"x")


def test_a_name_is_asked_for_when_its_ttl_ends_and_at_most_every_second(rig):
    records = ["--host-record=slow.test,127.0.0.1,600", "--host-record=fast.test,127.0.0.1,0"]
    dns = rig.dns({}, ["--log-queries", *records])
    servers = [named(rig.memcached(), name) for name in ("slow.test", "fast.test")]
    started = time.monotonic()
    rig.proxy(servers, resolver=dns.address)
    wait_until(lambda: dns.queries("A", "fast.test") >= 3, "two more queries")
    assert time.monotonic() - started > 1.9
    assert dns.queries("A", "slow.test") == 1
