"""Requests and replies travel in batches, which changes no reply."""

import pytest
from harness import hit, storage


def lines_sent(rig, count, *requests):
    """Each of `requests` comes from a client of its own, and all reach one turn in that order."""
    server = rig.scripted()
    proxy = rig.proxy([server])
    # A flush waits for the change that the first probe brings, and a reload queues behind that.
    proxy.wait_for_probes()
    proxy.reload()
    clients = [proxy.connect() for _ in requests]
    for client in clients:
        assert client.ask(b"mn\r\n") == b"MN\r\n"
    # The kernel reports first the socket that it reported last, until it has looked at it again.
    proxy.exchange(b"mn\r\n")
    proxy.freeze()
    for client, request in zip(clients, requests):
        client.send(request)
    proxy.thaw()
    return clients, [server.next_request() for _ in range(count)]


@pytest.mark.parametrize("reply", [hit(b"k", b"v"), b""], ids=["hit", "miss"])
def test_identical_gets_that_have_not_been_sent_share_one_request(rig, reply):
    requests = b"get k\r\nget j\r\nget k k\r\n", b"get k\r\n"
    (one, other), [request] = lines_sent(rig, 1, *requests)
    assert request.line == b"get k j\r\n"
    request.answer(reply + hit(b"j", b"w") + b"END\r\n")
    expected = [reply, hit(b"j", b"w"), reply * 2]
    assert [one.reply() for _ in expected] == [hits + b"END\r\n" for hits in expected]
    assert other.reply() == reply + b"END\r\n"


def test_gets_with_a_write_of_their_key_between_them_share_nothing(rig):
    requests = b"get k\r\n", storage(b"k", b"new"), b"get k\r\n"
    (early, _, late), sent = lines_sent(rig, 3, *requests)
    assert [request.line + request.data for request in sent] == list(requests)
    sent[0].answer(b"END\r\nSTORED\r\n" + hit(b"k", b"new") + b"END\r\n")
    assert (early.reply(), late.reply()) == (b"END\r\n", hit(b"k", b"new") + b"END\r\n")


def test_a_get_does_not_join_one_that_has_been_sent(rig):
    server = rig.scripted()
    proxy = rig.proxy([server])
    early, late = proxy.connect(), proxy.connect()
    for client in (early, late):
        client.send(b"get k\r\n")
        request = server.next_request()
    request.answer(b"END\r\n" + hit(b"k", b"new") + b"END\r\n")
    assert (early.reply(), late.reply()) == (b"END\r\n", hit(b"k", b"new") + b"END\r\n")


@pytest.mark.needs("gat")
def test_a_gat_that_removes_its_item_is_not_shared(rig):
    proxy, _ = rig.cluster(1)
    proxy.store({b"k": b"v"})
    assert proxy.exchange(b"gat -1 k\r\n" * 2) == hit(b"k", b"v") + b"END\r\n" * 2


def test_gets_are_joined_across_another_clients_write(rig):
    requests = b"get a\r\n", storage(b"b", b"x") + b"get b\r\n"
    (reader, writer), (write, gets) = lines_sent(rig, 2, *requests)
    assert (write.line, gets.line) == (b"set b 0 0 1\r\n", b"get a b\r\n")
    write.answer(b"STORED\r\n" + hit(b"b", b"x") + b"END\r\n")
    assert reader.reply() == b"END\r\n"
    assert (writer.reply(), writer.reply()) == (b"STORED\r\n", hit(b"b", b"x") + b"END\r\n")


def test_one_clients_requests_to_one_server_keep_their_order(rig):
    _, (first, second) = lines_sent(rig, 2, b"get data\r\ndelete lock\r\n")
    assert (first.line, second.line) == (b"get data\r\n", b"delete lock\r\n")
    first.answer(b"END\r\nDELETED\r\n")


@pytest.mark.parametrize(
    "write",
    [storage(b"a", b"x"), b"md YQ== b\r\n", storage(b"b", b"x" * 5000), b"flush_all\r\n"],
    ids=["same key", "in base64", "large", "every key"],
)
def test_a_write_of_the_same_key_or_a_large_one_stays_behind_a_get(rig, write):
    _, (first, second) = lines_sent(rig, 2, b"get a\r\n", write)
    assert (first.line, second.line + second.data) == (b"get a\r\n", write)
    first.answer(b"END\r\nSERVER_ERROR busy\r\n")


def test_a_pipeline_sees_each_of_its_own_writes_and_no_later_one(rig):
    keys = [b"key%d" % n for n in range(7)]
    values, requests, expected = {}, b"", b""
    for n in range(3000):
        key = keys[n * n % 11 % len(keys)]
        if n % 3 == 0:
            values[key] = b"%d" % n
            requests += storage(key, values[key])
            expected += b"STORED\r\n"
        else:
            requests += b"get %s\r\n" % key
            expected += (hit(key, values[key]) if key in values else b"") + b"END\r\n"
    assert rig.cluster(2).proxy.exchange(requests) == expected
