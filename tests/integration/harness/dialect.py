"""A relay that makes a memcached of 1.6.18 or later answer as another version does.

It plays the differences that matter to a proxy. It does not add commands or meta flags that are
newer than the server behind it, and it refuses 1.5's meta commands if they have arguments.
"""

import contextlib
import re
import select
import socket

from .installed import parse_version
from .waiting import PATIENCE, in_background
from .wire import Client, Peer, block_size, endpoint

DIALECTS = ("1.6.45", "1.6.24", "1.6.12", "1.6.9", "1.5.22", "1.4.39")

UNKNOWN = b"ERROR\r\n"
BAD_FLAG = b"CLIENT_ERROR invalid flag\r\n"
BAD_OR_REPEATED_FLAG = b"CLIENT_ERROR invalid or duplicate flag\r\n"


class Dialect(Peer):
    """List its `address` in place of the server's. While the server is down, it hangs up.

    `commands` has each line that it took for a command, without the ending. Where the version
    would run a value as commands, those lines are there too, and the server has run them.
    """

    def __init__(self, address: str, version: str, server: Peer) -> None:
        assert version in DIALECTS
        self.address = address
        self.version = version
        self.server = server
        self.commands: list[bytes] = []
        self._callers: list[socket.socket] = []
        family, target = endpoint(address)
        self._listener = socket.create_server(target, family=family)
        self._accepting = in_background(self._accept)

    def verbs(self) -> set[bytes]:
        """The first word of each command so far."""
        return {line.partition(b" ")[0] for line in list(self.commands)}

    def close(self) -> None:
        if self._accepting.done():
            return
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.result(PATIENCE)
        self._listener.close()
        for near in self._callers:
            with contextlib.suppress(OSError):
                near.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self._callers.append(near)
                in_background(self._serve, near)

    def _serve(self, near: socket.socket) -> None:
        with near, contextlib.suppress(OSError), Client(self.server.address) as far:
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            far.socket.settimeout(None)
            _Conversation(self, near, far).run()


class _Conversation:
    """One connection. The server gets one command at a time."""

    def __init__(self, dialect: Dialect, near: socket.socket, far: Client) -> None:
        self._name = dialect.version.encode()
        self._version = parse_version(dialect.version)
        self._commands = dialect.commands
        self._near, self._far = near, far
        self._input, self._output = bytearray(), bytearray()

    def run(self) -> None:
        try:
            while True:
                while b"\n" not in self._input:
                    self._receive()
                line = self._take(self._input.index(b"\n") + 1).rstrip(b"\r\n")
                self._commands.append(line)
                self._answer(line)
        finally:
            self._flush()

    def _receive(self) -> None:
        self._flush()
        waiting = select.poll()
        for end in (self._near, self._far.socket):
            waiting.register(end, select.POLLIN)
        if self._far.socket.fileno() in dict(waiting.poll()):
            self._output += self._far.rest()
            raise ConnectionError("the server hung up")
        if not (piece := self._near.recv(1 << 16)):
            raise ConnectionError("the caller hung up")
        self._input += piece

    def _take(self, size: int) -> bytes:
        while len(self._input) < size:
            self._receive()
        taken = bytes(self._input[:size])
        del self._input[:size]
        return taken

    def _flush(self) -> None:
        self._near.sendall(self._output)
        self._output.clear()

    def _answer(self, line: bytes) -> None:
        words = [word for word in line.split(b" ") if word] or [b""]
        if refusal := self._refusal(words):
            # It does not take a data block, so that is read as commands.
            reply = refusal
        elif words[0] == b"version":
            self._ask(b"")  # A frozen server holds this up too.
            reply = b"VERSION %s\r\n" % self._name
        elif words[:2] == [b"lru_crawler", b"metadump"]:
            reply = self._dump(line)
        elif words[0] in (b"mg", b"ms", b"md", b"ma", b"me", b"mn") and self._version < (1, 6, 13):
            reply = self._old_meta(words)
        else:
            reply = self._ask(line + b"\r\n" + self._take(block_size(words)))
        if words[0] == b"stats":
            reply = re.sub(rb"(?m)^STAT version \S+", b"STAT version " + self._name, reply)
            if self._version < (1, 5):
                reply = reply.replace(b"STAT lru_crawler yes", b"STAT lru_crawler no")
        self._output += reply
        if reply == b"END\r\n" and words[0] == b"lru_crawler" and self._input:
            self._receive()  # What was sent behind a dump does not wake the server.

    def _line(self) -> bytes:
        if not (line := self._far.line()):
            raise ConnectionError("the server hung up")
        return line

    def _ask(self, request: bytes) -> bytes:
        """The server's reply, which may be empty. A `version` marks its end."""
        self._far.send(request + b"version\r\n")
        reply = bytearray()
        while not (line := self._line()).startswith(b"VERSION "):
            reply += line
            if block := re.match(rb"(?:VALUE [^ ]+ \d+|VA) (\d+)", line):
                reply += self._far.read(int(block[1]) + 2)
        return bytes(reply)

    def _refusal(self, words: list[bytes]) -> bytes | None:
        verb, flags = words[0], words[2:]
        if self._version < (1, 5):
            if verb in (b"gat", b"gats", b"mg", b"ms", b"md", b"ma", b"me", b"mn"):
                return UNKNOWN
            if words[:2] == [b"lru_crawler", b"metadump"]:
                return b"CLIENT_ERROR lru crawler disabled\r\n"
        elif self._version < (1, 6):
            if verb == b"ma":
                return UNKNOWN
            if words == [b"lru_crawler", b"metadump", b"hash"]:
                return b"BADCLASS invalid class id\r\n"
            if verb in (b"mg", b"ms", b"md") and flags:
                # The flags are the letters of one word, and their arguments follow it.
                if not re.fullmatch(rb"[NTRlOkstcfvhuqFSCI]+", flags[0]):
                    return BAD_OR_REPEATED_FLAG
                if len(flags) > 1 or verb == b"ms":
                    return b"CLIENT_ERROR incorrect number of tokens supplied\r\n"
        elif self._version < (1, 6, 13):
            if verb == b"mg" and len(words) == 2:
                return b"CLIENT_ERROR bad command line format\r\n"
            # Before 1.6.10 the length of an `ms` was a flag, so a bare number is a bad one.
            unknown = b"PL" if self._version >= (1, 6, 10) else b"PLb0123456789"
            if verb in (b"mg", b"ms", b"md", b"ma") and any(f[0] in unknown for f in flags):
                return BAD_FLAG if verb in (b"mg", b"ms") else BAD_OR_REPEATED_FLAG
        return None

    def _old_meta(self, words: list[bytes]) -> bytes:
        verb = words[0]
        if self._version < (1, 6):
            return self._first_meta(words)
        if verb == b"md":
            # It compares the item's CAS number with zero, whatever the request says.
            words = words[:2] + [b"C0" if word[:1] == b"C" else word for word in words[2:]]
        if verb == b"ms" and self._version < (1, 6, 10):
            sizes = [word[1:] for word in words[2:] if word[:1] == b"S"]
            words = words[:2] + sizes + [word for word in words[2:] if word[:1] != b"S"]
        reply = self._ask(b" ".join(words) + b"\r\n" + self._take(block_size(words)))
        reply = re.sub(rb"^EN .*\r", b"EN\r", reply)
        is_padded = {b"md": True, b"ma": reply[:2] != b"HD", b"ms": self._version < (1, 6, 10)}
        if is_padded.get(verb):
            reply = re.sub(rb"^(HD|NS|EX|NF)", rb"\1 ", reply)
        return re.sub(rb"^HD", b"OK", reply) if self._version < (1, 6, 10) else reply

    def _first_meta(self, words: list[bytes]) -> bytes:
        """The meta commands of 1.5, whose replies repeat the flags' letters."""
        verb, letters = words[0], b"".join(words[2:])
        if verb == b"mg" and len(words) > 1:
            letters = letters or b"sftv"
            flags = b" ".join(bytes([letter]) for letter in letters)
            line, _, block = self._ask(b"mg %s %s\r\n" % (words[1], flags)).partition(b"\r\n")
            if not line.startswith((b"VA", b"HD")):
                return b"EN\r\n"
            values = [word[1:] for word in line.split(b" ")[2 if block else 1:]]
            return b" ".join([b"VA", letters, *values]) + b"\r\n" + block + b"EN\r\n"
        reply = self._ask(b" ".join(words) + b"\r\n")
        if verb == b"md":
            return re.sub(rb"^(HD|NF).*\r", rb"\1 %s\r" % letters, reply).replace(b"HD", b"DE", 1)
        return reply + b"EN\r\n" if reply.startswith(b"ME ") else reply.replace(b"MN", b"EN")

    def _dump(self, request: bytes) -> bytes:
        """Passes the keys on as they come, and returns the last line."""
        if self._output and self._version >= (1, 6):
            return b"ERROR cannot pipeline other commands before metadump\r\n"
        self._far.send(request + b"\r\n")
        if (line := self._line()) == b"OK\r\n":
            line = self._line()
        if self._version >= (1, 6, 43) and line.startswith((b"key=", b"END", b"ERROR locked")):
            self._output += b"OK\r\n"
        while line.startswith(b"key="):
            # The server behind may not list an item's flags, and then they are given as 0.
            fields, _, flags = line.rstrip().partition(b" flags=")
            if self._version >= (1, 6, 24):
                fields += b" flags=" + (flags or b"0")
            self._output += fields + (b" \n" if self._version >= (1, 6, 43) else b"\n")
            if len(self._output) > 1 << 14:
                self._flush()
            line = self._line()
        return line
