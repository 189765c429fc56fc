"""TLS records that Python's `ssl` will not send. Each public function shakes hands on
`connection`, and returns `count` messages that may follow."""

import hmac
import socket
import ssl
import struct
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import AESGCM


def _shake_hands(connection: socket.socket, context: ssl.SSLContext, log: Path) -> bytes:
    """Returns what the server sent, and leaves the secrets in `log`."""
    context.keylog_filename = str(log)
    incoming, outgoing, heard = ssl.MemoryBIO(), ssl.MemoryBIO(), b""
    session = context.wrap_bio(incoming, outgoing, server_hostname="127.0.0.1")
    while True:
        try:
            session.do_handshake()
            connection.sendall(outgoing.read())
            return heard
        except ssl.SSLWantReadError:
            connection.sendall(outgoing.read())
            piece = connection.recv(65536)
            assert piece, "the server hung up"
            incoming.write(piece)
            heard += piece


def _logged(log: Path, label: str) -> list[bytes]:
    """The client's random number, and the secret."""
    [line] = [line for line in log.read_text().splitlines() if line.startswith(label)]
    return [bytes.fromhex(word) for word in line.split()[1:]]


def _header(kind: int, size: int) -> bytes:
    return struct.pack(">BHH", kind, 0x0303, size)


def renegotiations(
    connection: socket.socket, context: ssl.SSLContext, log: Path, count: int
) -> bytes:
    """Empty ClientHellos in one record of TLS 1.2 (RFC 5246, section 6.3)."""
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers("ECDHE-ECDSA-AES128-GCM-SHA256")
    server_random = _shake_hands(connection, context, log)[11:43]
    client_random, secret = _logged(log, "CLIENT_RANDOM")
    seed = b"key expansion" + server_random + client_random
    first = hmac.digest(secret, seed, "sha256")
    links = first, hmac.digest(secret, first, "sha256")
    block = b"".join(hmac.digest(secret, link + seed, "sha256") for link in links)
    hellos, number = b"\x01\0\0\0" * count, struct.pack(">Q", 1)
    covered = number + _header(22, len(hellos))
    body = number + AESGCM(block[:16]).encrypt(block[32:36] + number, hellos, covered)
    return _header(22, len(body)) + body


def _expand(secret: bytes, label: bytes, size: int) -> bytes:
    info = struct.pack(">HB", size, len(label) + 6) + b"tls13 " + label + b"\0"
    return hmac.digest(secret, info + b"\x01", "sha384")[:size]


def key_updates(connection: socket.socket, context: ssl.SSLContext, log: Path, count: int) -> bytes:
    """KeyUpdates of TLS 1.3 (RFC 8446, section 7), in OpenSSL's first choice of cipher."""
    _shake_hands(connection, context, log)
    _, secret = _logged(log, "CLIENT_TRAFFIC_SECRET_0")
    update = b"\x18\0\0\x01\x01\x16"
    header = _header(23, len(update) + 16)
    records = []
    for _number in range(count):
        cipher = AESGCM(_expand(secret, b"key", 32))
        records.append(header + cipher.encrypt(_expand(secret, b"iv", 12), update, header))
        secret = _expand(secret, b"traffic upd", 48)
    return b"".join(records)
