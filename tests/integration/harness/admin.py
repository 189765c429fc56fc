"""Reads a proxy's admin pages."""

import http.client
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
