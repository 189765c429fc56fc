"""A client that hides nothing: bytes in, bytes out."""

import contextlib
import io
import re
import socket
import struct

from .waiting import PATIENCE, in_background

# A request up to this size fits in a socket's buffer, so sending it cannot block.
SMALL_REQUEST = 8192
# How the keys of the items that mcring keeps on servers for itself begin.
RESERVED = b"\x01mcring:"
# How often a probe may read one of them.
MARKER_READS = 2
# Which word of a request gives the length of its data block.
LENGTH_WORD = {b"ms": 2} | dict.fromkeys(b"set add replace append prepend cas".split(), 4)


def endpoint(address: str) -> tuple[socket.AddressFamily, str | tuple[str, int]]:
    """Turns an address as the configuration writes it into one for `socket`."""
    if address.startswith("/"):
        return socket.AF_UNIX, address
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    return family, (host.strip("[]"), int(port))


def dial(address: str) -> socket.socket:
    family, target = endpoint(address)
    connection = socket.socket(family)
    try:
        connection.settimeout(PATIENCE)
        connection.connect(target)
    except OSError:
        connection.close()
        raise
    if family != socket.AF_UNIX:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def accepts(address: str) -> bool:
    try:
        dial(address).close()
    except (ConnectionError, FileNotFoundError):
        return False
    return True


def storage(key: bytes, value: bytes, command: bytes = b"set", tail: bytes = b"") -> bytes:
    """A classic storage request. `tail` follows the length, as in b" noreply"."""
    return b"%s %s 0 0 %d%s\r\n%s\r\n" % (command, key, len(value), tail, value)


def block_size(words: list[bytes]) -> int:
    """The bytes that follow a request's line, their ending included."""
    position = LENGTH_WORD.get(words[0], len(words))
    return int(words[position]) + 2 if position < len(words) and words[position].isdigit() else 0


def hit(key: bytes, value: bytes) -> bytes:
    """One item in the reply to a `get`."""
    return b"VALUE %s 0 %d\r\n%s\r\n" % (key, len(value), value)


def comparable(replies: bytes) -> list[bytes]:
    """Lines and data blocks, without what may differ between caches: CAS numbers and versions."""
    stream = io.BytesIO(replies)
    pieces = []
    for line in stream:
        line = re.sub(rb"^(VALUE [^ ]+ \d+ \d+) \d+", rb"\1 CAS", line)
        line = re.sub(rb"^((?:VA|HD|NS|EX|NF)\b.*?) c\d+", rb"\1 cCAS", line)
        pieces.append(re.sub(rb"^VERSION [^\r]+", b"VERSION", line))
        if block := re.match(rb"(?:VALUE [^ ]+ \d+|VA) (\d+)", line):
            pieces.append(stream.read(int(block[1]) + 2))
    return pieces


class Client:
    def __init__(self, address: str) -> None:
        self.socket = dial(address)
        self._input = self.socket.makefile("rb")

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._input.close()
        self.socket.close()

    def abandon(self) -> None:
        """Closes even while another thread is blocked on the socket."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.close()

    def reset(self) -> None:
        """Vanishes with a TCP reset."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)

    def half_close(self) -> None:
        self.socket.shutdown(socket.SHUT_WR)

    def read(self, size: int) -> bytes:
        return self._input.read(size)

    def line(self) -> bytes:
        """The next line with its ending, or nothing once the peer has closed."""
        return self._input.readline()

    def rest(self) -> bytes:
        """Everything until the peer closes or resets the connection."""
        pieces = []
        try:
            while piece := self._input.read1(1 << 20):
                pieces.append(piece)
        except ConnectionResetError:
            pass
        return b"".join(pieces)

    def reply(self) -> bytes:
        """One whole reply, of any command."""
        pieces = []
        while True:
            line = self.line()
            assert line.endswith(b"\r\n"), f"the connection closed after {line!r}"
            pieces.append(line)
            if line.startswith(b"VALUE "):
                pieces.append(self.read(int(line.split(b" ")[3]) + 2))
            elif line.startswith(b"VA "):
                return line + self.read(int(line.split(b" ")[1]) + 2)
            elif not line.startswith(b"STAT "):
                return b"".join(pieces)

    def ask(self, request: bytes) -> bytes:
        self.send(request)
        return self.reply()

    def finish(self, requests: bytes) -> bytes:
        """Sends `requests`, half-closes, and returns all that comes back."""

        def send_all() -> None:
            try:
                self.send(requests)
                self.half_close()
            except OSError:
                pass  # The peer closed first, and what it sent tells the test why.

        if len(requests) <= SMALL_REQUEST:
            send_all()
            return self.rest()
        sending = in_background(send_all)
        replies = self.rest()
        sending.result(PATIENCE)
        return replies

    def set(self, key: bytes, value: bytes) -> None:
        assert self.ask(storage(key, value)) == b"STORED\r\n"

    def get(self, key: bytes) -> bytes | None:
        return self.get_many([key]).get(key)

    def get_many(self, keys: list[bytes]) -> dict[bytes, bytes]:
        self.send(b"get %s\r\n" % b" ".join(keys))
        found = {}
        while (line := self.line()) != b"END\r\n":
            assert line.startswith(b"VALUE ")
            _, key, _, size = line.split(b" ")
            assert key in keys
            found[key] = self.read(int(size) + 2)[:-2]
        return found

    def stats(self) -> dict[str, str]:
        lines = self.ask(b"stats\r\n").decode().splitlines()
        assert lines.pop() == "END"
        return {name: value for _, name, value in (line.split(" ", 2) for line in lines)}


class Peer:
    """Something that speaks the memcached protocol at `address`."""

    address: str
    waits_for_test = False

    def exchange(self, requests: bytes) -> bytes:
        """All the replies to `requests`, on a connection of their own."""
        with Client(self.address) as client:
            return client.finish(requests)

    def store(self, items: dict[bytes, bytes]) -> None:
        requests = b"".join(storage(key, value) for key, value in items.items())
        assert self.exchange(requests) == b"STORED\r\n" * len(items)

    def fetch(self, keys: list[bytes]) -> dict[bytes, bytes]:
        with Client(self.address) as client:
            return client.get_many(keys)

    def stat(self, name: str) -> int:
        with Client(self.address) as client:
            return int(client.stats()[name])
