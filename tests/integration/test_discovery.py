"""`discover` and `discover_srv`, with a real dnsmasq as the resolver."""

import json
import socket
import socketserver
import subprocess
from types import SimpleNamespace

import pytest
import yaml
from harness import PATIENCE, accepts, in_background, pool, storage, wait_until
from harness.admin import Metrics, fetch
from harness.wire import endpoint

NAME = "cache.test"
SERVICE = "_memcache._tcp.cache.test"
KEYS = [b"key:%d" % n for n in range(200)]


def ips(*numbers):
    return [f"127.0.0.{number}" for number in numbers]


def srv(targets):
    """dnsmasq's options for targets written as host:port."""
    return [f"--srv-host={SERVICE},{target.replace(':', ',')}" for target in targets]


@pytest.fixture
def port(rig):
    return rig.ports.take()


@pytest.fixture
def entry(port):
    return {"discover": f"{NAME}:{port}"}


@pytest.fixture
def at(port):
    return lambda *numbers: [f"{ip}:{port}" for ip in ips(*numbers)]


@pytest.fixture
def run(rig):
    def run(*words):
        command = [rig.binary, *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)

    return run


@pytest.fixture
def write(rig):
    def write(servers, dns, name="file.yaml", **config):
        path = rig.directory / name
        config = {"resolver": dns.address, "pools": {"main": pool(servers)}, **config}
        path.write_text(yaml.safe_dump(config))
        return path

    return write


def start(rig, dns, servers, **settings):
    pools = {"main": pool(servers, **settings)}
    return rig.proxy(pools=pools, resolver=dns.address, admin=rig.address())


def status(proxy):
    return json.loads(fetch(proxy.config["admin"], "/status.json").text)["pools"]["main"]


def members(proxy):
    return [server["address"] for server in status(proxy)["servers"]]


def failures(proxy):
    return Metrics(proxy.config["admin"]).total("dns_failures_total")


def homes(proxy, servers, value):
    """Writes every key, and returns the address of the server that then has it."""
    proxy.store(dict.fromkeys(KEYS, value))
    return {
        key: server.address
        for server in servers
        for key, found in server.fetch(KEYS).items()
        if found == value
    }


# Placement


@pytest.mark.parametrize("scheme", ["ring", "twemproxy-modula"])
def test_addresses_are_placed_as_if_listed_in_order(rig, entry, at, port, scheme):
    addresses = [*at(2, 3, 10), f"[::1]:{port}"]
    servers = [rig.memcached(address) for address in addresses]
    proxy = start(rig, rig.dns({NAME: ["::1", *ips(10, 2, 3)]}), [entry], placement=scheme)
    listed = rig.proxy(pools={"main": pool(addresses, placement=scheme)})
    assert members(proxy) == addresses
    assert homes(proxy, servers, b"x") == listed.locate(KEYS) == proxy.locate(KEYS)


def test_targets_are_placed_as_if_listed_by_name(rig):
    servers = {f"c-{n}.test:{s.port}": s for n, s in zip((1, 2, 10), rig.servers(3))}
    hosts = {target.partition(":")[0]: ips(1) for target in servers}
    dns = rig.dns(hosts, srv(sorted(servers)))
    proxy = start(rig, dns, [{"discover_srv": SERVICE}])
    owners = rig.proxy(servers, resolver=dns.address).locate(KEYS)
    assert members(proxy) == list(servers)
    expected = {key: servers[owner].address for key, owner in owners.items()}
    assert homes(proxy, servers.values(), b"x") == expected
    assert proxy.locate(KEYS) == owners


def test_a_record_that_denies_the_service_is_no_server(rig):
    dns = rig.dns({}, [f"--srv-host={SERVICE}"])
    proxy = start(rig, dns, [{"discover_srv": SERVICE}])
    proxy.wait_for_log("has no SRV record")
    assert members(proxy) == []


def test_a_target_that_is_replaced_by_another_is_seen(rig, port):
    hosts = {"a.test": ips(1), "b.test": ips(2)}
    dns = rig.dns(hosts, srv([f"a.test:{port}"]))
    proxy = start(rig, dns, [{"discover_srv": SERVICE}])
    dns.restart(hosts, *srv([f"b.test:{port}"]))
    proxy.wait_for_log(f"discovered: pool main: added b.test:{port}")


def test_a_short_name_is_completed_by_the_search_list_as_in_a_pod(rig):
    target = f"c.test:{rig.memcached().port}"
    dns = rig.dns({"c.test": ips(1)}, srv([target]))
    wrapper = ["env", "LOCALDOMAIN=test", "RES_OPTIONS=ndots:5"]
    servers = [{"discover_srv": SERVICE.removesuffix(".test")}]
    proxy = rig.proxy(servers, wrapper, resolver=dns.address, admin=rig.address())
    assert members(proxy) == [target]
    proxy.store({b"k": b"x"})


@pytest.mark.parametrize("kind", ["discover", "discover_srv"])
def test_200_records_all_become_servers(rig, entry, port, kind):
    hosts = {f"c-{n}.test": ips(n) for n in range(1, 201)}
    rig.memcached(f"127.0.0.1:{port}", [f"-l{ip}" for ip in ips(*range(2, 201))])
    wait_until(lambda: accepts(f"127.0.0.200:{port}"), "its last address")
    dns = rig.dns({NAME: ips(*range(1, 201)), **hosts}, srv(f"{host}:{port}" for host in hosts))
    servers = [entry if kind == "discover" else {kind: SERVICE}]
    proxy = start(rig, dns, servers, placement={"scheme": "ring", "points": 16})

    def resolved():
        return [server["resolved"] for server in status(proxy)["servers"]]

    wait_until(lambda: resolved() == [f"127.0.0.{n}:{port}" for n in range(1, 201)], "200 servers")
    proxy.store(dict.fromkeys(KEYS, b"x"))


def test_a_server_counts_once_and_our_listener_never(rig, entry, at):
    [listener, first, second] = at(1, 2, 3)
    servers = [entry, {"address": second, "weight": 3}, {**entry, "weight": 2}]
    dns = rig.dns({NAME: ips(1, 2, 3)})
    proxy = rig.proxy(servers, listen=listener, resolver=dns.address, admin=rig.address())
    weights = [(server["address"], server["weight"]) for server in status(proxy)["servers"]]
    assert weights == [(first, 1), (second, 3)]
    proxy.wait_for_log(f"warning .*leaves out {listener}.*own listener")


# Changes


@pytest.mark.threaded
def test_a_server_joins_and_one_that_leaves_keeps_its_place_until_it_returns(rig, entry, at):
    servers = [rig.memcached(address) for address in at(1, 2, 3)]
    last = servers[2].address
    dns = rig.dns({NAME: ips(1, 2)})
    # Under this scheme, a change of the list would move the others' keys too.
    proxy = start(rig, dns, [entry], placement="twemproxy-modula")

    dns.publish({NAME: ips(3, 2, 1)})
    proxy.wait_for_log(f"discovered: pool main: added {last}; ")
    before = homes(proxy, servers, b"1")
    assert before == proxy.locate(KEYS) and last in before.values()

    dns.publish({NAME: ips(1, 2)})
    proxy.wait_for_log(f"discovered: pool main: lost {last}$")
    during = homes(proxy, servers, b"2")
    assert {before[key] for key in KEYS if during[key] != before[key]} == {last}
    assert last not in during.values()

    dns.publish({NAME: ips(1, 2, 3)})
    proxy.wait_for_log(f"discovered: pool main: regained {last}$")
    assert set(proxy.fetch(KEYS).values()) == {b"2"}
    assert homes(proxy, servers, b"3") == before


def test_an_earlier_owner_that_leaves_dns_is_not_shown_as_removed(rig, entry, at):
    servers = [rig.memcached(address) for address in at(1, 2)]
    dns = rig.dns({NAME: ips(1)})
    proxy = start(rig, dns, [entry])
    dns.publish({NAME: ips(1, 2)})
    proxy.wait_for_log("discovered: pool main: added .*handed over")
    dns.publish({NAME: ips(2)})
    proxy.wait_for_log(f"discovered: pool main: lost {servers[0].address}$")

    page = json.loads(fetch(proxy.config["admin"], "/status.json").text)
    assert page["pools"]["main"]["servers"][0]["state"] == "leaving"
    assert [owner["removed"] for owner in page["earlier_owners"]] == [False]


def test_a_server_leaves_the_ring_after_its_grace_period(rig, entry, at):
    servers = [rig.memcached(address) for address in at(1, 2)]
    dns = rig.dns({NAME: ips(1, 2)})
    proxy = start(rig, dns, [entry], discover_grace="500ms")
    dns.publish({NAME: ips(1)})
    proxy.wait_for_log(f"discovered: pool main: lost {servers[1].address}$")
    dns.freeze()
    proxy.wait_for_log(f"discovered: pool main: removed {servers[1].address}; ")
    assert homes(proxy, servers, b"x") == dict.fromkeys(KEYS, servers[0].address)


@pytest.mark.threaded
def test_a_target_that_returns_at_another_address_has_its_old_place(rig, at, port):
    stays, old, new = servers = [rig.memcached(address) for address in at(1, 2, 3)]
    targets = [f"c-0.test:{port}", f"c-1.test:{port}"]
    dns = rig.dns({"c-0.test": ips(1), "c-1.test": ips(2)}, srv(targets))
    proxy = start(rig, dns, [{"discover_srv": SERVICE}])
    before = homes(proxy, servers, b"1")

    dns.restart({"c-0.test": ips(1)}, *srv(targets[:1]))
    proxy.wait_for_log(f"discovered: pool main: lost {targets[1]}$")
    assert set(homes(proxy, servers, b"2").values()) == {stays.address}

    dns.restart({"c-0.test": ips(1), "c-1.test": ips(3)}, *srv(targets))
    proxy.wait_for_log(f"discovered: pool main: regained {targets[1]}$")
    wait_until(lambda: status(proxy)["servers"][1]["resolved"] == new.address, "the new address")
    moved = {old.address: new.address, stays.address: stays.address}
    assert homes(proxy, servers, b"3") == {key: moved[home] for key, home in before.items()}


def test_srv_records_are_asked_for_when_their_ttl_ends(rig, port):
    records = [*srv([f"c.test:{port}"]), "--host-record=c.test,127.0.0.1,0"]
    dns = rig.dns({}, ["--log-queries", "--local-ttl=600", *records])
    start(rig, dns, [{"discover_srv": SERVICE}])
    wait_until(lambda: dns.queries("A", "c.test") >= 3, "two more queries")
    assert dns.queries("SRV", SERVICE) == 1


def test_an_srv_answer_whose_ttl_cannot_be_read_is_used_and_asked_for_again(rig, port):
    """c-ares lets bytes after the records pass, and libresolv does not."""
    records = [*srv([f"c.test:{port}"]), "--host-record=c.test,127.0.0.1"]
    dns = rig.dns({}, ["--log-queries", "--local-ttl=600", *records])
    server = rig.memcached(f"127.0.0.1:{port}")

    class Padder(socketserver.BaseRequestHandler):
        def handle(self):
            query, near = self.request
            with socket.socket(type=socket.SOCK_DGRAM) as far:
                far.settimeout(PATIENCE)
                far.sendto(query, endpoint(dns.address)[1])
                near.sendto(far.recv(4096) + b"\0", self.client_address)

    with socketserver.UDPServer(("127.0.0.1", 0), Padder) as padder:
        in_background(padder.serve_forever, 0.01)
        resolver = SimpleNamespace(address="%s:%d" % padder.server_address)
        proxy = start(rig, resolver, [{"discover_srv": SERVICE}])
        wait_until(lambda: dns.queries("SRV", SERVICE) >= 2, "another query")
        proxy.store({b"k": b"v"})
        padder.shutdown()
    assert server.fetch([b"k"]) == {b"k": b"v"}


# Failures


@pytest.mark.parametrize("fault", ["empty", "dead"])
def test_the_last_good_servers_stay_when_a_lookup_fails(rig, entry, at, fault):
    servers = [rig.memcached(address) for address in at(1, 2)]
    dns = rig.dns({NAME: ips(1, 2)})
    proxy = start(rig, dns, [entry], discover_grace="0s")
    before = homes(proxy, servers, b"1")
    dns.publish({}) if fault == "empty" else dns.kill()
    proxy.wait_for_log(f"warning .*cannot resolve {NAME}: .*keeps its last servers")
    assert failures(proxy) >= 1
    assert homes(proxy, servers, b"2") == before


def test_a_family_goes_when_it_has_no_records_and_not_when_its_query_fails(rig, entry, at, port):
    ipv6 = f"[::1]:{port}"
    # With no server to pass it to, dnsmasq refuses a query that its hosts do not answer.
    dns = rig.dns({NAME: ["::1", *ips(1)]}, [f"--server=/{NAME}/#"])
    proxy = start(rig, dns, [entry], discover_grace="0s")
    dns.publish({NAME: ["::1"]})
    proxy.wait_for_log(f"cannot resolve {NAME}")
    assert members(proxy) == [*at(1), ipv6]

    dns.restart({NAME: ["::1"]})
    wait_until(lambda: members(proxy) == [ipv6], "the IPv4 server to go")


def test_a_pool_has_no_servers_until_its_first_answer(rig, entry, at):
    server = rig.memcached(*at(1))
    dns = rig.dns({})
    proxy = start(rig, dns, [entry])
    client = proxy.connect()
    assert client.get(b"k") is None
    assert client.ask(storage(b"k", b"x")).startswith(b"SERVER_ERROR ")
    assert client.ask(b"flush_all\r\n").startswith(b"SERVER_ERROR ")
    assert (members(proxy), status(proxy)["ring"]) == ([], None)
    assert failures(proxy) >= 1

    dns.publish({NAME: ips(1)})
    proxy.wait_for_log("discovered: ")
    client.set(b"k", b"x")
    assert server.fetch([b"k"]) == {b"k": b"x"}


def test_servers_past_the_limit_of_points_are_not_taken(rig, entry, at):
    dns = rig.dns({NAME: ips(1, 2)})
    proxy = start(rig, dns, [{**entry, "weight": 21}])
    dns.publish({NAME: ips(*range(1, 201))})
    proxy.wait_for_log("warning .*pool main cannot take the 200 servers")
    assert members(proxy) == at(1, 2)

    proxy.config["pools"]["main"]["servers"] = [{**entry, "weight": 4000}]
    proxy.write()
    assert "past their limits" in proxy.hang_up()
    assert members(proxy) == at(1, 2)


# Reloads


@pytest.mark.threaded
def test_a_reload_keeps_what_is_known_while_the_resolver_is_silent(rig, entry, at):
    servers = [rig.memcached(address) for address in at(1, 2, 3)]
    dns = rig.dns({NAME: ips(1, 2, 3)})
    proxy = start(rig, dns, [entry])
    dns.publish({NAME: ips(1, 2)})
    proxy.wait_for_log("discovered: pool main: lost ")
    before = homes(proxy, servers, b"1")
    dns.freeze()

    logged = proxy.reload_servers([entry])
    assert "nothing changed" in logged and "discovered" not in logged
    assert members(proxy) == at(1, 2, 3)
    assert homes(proxy, servers, b"2") == before

    proxy.reload_servers([entry], discover_grace="0s")
    assert members(proxy) == at(1, 2)


def test_a_reload_can_add_and_drop_an_entry(rig, entry, at):
    listed, found = [rig.memcached(address) for address in at(1, 2)]
    proxy = start(rig, rig.dns({NAME: ips(2)}), [listed])
    assert f"added {found.address}" in proxy.reload_servers([listed, entry])
    assert members(proxy) == at(1, 2)
    assert f"removed {found.address}" in proxy.reload_servers([listed])
    assert members(proxy) == at(1)


# Subcommands


def test_only_what_needs_a_pools_servers_asks_dns(rig, run, write, entry, at):
    dns = rig.dns({NAME: ips(2)}, ["--log-queries"])
    pools = {"main": pool(at(1)), "found": pool([entry])}
    path = write([], dns, pools=pools, routes=[{"prefix": "f:", "pool": "found"}])
    assert run("check", "-c", path).stdout.endswith("2 pools, 1 server, 1 name to discover by\n")
    assert run("locate", "-c", path, "k").stdout == f"k\tmain\t{at(1)[0]}\n"
    assert run("locate", "-c", path, "k", "f:1", "f:2").stdout.split()[2::3] == at(1, 2, 2)
    assert wait_until(lambda: dns.queries("A", NAME), "the query") == 1


def test_check_ring_and_plan_see_the_discovered_servers(rig, run, write, entry, at):
    rig.memcached(*at(1))
    dns = rig.dns({NAME: ips(1, 2)})
    found, listed = write([entry], dns), write(at(1, 2), dns, "listed.yaml")
    checked = run("check", "-c", found, "--connect")
    assert checked.returncode == 1
    assert f"{at(1)[0]}: version " in checked.stdout and f"{at(2)[0]}: FAILED" in checked.stdout
    assert run("ring", "-c", found, "--json").stdout == run("ring", "-c", listed, "--json").stdout
    assert json.loads(run("plan", listed, found, "--json").stdout)["pools"]["main"]["moved"] == 0


@pytest.mark.parametrize("words", ["check --connect -c", "locate a b -c", "ring -c", "detect -c"])
def test_a_subcommand_fails_if_a_name_gives_no_servers(rig, run, write, entry, words):
    result = run(*words.split(), write([entry], rig.dns({})))
    assert result.returncode == 1
    assert result.stderr.count(f"cannot discover the servers of pool main at {NAME}: ") == 1


def test_a_subcommand_says_why_it_cannot_use_the_records(rig, run, write, entry, at):
    dns = rig.dns({NAME: ips(1)})
    result = run("ring", "-c", write([entry], dns, listen=at(1)))
    assert result.returncode == 1
    assert "own listener\nmcring: pool main has no servers" in result.stderr

    result = run("ring", "-c", write([entry | {"weight": 3000}], rig.dns({NAME: ips(1, 2)})))
    assert result.returncode == 1
    assert "cannot take the 2 servers" in result.stderr and "cannot build" in result.stderr


@pytest.mark.parametrize(
    "mistake, lacking", [({"discover_srv": NAME}, "SRV"), ({"discover": SERVICE}, "A or AAAA")]
)
def test_a_name_with_the_other_kind_of_record_says_so(rig, run, write, mistake, lacking):
    dns = rig.dns({NAME: ips(1)}, srv([f"{NAME}:1"]))
    result = run("ring", "-c", write([mistake], dns))
    assert result.stderr.endswith(f": the name has no {lacking} record\n")


@pytest.mark.parametrize(
    "entry, cause",
    [
        ("{discover: 127.0.0.1}", "only a name in DNS"),
        ("{discover: /run/a.sock}", "only a name in DNS"),
        ("{discover: 'a.test:0'}", "the port is not"),
        ("{discover: }", "'discover' has no value"),
        ("{discovr: a.test}", "'discover'"),
        ("{discover_srv: 'a.test:1'}", "SRV records give the ports"),
        ("{discover: a.test, name: a}", "cannot share a name"),
        ("{discover: a.test, address: b.test}", "only one of"),
        ("{discover: a.test, discover_srv: b.test}", "only one of"),
    ],
)
def test_a_bad_entry_draws_one_error(run, tmp_path, entry, cause):
    path = tmp_path / "bad.yaml"
    path.write_text(f"pools:\n  main:\n    servers: [{entry}]\n")
    result = run("check", "-c", path)
    [error] = result.stderr.splitlines()
    assert result.returncode == 1 and error.startswith(f"{path}:3:") and cause in error
