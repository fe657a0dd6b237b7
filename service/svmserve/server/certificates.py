"""The server's certificate, key and client authorities: checked together, and renewed together."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import grpc

from svmcore.errors import InvalidFieldError
from svmserve.wire.credentials import read_credential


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
            _configuration(given), renewal, require_client_authentication=self._client_ca is not None
        )

    def ssl_context(self) -> ssl.SSLContext:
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
        # Apart, since OpenSSL does not say which file of a pair is at fault.
        _load_certificates(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self._cert, "--tls-cert")
        try:
            context.load_cert_chain(self._cert, self._key, password=self._refuse_password)
        except OSError as error:
            reason = getattr(error, "reason", None)
            if reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
                problem = f"{self._key} is not the key of the first certificate in {self._cert}"
            else:
                problem = f"{self._key} is not a usable private key in PEM{f' ({reason})' if reason else ''}"
            raise InvalidFieldError(
                "--tls-key", problem, "give the key that the certificate was made for"
            ) from None
        if self._client_ca is not None:
            _load_certificates(context, self._client_ca, "--tls-client-ca")
            context.verify_mode = ssl.CERT_OPTIONAL  # Probes and Prometheus have no certificate.
        return context

    def _refuse_password(self) -> NoReturn:
        raise InvalidFieldError("--tls-key", f"{self._key} is encrypted", "decrypt it with openssl pkey")


def _load_certificates(context: ssl.SSLContext, path: Path, flag: str) -> None:
    try:
        context.load_verify_locations(path)
    except OSError:
        cure = "give a whole file of blocks that start with -----BEGIN CERTIFICATE-----"
        raise InvalidFieldError(flag, f"{path} does not hold certificates in PEM", cure) from None


def _configuration(pem: _Pem) -> grpc.ServerCertificateConfiguration:
    return grpc.ssl_server_certificate_configuration([(pem.key, pem.chain)], pem.authorities)
