"""When a server goes out of service and comes back, and when it is not to blame."""

import time
from pathlib import Path

import pytest
from harness import Client, hit, pool, storage, wait_until
from harness.site import Site


def lines_with(proxy, words):
    return [line for line in proxy.log() if words in line]


def with_spare(rig, server, timeout):
    """Only `server` is probed with the short timeout."""
    spare = rig.memcached()
    main = pool([server], timeout=timeout, failover={"pool": "spare"})
    return rig.proxy(pools={"main": main, "spare": pool([spare])}, default_pool="main"), spare


def wait_until_stored_on(server, client, key):
    wait_until(lambda: client.ask(storage(key, b"x")) and server.fetch([key]), "a stored value")


@pytest.mark.parametrize("family", ["ipv4", "unix"])
def test_a_dead_server_is_noticed_with_no_request_and_no_timeout(rig, family):
    server = rig.memcached(rig.address(family))
    proxy, spare = with_spare(rig, server, "60s")
    server.kill()
    assert proxy.wait_for_log(f"{server.address} is out: ").endswith("; its keys fail over")
    wait_until_stored_on(spare, proxy.connect(), b"k")


def test_a_server_that_is_down_from_the_start_fails_over(rig):
    proxy, spare = with_spare(rig, rig.address(), "60s")
    proxy.wait_for_log("is out: Connection refused")
    wait_until_stored_on(spare, proxy.connect(), b"k")


def test_an_idle_server_that_freezes_is_noticed_by_probes(rig):
    server = rig.memcached()
    proxy, spare = with_spare(rig, server, "100ms")
    client = proxy.connect()
    server.freeze()

    proxy.wait_for_log(f"{server.address} is out: no reply")
    assert lines_with(proxy, " failed: ") == []
    wait_until_stored_on(spare, client, b"k")
    server.thaw()
    wait_until_stored_on(server, client, b"other")


@pytest.mark.threaded
def test_a_silent_server_costs_one_detection_and_is_then_sent_only_probes(rig):
    link = rig.relay(rig.memcached())
    proxy = rig.proxy([link], threads=2)
    link.wait_until_identified(proxy)
    clients = [proxy.connect(), proxy.connect()]
    # This could be too short for processes that have only just started.
    proxy.reload_servers([link], timeout="100ms")
    link.hold(requests=False)

    with Client(link.server.address) as observer:

        def has_been_probed(count):
            for client in clients:
                assert client.get(b"k") is None
            return int(observer.stats()["total_connections"]) >= count

        wait_until(lambda: has_been_probed(0) and lines_with(proxy, " is out: "), "the outage")
        connections = int(observer.stats()["total_connections"])
        wait_until(lambda: has_been_probed(connections + 3), "three more probes")
        assert int(observer.stats()["cmd_get"]) <= len(clients)
    assert len(lines_with(proxy, " is out: ")) == 1
    # A probe may have been the first to notice.
    assert len(lines_with(proxy, " failed: ")) <= 1


def test_three_failures_in_a_row_put_out_a_server_that_answers_its_probes(rig):
    server = rig.scripted()
    proxy, _ = with_spare(rig, server, "60s")
    client = proxy.connect()

    def serve(reply):
        client.send(b"get k\r\n")
        request = server.next_request()
        request.answer(reply)
        assert client.reply() == b"END\r\n"

    for reply in [b"junk\r\n", b"junk\r\n", b"END\r\n", b"junk\r\n", b"junk\r\n"]:
        serve(reply)
    proxy.reload()
    assert lines_with(proxy, " is out: ") == []
    serve(b"junk\r\n")
    proxy.wait_for_log("is out: requests to it keep failing")


def test_a_server_that_keeps_flapping_is_held_out_longer_each_time(rig):
    site = Site(rig)
    flapper = site.links[0]

    def seconds_to_return():
        start = time.monotonic()
        site.regain(flapper)
        return time.monotonic() - start

    site.lose(flapper)
    assert seconds_to_return() < 2
    site.lose(flapper)
    assert seconds_to_return() >= 1
    site.lose(flapper)

    first, second, third = lines_with(site.proxy, " is out: ")
    assert "flapping" not in first
    assert "must answer for 1s" in second
    assert "must answer for 2s" in third


def test_a_flapping_server_is_not_held_out_if_nothing_can_stand_in(rig):
    site = Site(rig, 1)
    for _ in range(6):  # Held out, it would take longer than a wait's patience.
        site.lose(site.links[0], fails_over=False)
        site.regain(site.links[0])
    assert [line.split("; ")[-1] for line in lines_with(site.proxy, " is out: ")] == [
        "its keys miss"
    ] * 6


def test_a_paused_proxy_blames_no_server(rig):
    """One server answers during the pause. The other was paused too, and answers just after it."""
    site = Site(rig)
    keys = [site.keys(link)[0] for link in site.links]
    site.proxy.store(dict.fromkeys(keys, b"x"))
    site.reload(timeout="1s")
    bystander = site.proxy.connect()
    assert bystander.ask(b"mn\r\n") == b"MN\r\n"
    for link in site.links:
        link.hold(requests=False)
    site.client.send(b"get %s\r\n" % b" ".join(keys))
    wait_until(lambda: all(link.is_holding(b"VALUE") for link in site.links), "both replies")

    site.proxy.freeze()
    site.links[0].release()
    time.sleep(1.1)
    site.proxy.thaw()
    for _ in range(2):  # The second turn comes after the timers of the first.
        assert bystander.ask(b"mn\r\n") == b"MN\r\n"
    site.links[1].release()

    assert site.client.reply() == b"".join(hit(key, b"x") for key in keys) + b"END\r\n"
    site.reload()
    assert lines_with(site.proxy, " failed: ") + lines_with(site.proxy, " is out: ") == []


def test_a_forgotten_connection_is_found_before_a_client_needs_it(rig):
    link = rig.relay(rig.memcached())
    link.server.store({b"k": b"x"})
    proxy = rig.proxy(pools={"main": pool([link], timeout="400ms")})
    client = proxy.connect()
    wait_until(lambda: client.get(b"k"), "a connection")
    since = len(proxy.log())

    link.forget()

    proxy.wait_for_log(f"{link.address} failed: no reply", since)
    proxy.wait_for_log(f"{link.address} (answers again|is back)", since)
    proxy.reload_servers([link])
    assert client.get(b"k") == b"x"


@pytest.mark.parametrize(("family", "table"), [("ipv4", "tcp"), ("ipv6", "tcp6")])
def test_an_idle_client_is_sent_a_keepalive_within_a_minute(rig, family, table):
    proxy, _ = rig.cluster(1, listen=rig.address(family))
    client = proxy.connect()
    assert client.ask(b"mn\r\n") == b"MN\r\n"
    ports = [f"{end[1]:04X}" for end in (client.socket.getpeername(), client.socket.getsockname())]

    def hundredths_to_keepalive():
        for row in map(str.split, Path("/proc/net", table).read_text().splitlines()):
            timer, _, due = row[5].partition(":")
            if [end[-4:] for end in row[1:3]] == ports and timer == "02":
                return int(due, 16)
        return None

    assert wait_until(hundredths_to_keepalive, "a keepalive timer") <= 6000
