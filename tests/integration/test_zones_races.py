"""Orders of events in a pool with zones that are too rare to be left to the history checker."""

import pytest
from harness import wait_until
from harness.resize import numbered
from harness.zones import held, led_by, places, settle, start, zoned

pytestmark = pytest.mark.needs("delete_by_cas", "dump")

ITEMS = numbered(60)
KEYS = list(ITEMS)
QUICK = {"sweep_rate": 100_000}
# A journal's keys are copied again so slowly that a client comes first to most of them.
SLOW = {"sweep_rate": 1}


def miss_writes(proxy, relay):
    """The server behind the relay is back, and has all of its keys in its journal."""
    proxy.store(dict.fromkeys(KEYS, b"old"))
    since = len(proxy.log())
    relay.refuse()
    proxy.wait_for_log("is out", since)
    proxy.store(ITEMS)
    relay.listen()
    proxy.wait_for_log("is back", since)
    proxy.reload()


@pytest.mark.parametrize("request_", [b"touch %s 900", b"gat 900 %s", b"add %s 0 0 1\r\nx"])
def test_a_request_that_changes_no_value_does_not_cost_a_stale_zone_its_copy(rig, request_):
    a, b = rig.relay(rig.memcached()), rig.memcached()
    proxy = start(rig, {"a": [a], "b": [b]}, limits=SLOW)
    miss_writes(proxy, a)

    proxy.exchange(b"".join(request_ % key + b"\r\n" for key in KEYS))

    proxy.reload(limits=QUICK)
    settle(proxy)
    assert a.server.fetch(KEYS) == ITEMS
