"""Records the answers of the scheme `ring` from its definition, using none of mcring's code.

The answers bind every release, because a change would move users' keys. Add cases, and never alter
one. The definition:

- A server's label is its name if it has one. Otherwise it is `host:port` as written, with port
  11211 where none is given, or the path of a unix socket.
- A server has `points * weight` points, and `points` is 4096 unless set. Point i, from 0, is the
  high 32 bits of the 64-bit XXH3 of `<label>-<i>`. A key is hashed the same way.
- A key belongs to the smallest point at or above its hash, or else to the smallest of all. Where
  servers share a point, the label that sorts first bytewise owns it.
- A key first loses its `unhashed_prefix`. Then, if at least one byte lies between the first opening
  character of `hash_tag` and the next closing one, only those bytes are hashed.

Usage: record_ring.py DIRECTORY
"""

import bisect
import itertools
import json
import string
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import xxhash


@dataclass
class Server:
    address: str
    weight: int = 1
    name: str | None = None

    def label(self) -> str:
        if self.name is not None:
            return self.name
        if "/" in self.address or ":" in self.address.rpartition("]")[2]:
            return self.address
        return f"{self.address}:11211"


@dataclass
class Case:
    servers: list[Server]
    points: int | None = None
    hash_tag: str | None = None
    unhashed_prefix: str | None = None


def position(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode()) >> 32


class Ring:
    def __init__(self, case: Case) -> None:
        self.case = case
        # For each point, the index of every server that has it, and that server's text for it.
        self.claims: dict[int, dict[int, str]] = {}
        for index, server in enumerate(case.servers):
            for number in range((case.points or 4096) * server.weight):
                text = f"{server.label()}-{number}"
                self.claims.setdefault(position(text), {})[index] = text
        self.points = sorted(self.claims)

    def hashed_part(self, key: str) -> str:
        key = key.removeprefix(self.case.unhashed_prefix or "")
        if self.case.hash_tag is None:
            return key
        after_opening = key.partition(self.case.hash_tag[0])[2]
        tag, closing, _ = after_opening.partition(self.case.hash_tag[1])
        return tag if tag and closing else key

    def owner(self, key: str) -> int:
        successor = bisect.bisect_left(self.points, position(self.hashed_part(key)))
        claims = self.claims[self.points[successor % len(self.points)]]
        return min(claims, key=lambda index: self.case.servers[index].label().encode())

    def edge_keys(self) -> list[str]:
        """Keys exactly on points, every shared one included, and keys beyond both ends."""
        shared = [point for point in self.points if len(self.claims[point]) > 1]
        chosen = self.points[:5] + self.points[-5:] + shared
        keys = [text for point in chosen for text in self.claims[point].values()]
        for outside in (range(self.points[0]), range(self.points[-1] + 1, 2**32)):
            candidates = (f"edge:{number}" for number in itertools.count())
            keys.append(next(key for key in candidates if position(key) in outside))
        return keys


def ordinary_keys() -> list[str]:
    letters = string.ascii_letters * 5
    # XXH3 takes a different path on each side of these lengths.
    lengths = [1, 2, 3, 4, 8, 9, 16, 17, 32, 33, 64, 65, 96, 97, 128, 129, 240, 241, 250]
    shapes = ["{{u{0}}}", "a{{u{0}}}b", "a{{}}{0}", "a{{}}{{{0}}}", "a{{{0}", "a}}{0}{{b",
              "}}{{{0}}}", "{{{{{0}}}}}", "{{{0}}}{{x}}", "a${0}$b", "a$${0}$", "app:{0}",
              "app:app:{0}", "App:{0}", "x:app:{0}", "app:{{{0}}}", "café:{0}", "鍵:{0}:🔑"]
    return ([letters[:length] for length in lengths] + ["app:", "app"]
            + [shape.format(number) for shape in shapes for number in range(6)]
            + [f"user:{number}" for number in range(150)])


def numbered(count: int) -> list[Server]:
    return [Server(f"10.0.2.{number}:11211") for number in range(1, count + 1)]


CASES = {
    "small": Case([Server(f"cache-{letter}.example:11211") for letter in "abc"]),
    "large": Case(numbered(10)),
    "weights": Case([Server(f"10.0.3.{weight}:21211", weight) for weight in (3, 1, 7, 2)]),
    "labels": Case([
        Server("Cache-A.example"),
        Server("10.0.0.1"),
        Server("[2001:DB8:0::1]"),
        Server("[2001:db8::2]:11212"),
        Server("/run/memcached/a.sock"),
        Server("10.0.0.2:11211", name="shard-1"),
        Server("10.0.0.3:11211", name="éclat"),
    ]),
    "p1": Case(numbered(5), points=1),
    "p160": Case(numbered(10), points=160),
    # So many points that some coincide.
    "tie-ab": Case(numbered(60)),
    "tie-ba": Case(numbered(60)[::-1]),
    "tag": Case(numbered(10), hash_tag="{}"),
    "tag-same": Case(numbered(10), hash_tag="$$"),
    "prefix": Case(numbered(10), unhashed_prefix="app:"),
    "prefix-tag": Case(numbered(10), hash_tag="{}", unhashed_prefix="app:"),
}


def record(case: Case) -> str:
    ring = Ring(case)
    options = {name: value for name, value in asdict(case).items() if value is not None}
    servers = options.pop("servers")
    vector = {
        "source": "record_ring.py",
        "scheme": "ring",
        "options": options,
        "servers": servers,
        "keys": {key: ring.owner(key) for key in ordinary_keys() + ring.edge_keys()},
    }
    return json.dumps(vector, separators=(",", ":")) + "\n"


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for name, case in CASES.items():
        Path(sys.argv[1], f"ring-{name}.json").write_text(record(case))


if __name__ == "__main__":
    main()
