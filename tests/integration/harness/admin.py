"""Reads a proxy's admin pages."""

import http.client
import json
import re
from email.message import Message
from typing import NamedTuple

from .waiting import PATIENCE


class Page(NamedTuple):
    status: int
    text: str
    headers: Message


def fetch(address: str, path: str, method: str = "GET") -> Page:
    connection = http.client.HTTPConnection(address, timeout=PATIENCE)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return Page(response.status, response.read().decode(), response.headers)
    finally:
        connection.close()


class Metrics:
    """One reading of /metrics. Names are given without `mcring_`."""

    def __init__(self, address: str) -> None:
        page = fetch(address, "/metrics")
        assert page.status == 200
        self.text = page.text
        self._samples: list[tuple[str, dict[str, str], float]] = []
        for line in self.text.split("\n")[:-1]:
            if not line.startswith("#"):
                sample = re.fullmatch(r"(?:mcring_|(?=process_))(\w+)(?:{(.*)})? (\S+)", line)
                assert sample, line
                pairs = re.findall(r'(\w+)=("(?:[^"\\]|\\.)*")', sample[2] or "")
                labels = {name: json.loads(quoted) for name, quoted in pairs}
                self._samples.append((sample[1], labels, float(sample[3])))

    def series(self, metric: str, **wanted: str) -> list[tuple[dict[str, str], float]]:
        found = [
            (labels, value)
            for name, labels, value in self._samples
            if name == metric and wanted.items() <= labels.items()
        ]
        assert found, f"no {metric} with {wanted}"
        return found

    def total(self, metric: str, **wanted: str) -> float:
        return sum(value for _, value in self.series(metric, **wanted))

    def by(self, metric: str, label: str, **wanted: str) -> dict[str, float]:
        """The totals that are not zero, by one label. "" stands for its absence."""
        totals: dict[str, float] = {}
        for labels, value in self.series(metric, **wanted):
            group = labels.get(label, "")
            totals[group] = totals.get(group, 0) + value
        return {group: total for group, total in totals.items() if total}
