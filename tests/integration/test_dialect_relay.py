"""The relay that plays other versions of memcached. Each reply here is the real version's."""

import pytest
from harness import DIALECTS, Client, hit, storage, wait_until

pytestmark = pytest.mark.needs("1.6.18")


@pytest.mark.parametrize("version", DIALECTS)
def test_it_gives_its_version_and_leaves_values_alone(rig, version):
    server = rig.dialect(version)
    value = b"x\r\nVERSION 1.6.18\r\nSTAT version 1.6.18\r\nHD"
    replies = server.exchange(storage(b"k", value, tail=b" noreply") + b"get k\r\nversion\r\n")
    assert replies == hit(b"k", value) + b"END\r\nVERSION %s\r\n" % version.encode()
    assert server.commands == [b"set k 0 0 %d noreply" % len(value), b"get k", b"version"]
    with Client(server.address) as client:
        assert client.stats()["version"] == version


@pytest.mark.parametrize(
    "version, replies",
    [
        ("1.6.12", b"HD\r\n"),
        ("1.6.9", b"CLIENT_ERROR invalid flag\r\nOK\r\n"),
        ("1.5.22", b"CLIENT_ERROR invalid or duplicate flag\r\nOK\r\n"),
        ("1.4.39", b"ERROR\r\nOK\r\n"),
    ],
)
def test_an_old_version_runs_the_value_of_a_meta_set(rig, version, replies):
    server = rig.dialect(version)
    assert server.exchange(b"ms k 9 T0\r\nflush_all\r\n") == replies
    has_run = replies.endswith(b"OK\r\n")
    assert (b"flush_all" in server.verbs(), server.stat("cmd_flush")) == (has_run, has_run)


@pytest.mark.parametrize(
    "version, reply", [("1.6.24", b"HD\r\n"), ("1.6.12", b"EX \r\n"), ("1.6.9", b"EX \r\n")]
)
def test_a_delete_by_cas_number_fails_on_an_old_version(rig, version, reply):
    server = rig.dialect(version)
    server.store({b"k": b"v"})
    number = server.exchange(b"gets k\r\n").split()[4]
    assert server.exchange(b"md k C%s\r\n" % number) == reply


@pytest.mark.parametrize(
    "version, reply",
    [
        ("1.6.45", b"OK\r\nEND\r\n"),
        ("1.6.24", b"END\r\n"),
        ("1.5.22", b"BADCLASS invalid class id\r\n"),
        ("1.4.39", b"CLIENT_ERROR lru crawler disabled\r\n"),
    ],
)
def test_each_version_answers_a_dump_in_its_own_way(rig, version, reply):
    server = rig.dialect(version)

    def dump():
        """memcached's own crawl, which it starts by itself, makes it busy for a moment."""
        answer = server.exchange(b"lru_crawler metadump hash\r\n")
        return None if answer.startswith(b"BUSY") else answer

    assert wait_until(dump, "the crawler") == reply
