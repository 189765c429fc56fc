"""An outage whose writes overflow the journals costs the healthy servers none of their own keys."""

import json

import pytest
from harness import storage, wait_until
from harness.admin import fetch
from harness.resize import NO_CRAWLER, numbered
from harness.site import Site

# About a dozen keys.
JOURNAL = {"journal": "1KB"}


def is_purged(proxy):
    status = json.loads(fetch(proxy.config["admin"], "/status.json").text)
    servers = status["pools"]["main"]["servers"]
    return not any(server["purge_pending"] or server["stale_keys"] for server in servers)


def missing(proxy, items):
    keys, found = list(items), {}
    for first in range(0, len(keys), 200):
        found |= proxy.fetch(keys[first:first + 200])
    return [key for key in keys if found.get(key) != items[key]]


def regain(proxy, link):
    """The log is a moment ahead of the workers, and a reload queues behind that change."""
    since = len(proxy.log())
    link.listen()
    proxy.wait_for_log(f"server {link.address} is back ", since)
    proxy.reload()


@pytest.mark.needs("dump")
def test_the_healthy_servers_keep_their_own_keys(rig):
    link, healthy = rig.relay(rig.memcached()), rig.servers(2)
    limits = JOURNAL | {"sweep_rate": 1000000}
    proxy = rig.proxy([link, *healthy], admin=rig.address(), limits=limits)
    items = numbered(60000, prefix=b"own")
    own = {key: items[key] for key, at in proxy.locate(list(items)).items() if at != link.address}
    proxy.store(own)
    link.refuse()
    proxy.wait_for_log(f"server {link.address} is out: ")
    proxy.reload()

    # A bitmap of this many guests matches about ten of the other keys by chance.
    owners = proxy.locate([b"%d" % n for n in range(210000)])
    guests = [key for key, at in owners.items() if at == link.address]
    proxy.exchange(b"".join(storage(key, b"", tail=b" noreply") for key in guests))

    assert missing(proxy, own) == []
    assert sum(server.stat("curr_items") for server in healthy) >= len(own) + len(guests)
    regain(proxy, link)
    assert missing(proxy, own) == []
    wait_until(lambda: is_purged(proxy), "the purges")
    assert missing(proxy, own) == []


class Outage(Site):
    """The first of three servers is out, and the others have more `guests` than they can list."""

    def __init__(self, rig, options=()):
        super().__init__(rig, 3, options, admin=rig.address(), limits=JOURNAL)
        self.dead, *self.healthy = self.links
        self.guests = self.keys(self.dead, 300)
        self.own = {key: b"own" for link in self.healthy for key in self.keys(link, 300)}
        self.proxy.store(self.own | dict.fromkeys(self.guests, b"before"))
        self.lose(self.dead)
        self.write(b"guest")
        assert sum(len(link.server.fetch(self.guests)) for link in self.healthy) == 300

    def write(self, value):
        self.proxy.store(dict.fromkeys(self.guests, value))

    def values(self):
        return set(self.proxy.fetch(self.guests).values())

    def assert_own_keys_are_kept(self):
        assert self.proxy.fetch(list(self.own)) == self.own


# Without a crawler no purge ends, so the old guests are sure to be there still.
EITHER_WAY = pytest.mark.parametrize("options", [(), NO_CRAWLER], ids=["purged", "never purged"])


def test_guests_are_served_while_the_outage_lasts(rig):
    outage = Outage(rig)
    assert outage.proxy.fetch(outage.guests) == dict.fromkeys(outage.guests, b"guest")


@EITHER_WAY
def test_no_guest_of_one_outage_is_served_in_the_next(rig, options):
    outage = Outage(rig, options)
    regain(outage.proxy, outage.dead)
    assert outage.values() == set()
    outage.write(b"at home")

    outage.lose(outage.dead)

    assert outage.values() == set()
    outage.write(b"guest again")
    assert outage.values() <= {b"guest again"}
    outage.assert_own_keys_are_kept()


@EITHER_WAY
@pytest.mark.parametrize("is_out", [False, True], ids=["while it is back", "while it is out again"])
def test_no_old_guest_is_served_once_its_owner_is_removed(rig, options, is_out):
    outage = Outage(rig, options)
    regain(outage.proxy, outage.dead)
    outage.write(b"at home")
    if is_out:
        outage.lose(outage.dead)

    outage.reload(outage.healthy)

    assert outage.values() <= {b"at home"}
    outage.assert_own_keys_are_kept()


@EITHER_WAY
def test_removing_the_dead_server_brings_back_no_value_from_before_the_outage(rig, options):
    outage = Outage(rig, options)
    deleted = outage.guests[::2]
    outage.proxy.exchange(b"".join(b"delete %s\r\n" % key for key in deleted))

    outage.reload(outage.healthy)
    regain(outage.proxy, outage.dead)

    assert outage.proxy.fetch(deleted) == {}
    assert outage.values() <= {b"guest"}
    outage.assert_own_keys_are_kept()
