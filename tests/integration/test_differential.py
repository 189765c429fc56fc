"""Seeded random valid traffic gets the same bytes from the proxy as from one memcached."""

import base64
import random

import pytest
from harness import PATIENCE, comparable, in_background

# Values that a careless parser would take for protocol. None is all white space, because
# memcached's `incr` reads past the end of such a value, and may find an earlier item's digits.
TRICKY_VALUES = [
    b"", b"\r\n.\r\n", b"END\r\n", b"VALUE a 0 1\r\nx\r\nEND", b"quit\r\n", b"\x80\0\n",
]
SIZES = [1, 10, 100, 1000, 4090, 16380, 70000]
SIZE_WEIGHTS = [30, 30, 30, 10, 3, 2, 1]
NO_SUCH_CAS = b"18446744073709551615"


class Traffic:
    """Leaves out what depends on the clock, or on how memcached batches its replies.

    The second is why counters keep their width: memcached pads a number that shrinks, unless a
    reply that holds the item is still unsent.
    """

    def __init__(self, seed, prefix, flushes):
        self.random = random.Random(seed)
        odd = [b"\t", b"\r.", b"\xff\xc3\xa9", b"noreply", b"{}", b"k" * (250 - len(prefix))]
        self.keys = [prefix + name for name in odd + [b"%d" % n for n in range(30)]]
        self.counters = [b"%s#%d" % (prefix, n) for n in range(8)]
        self.weights = {
            self.store: 20, self.get: 20, self.delete: 4, self.touch: 4, self.count: 8,
            self.meta_set: 12, self.meta_get: 15, self.meta_delete: 4, self.meta_count: 6,
            self.keyless: 3, self.flush: 0.2 if flushes else 0,
        }

    def requests(self, count):
        makers = self.random.choices(list(self.weights), list(self.weights.values()), k=count)
        return b"".join(make() for make in makers)

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, *choices):
        return self.random.sample(choices, self.random.randint(0, len(choices)))

    def key(self):
        return self.pick(*self.keys)

    def value(self):
        if self.random.random() < 0.1:
            return self.pick(*TRICKY_VALUES)
        size = self.random.choices(SIZES, SIZE_WEIGHTS)[0] + self.random.randrange(10)
        return b"v" + self.random.randbytes(size)

    def flags(self):
        return self.pick(b"0", b"1", b"65536", b"4294967295")

    def lifetime(self):
        return self.pick(b"0", b"0", b"0", b"1000", b"2592000", b"2147483647", b"-1")

    def noreply(self):
        return self.pick([], [], [b"noreply"])

    def line(self, *words):
        return self.pick(b" ", b" ", b"  ").join(words) + self.pick(b"\r\n", b"\r\n", b" \r\n")

    def meta_line(self, command, key, *flags, length=()):
        opaque = b"O%d" % self.random.getrandbits(self.pick(4, 100))
        flags = [*flags, *self.some(b"k", opaque)]
        if len(key) <= 186 and self.random.random() < 0.2:
            key = base64.b64encode(key)
            flags.append(b"b")
        self.random.shuffle(flags)
        return self.line(command, key, *length, *flags)

    def store(self):
        command = self.pick(b"set", b"set", b"add", b"replace", b"append", b"prepend", b"cas")
        value = self.value()
        words = [command, self.key(), self.flags(), self.lifetime(), b"%d" % len(value)]
        if command == b"cas":
            words.append(NO_SUCH_CAS)
        return self.line(*words, *self.noreply()) + value + b"\r\n"

    def get(self):
        command = self.pick([b"get"], [b"get"], [b"gets"], [b"gat", b"900"], [b"gats", b"0"])
        # memcached may hang up on a long gat, depending on where the packets end.
        count = self.pick(1, 1, 2, 5, 40 if len(command) == 1 else 6)
        return self.line(*command, *self.random.choices(self.keys + self.counters, k=count))

    def delete(self):
        key = self.pick(*self.keys, *self.counters)
        return self.line(b"delete", key, *self.some(b"0"), *self.noreply())

    def touch(self):
        return self.line(b"touch", self.key(), self.lifetime(), *self.noreply())

    def count(self):
        if self.random.random() < 0.2:
            return b"add %s 0 0 6\r\n500000\r\n" % self.pick(*self.counters)
        key = self.pick(*self.counters, self.key())
        delta = b"%d" % self.random.randrange(100)
        return self.line(self.pick(b"incr", b"decr"), key, delta, *self.noreply())

    def meta_set(self):
        value = self.value()
        mode = b"M" + self.pick(b"S", b"S", b"E", b"R", b"A", b"P")
        flags = self.some(b"q", b"c", mode, b"F" + self.flags(), b"T" + self.lifetime())
        flags += self.pick([], [], [], [b"C" + NO_SUCH_CAS])
        return self.meta_line(b"ms", self.key(), *flags, length=[b"%d" % len(value)]) + (
            value + b"\r\n"
        )

    def meta_get(self):
        flags = self.some(b"q", b"v", b"f", b"s", b"c", b"u", b"T900", b"Ppath", b"Lhint")
        return self.meta_line(b"mg", self.key(), *flags, *self.pick([], [], [], [b"N900"]))

    def meta_delete(self):
        flags = self.pick([], [], [b"I", b"T900"], [b"C" + NO_SUCH_CAS])
        return self.meta_line(b"md", self.key(), *flags, *self.some(b"q"))

    def meta_count(self):
        # Not q with N: versions of memcached disagree on whether creating is silent.
        flags = self.pick([], [b"q"], [b"N0", b"J500000"])
        flags += self.some(b"v", b"c", b"D7", self.pick(b"MI", b"MD"))
        return self.meta_line(b"ma", self.pick(*self.counters), *flags)

    def keyless(self):
        return self.pick(b"mn\r\n", b"version\r\n", b"verbosity 0\r\n", b"verbosity 0 noreply\r\n")

    def flush(self):
        return self.line(b"flush_all", *self.noreply())


@pytest.mark.needs("delete_by_cas")
@pytest.mark.parametrize("seed", range(6))
def test_one_deep_pipeline(cluster, reference, key, seed):
    requests = Traffic(seed, key, flushes=True).requests(2000)
    assert comparable(cluster.proxy.exchange(requests)) == comparable(reference.exchange(requests))


@pytest.mark.needs("delete_by_cas")
@pytest.mark.parametrize("seed", range(100, 103))
def test_requests_that_arrive_in_fragments(cluster, reference, key, seed):
    traffic = Traffic(seed, key, flushes=True)
    requests = traffic.requests(400)
    client = cluster.proxy.connect()
    replies = in_background(client.rest)

    position = 0
    while position < len(requests):
        size = traffic.pick(1, 2, 7, 30, 200)
        client.send(requests[position:position + size])
        position += size
    client.half_close()

    assert comparable(replies.result(PATIENCE)) == comparable(reference.exchange(requests))


@pytest.mark.needs("delete_by_cas")
@pytest.mark.threaded
@pytest.mark.parametrize("threads", [1, 3])
def test_many_clients_that_share_the_server_connections(rig, reference, key, threads):
    proxy, _ = rig.cluster(threads=threads)
    streams = [Traffic(n, b"%s%d:" % (key, n), flushes=False).requests(500) for n in range(8)]

    replies = [in_background(proxy.exchange, requests) for requests in streams]

    for requests, reply in zip(streams, replies):
        assert comparable(reply.result(PATIENCE)) == comparable(reference.exchange(requests))
