"""A visitor's connection, which it opens again once the proxy has had a reason to close it."""

from harness import Client
from member import Member


class Line:
    """A reply that is cut short raises ConnectionError, so no part of it is taken for a value."""

    def __init__(self, member: Member, transport: str) -> None:
        self.member = member
        self._transport = transport
        self._client: Client | None = None
        self._era = 0
        self.renew()

    @property
    def may_be_closed(self) -> bool:
        return self.member.may_have_closed(self._transport, self._era)

    def renew(self) -> None:
        """A connection that the proxy is about to close stays in use until it does."""
        if self.may_be_closed and not self.member.is_closing(self._transport):
            self.close()
        while not self._client:
            self._era = self.member.await_service(self._transport)
            try:
                self._client = self.member.connect(self._transport)
            except OSError:
                if not self.may_be_closed:
                    raise

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def send(self, data: bytes) -> None:
        assert self._client
        self._client.send(data)

    def line(self) -> bytes:
        assert self._client
        if not (line := self._client.line()).endswith(b"\n"):
            raise ConnectionError(f"the proxy closed a {self._transport} connection")
        return line

    def read(self, size: int) -> bytes:
        assert self._client
        if len(data := self._client.read(size)) < size:
            raise ConnectionError(f"the proxy closed a {self._transport} connection")
        return data
