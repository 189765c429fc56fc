"""The binary protocol's requests and responses."""

import io
import struct
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from .wire import Peer

HEADER = struct.Struct(">BBHBBHIIQ")
NO_INITIAL_VALUE = 2**32 - 1

Op = IntEnum(  # type: ignore[misc]
    "Op",
    """
    GET SET ADD REPLACE DELETE INCR DECR QUIT FLUSH GETQ NOOP VERSION GETK GETKQ APPEND PREPEND
    STAT SETQ ADDQ REPLACEQ DELETEQ INCRQ DECRQ QUITQ FLUSHQ APPENDQ PREPENDQ VERBOSITY TOUCH GAT
    GATQ UNUSED SASL_LIST SASL_AUTH SASL_STEP GATK GATKQ
    """,
    start=0,
)


class Status(IntEnum):
    OK = 0x00
    NOT_FOUND = 0x01
    EXISTS = 0x02
    TOO_LARGE = 0x03
    INVALID = 0x04
    NOT_STORED = 0x05
    NOT_A_NUMBER = 0x06
    FORBIDDEN = 0x20
    UNKNOWN = 0x81
    NO_MEMORY = 0x82
    NOT_SUPPORTED = 0x83
    TEMPORARY_FAILURE = 0x86


class Response(NamedTuple):
    op: int
    status: Status
    opaque: int
    cas: int
    extras: bytes
    key: bytes
    value: bytes


def frame(
    op: int,
    key: bytes = b"",
    value: bytes = b"",
    extras: bytes = b"",
    cas: int = 0,
    opaque: int = 0,
) -> bytes:
    body = extras + key + value
    return HEADER.pack(0x80, op, len(key), len(extras), 0, 0, len(body), opaque, cas) + body


def store(op: int, key: bytes, value: bytes, flags: int = 0, ttl: int = 0, **header: int) -> bytes:
    """Any of set, add, replace, append and prepend."""
    extends = op in (Op.APPEND, Op.APPENDQ, Op.PREPEND, Op.PREPENDQ)
    return frame(op, key, value, b"" if extends else struct.pack(">II", flags, ttl), **header)


def count(
    op: int, key: bytes, delta: int = 1, initial: int = 0, ttl: int = 0, **header: int
) -> bytes:
    return frame(op, key, b"", struct.pack(">QQI", delta, initial, ttl), **header)


def touch(op: int, key: bytes, ttl: int, **header: int) -> bytes:
    return frame(op, key, b"", struct.pack(">I", ttl), **header)


def read_response(read: Callable[[int], bytes]) -> Response:
    magic, op, key, extras, kind, status, size, opaque, cas = HEADER.unpack(read(HEADER.size))
    body = read(size)
    assert (magic, kind, len(body)) == (0x81, 0, size)
    parts = body[:extras], body[extras:][:key], body[extras:][key:]
    return Response(op, Status(status), opaque, cas, *parts)


def converse(peer: Peer, *frames: bytes) -> list[Response]:
    """All the responses to `frames`, on a connection of their own."""
    replies = peer.exchange(b"".join(frames))
    stream = io.BytesIO(replies)
    responses = []
    while stream.tell() < len(replies):
        responses.append(read_response(stream.read))
    return responses


def statuses(peer: Peer, *frames: bytes) -> list[Status]:
    return [response.status for response in converse(peer, *frames)]


def multi_get(peer: Peer, keys: list[bytes]) -> dict[bytes, bytes]:
    *hits, end = converse(peer, *(frame(Op.GETKQ, key) for key in keys), frame(Op.NOOP))
    assert end.op == Op.NOOP and all(hit.status == Status.OK for hit in hits)
    return {hit.key: hit.value for hit in hits}
