"""In a handover, the requests for one key share their round trips, and still run exactly once."""

import contextlib

import pytest
from harness import hit, pool
from harness.resize import ROLLING_OUT, resize, start
from harness.steps import SteppedRelay, count_round_trips

pytestmark = pytest.mark.needs("meta")

KEY = b"busy"
COUNT = 60
INCR = b"incr %s 1\r\n" % KEY
GET = b"get %s\r\n" % KEY


class Handover:
    """KEY holds 100, on a server that another replaces."""

    def __init__(self, rig, old, new):
        self.rig, self.old, self.new = rig, old, new
        old.server.store({KEY: b"100"})

    def begin(self, **settings):
        self.proxy = start(self.rig, [self.old], threads=2)
        self.old.wait_until_identified(self.proxy)
        resize(self.proxy, [self.new], **settings)
        self.new.wait_until_identified(self.proxy)

    def begin_in_pause(self):
        """A start with `previous` has no rollout of its own, but has all of the pause after one."""
        previous = {"servers": [self.old.address], "until": "2099-01-01T00:00:00Z"}
        main = pool([self.new], previous=previous, **ROLLING_OUT)
        self.proxy = self.rig.proxy(pools={"main": main}, threads=2)
        for relay in (self.old, self.new):
            relay.wait_until_identified(self.proxy)
        assert self.proxy.fetch([KEY]) == {KEY: b"100"}
        assert self.copies() == (b"100", None), "a read moved it, so this is not the pause"

    def move(self):
        assert self.proxy.exchange(b"incr %s 0\r\n" % KEY) == b"100\r\n"
        assert self.copies() == (None, b"100")

    def copies(self):
        return tuple(relay.server.fetch([KEY]).get(KEY) for relay in (self.old, self.new))

    def run(self, request, clients):
        """Sends COUNT of `request`, and returns the round trips and the replies."""
        senders = [self.proxy.connect() for _ in range(clients)]
        for sender in senders:
            assert sender.ask(b"mn\r\n") == b"MN\r\n"
        requests = [(senders[n % clients], request) for n in range(COUNT)]
        return count_round_trips(self.proxy, [self.old, self.new], requests)


@pytest.fixture(
    params=[
        "not yet moved",
        "just moved",
        "moved earlier",
        "rollout",
        "pause, not yet moved",
        "pause, moved",
    ]
)
def handover(request, rig):
    stage = request.param
    with contextlib.ExitStack() as stack:
        relays = [SteppedRelay(rig.address(), server) for server in rig.servers(2)]
        for relay in relays:
            stack.callback(relay.close)
        handover = Handover(rig, *relays)
        if stage.startswith("pause"):
            handover.begin_in_pause()
        else:
            handover.begin(**ROLLING_OUT if stage == "rollout" else {})
        if stage in ("just moved", "moved earlier", "pause, moved"):
            handover.move()
        if stage == "moved earlier":
            # A new routing does not remember which keys have just moved.
            handover.proxy.reload()
        yield handover


CLIENTS = pytest.mark.parametrize("clients", [1, COUNT], ids=["one pipeline", "sixty clients"])


@pytest.mark.threaded
@CLIENTS
def test_sixty_increments_take_under_ten_round_trips(handover, clients):
    round_trips, replies = handover.run(INCR, clients)

    counts = [b"%d\r\n" % (101 + n) for n in range(COUNT)]
    assert (replies if clients == 1 else sorted(replies)) == counts
    assert handover.copies() in [(b"160", None), (None, b"160")]
    assert 0 < round_trips < 10


@pytest.mark.threaded
@CLIENTS
def test_sixty_reads_take_under_ten_round_trips(handover, clients):
    round_trips, replies = handover.run(GET, clients)

    assert replies == [hit(KEY, b"100") + b"END\r\n"] * COUNT
    assert handover.copies() in [(b"100", None), (None, b"100")]
    assert 0 < round_trips < 10


@pytest.mark.threaded
def test_sixty_sets_take_under_ten_round_trips(handover):
    round_trips, replies = handover.run(b"set %s 0 0 1\r\n7\r\n" % KEY, 1)

    assert replies == [b"STORED\r\n"] * COUNT
    assert handover.copies() in [(b"7", None), (None, b"7")]
    assert 0 < round_trips < 10
