"""The harness keeps mcring's own items and questions out of a test's way."""

import pytest
from harness import RESERVED, storage

OWN = RESERVED + b"own"


def test_a_scripted_server_keeps_own_items_as_memcached_does(rig):
    scripted, real = rig.scripted(), rig.memcached()
    cas = b"cas %s 7 0 1 %%d\r\nc\r\n" % OWN
    read = b"get %s\r\n" % OWN
    absent = read + cas % 1 + b"touch %s 0\r\ndelete %s\r\n" % (OWN, OWN)
    assert scripted.exchange(absent) == real.exchange(absent)
    for server in (scripted, real):
        assert server.exchange(storage(OWN, b"a", b"add")) == b"STORED\r\n"
    replies = []
    for server in (scripted, real):
        number = int(server.exchange(b"gets %s\r\n" % OWN).split()[4])
        requests = storage(OWN, b"b", b"add") + cas % number + cas % number + read
        replies.append(server.exchange(requests + storage(OWN, b"d", tail=b" noreply") + absent))
    assert replies[0] == replies[1]
    assert scripted.is_idle()


@pytest.mark.needs("1.5.0")
def test_a_servers_keys_are_listed_without_mcrings_own(rig):
    server = rig.memcached()
    server.store({OWN: b"x", b"%20\xff": b"x"})
    assert (server.keys(), server.keys(own=True)) == ({b"%20\xff"}, {OWN})
