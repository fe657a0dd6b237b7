"""The server's certificate, key and client authorities: checked together, and renewed together."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from svmserve.wire.credentials import load_certificates, load_pair, read_credential


@dataclass(frozen=True, slots=True)
class _Pem:
    chain: bytes
    key: bytes = field(repr=False)
    authorities: bytes | None


class Certificates:
    """A handshake uses the last set of files that was sound. Open connections are not disturbed."""

    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        self._cert, self._key, self._client_ca = cert, key, client_ca
        self._pem, self._context = self._read(), self._new_context()

    def refresh(self) -> bool:
        """Whether other files were taken up. Raises, and keeps the old ones, if they are not sound."""
        if (pem := self._read()) == self._pem:
            return False
        context = self._new_context()
        if pem != self._read():  # What was checked may not be what was read.
            return False
        self._pem, self._context = pem, context
        return True

    def grpc_credentials(self) -> grpc.ServerCredentials:
        given = self._pem

        def renewal() -> grpc.ServerCertificateConfiguration | None:
            nonlocal given
            earlier, given = given, self._pem
            return None if given is earlier else _configuration(given)

        return grpc.dynamic_ssl_server_credentials(
            _configuration(given),
            renewal,  # type: ignore[arg-type]  # The stubs omit None, which gRPC documents as no change.
            require_client_authentication=self._client_ca is not None,
        )

    def ssl_context(self) -> ssl.SSLContext:
        """It verifies a client's certificate but does not demand one: a route that needs one must check."""

        def use_current(connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, _: object) -> None:
            connection.context = self._context

        context = self._context
        context.sni_callback = use_current  # OpenSSL calls it whether or not the client sends a name.
        return context

    def _read(self) -> _Pem:
        return _Pem(
            read_credential(self._cert, "--tls-cert"),
            read_credential(self._key, "--tls-key"),
            read_credential(self._client_ca, "--tls-client-ca") if self._client_ca else None,
        )

    def _new_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # A resumed session would skip the check against the authorities of today.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        load_pair(context, self._cert, self._key, "--tls-cert", "--tls-key")
        if self._client_ca is not None:
            load_certificates(context, self._client_ca, "--tls-client-ca")
            context.verify_mode = ssl.CERT_OPTIONAL  # Probes and Prometheus have no certificate.
        return context


def _configuration(pem: _Pem) -> grpc.ServerCertificateConfiguration:
    return grpc.ssl_server_certificate_configuration([(pem.key, pem.chain)], pem.authorities)
