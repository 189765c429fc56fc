"""Certificates made on the spot, and a client that speaks TLS."""

import datetime
import ipaddress
import ssl
from collections.abc import Sequence
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from .wire import Client, dial

PEM = serialization.Encoding.PEM
# `cert` and `key`, as a configuration has them.
Identity = dict[str, str]


def alternative_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def draft(name: str, key: ec.EllipticCurvePrivateKey, days: int) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.timezone.utc)
    return x509.CertificateBuilder(
        subject_name=x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)]),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now + datetime.timedelta(days=days - 20),
        not_valid_after=now + datetime.timedelta(days=days),
    )


class Authority:
    """A CA, whose certificate is at `path`."""

    def __init__(self, directory: Path, name: str) -> None:
        self._directory = directory
        self._key = ec.generate_private_key(ec.SECP256R1())
        issuer = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        self._certificate = (
            draft(name, self._key, 10)
            .issuer_name(issuer)
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .sign(self._key, hashes.SHA256())
        )
        self.path = str(directory / f"{name}.pem")
        Path(self.path).write_bytes(self._certificate.public_bytes(PEM))

    def issue(self, file: str, names: Sequence[str] = ("127.0.0.1",), days: int = 10) -> Identity:
        """Writes `file`.pem and `file`.key. It is valid for the 20 days up to `days` from now."""
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = (
            draft(file, key, days)
            .issuer_name(self._certificate.subject)
            .add_extension(x509.SubjectAlternativeName(map(alternative_name, names)), False)
            .sign(self._key, hashes.SHA256())
        )
        cert_path, key_path = self._directory / f"{file}.pem", self._directory / f"{file}.key"
        cert_path.write_bytes(certificate.public_bytes(PEM))
        key_path.write_bytes(
            key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return {"cert": str(cert_path), "key": str(key_path)}

    def context(self, identity: Identity | None = None) -> ssl.SSLContext:
        """For a client that trusts this CA alone."""
        context = ssl.create_default_context(cafile=self.path)
        if identity:
            context.load_cert_chain(identity["cert"], identity["key"])
        return context


class TlsClient(Client):
    def __init__(self, address: str, context: ssl.SSLContext) -> None:
        self.socket = context.wrap_socket(dial(address), server_hostname="127.0.0.1")
        self._input = self.socket.makefile("rb")
