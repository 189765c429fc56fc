"""Compares what the zones hold, by asking their servers directly."""

from collections.abc import Collection

from history import Failure, History
from zone_stage import Places


def audit(places: Places, may_lack: Collection[bytes], history: History) -> set[bytes]:
    """No client may be active. Returns the keys that only some zones have."""
    nodes = {node for zones in places.values() for node in zones.values()}
    held = {
        node: node.server.fetch([key for key, zones in places.items() if node in zones.values()])
        for node in nodes
    }
    uneven = set()
    for key, zones in places.items():
        copies = {zone: held[node].get(key) for zone, node in zones.items()}
        values = set(copies.values())
        history.tally["audit keys compared"] += len(zones) > 1
        if len(values) == 1:
            continue
        uneven.add(key)
        differs = len(values - {None}) > 1
        if differs or key not in may_lack:
            problem = "the zones hold different values of" if differs else "a zone lacks"
            lines = [f"{z} ({zones[z].address}): {v and v[-60:]!r}" for z, v in copies.items()]
            recent = map(str, history.ledgers[key].recent)
            raise Failure("\n".join([f"{problem} {key.decode()}", *lines, *recent]))
    return uneven
