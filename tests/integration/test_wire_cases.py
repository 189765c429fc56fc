"""Recorded inputs, sent both to the proxy and to one memcached."""

import json
from pathlib import Path

import pytest
from harness import comparable, hit
from harness.needs import require, require_commands_of

CASES = json.loads((Path(__file__).parents[1] / "vectors" / "wire_cases.json").read_text())

# memcached wraps these flags to 0 and stores the value. The proxy refuses to lose bits.
STRICTER = {"set_flags_over_32_bits": b"CLIENT_ERROR bad command line format\r\n"}


def cases(kind):
    chosen = [case for case in CASES if case["kind"] == kind]
    return pytest.mark.parametrize("case", chosen, ids=[case["name"] for case in chosen])


def requests_of(case, prefix):
    return case["send"].encode("latin-1").replace(b"{P}", prefix)


def first_error(replies):
    return next((line for line in comparable(replies) if b"ERROR" in line), None)


@cases("ordinary")
def test_ordinary_input_gets_the_replies_of_one_memcached(cluster, reference, key, case):
    requests = requests_of(case, key)
    require_commands_of(requests)
    if case["name"] == "mg_no_flags":
        require("1.6.18")  # 1.6.12 refuses it, and mcring does not.
    assert comparable(cluster.proxy.exchange(requests)) == comparable(reference.exchange(requests))


@cases("malformed")
def test_malformed_input_gets_memcacheds_error_and_harms_nobody(cluster, reference, key, case):
    bystander = cluster.proxy.connect()
    items = {b"%s:%d" % (key, n): b"%d" % n for n in range(30)}
    cluster.proxy.store(items)
    requests = requests_of(case, key)

    replies = cluster.proxy.exchange(requests)

    assert bystander.get_many(list(items)) == items
    require("same_parser")
    expected = reference.exchange(requests)
    assert first_error(replies) == STRICTER.get(case["name"], first_error(expected))
    # Each case ends with a valid set and get, which work unless memcached too hangs up.
    ending = b"STORED\r\n" + hit(key + b"alpha", b"A") + b"END\r\n"
    assert replies.endswith(ending) == expected.endswith(ending)
