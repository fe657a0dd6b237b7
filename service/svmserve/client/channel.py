"""The connection to a server: in clear text, with TLS, or with mutual TLS."""

import ssl
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import grpc

from svmcore.errors import InvalidFieldError
from svmserve.wire.credentials import load_certificates, load_pair, read_credential

File: TypeAlias = str | PathLike[str] | None

_LOOPBACK = ("localhost:", "127.0.0.1:", "[::1]:")


def open_channel(address: str, tls: bool, ca: File, cert: File, key: File) -> grpc.Channel:
    options = [("grpc.max_receive_message_length", -1)]
    if address.startswith(_LOOPBACK):  # gRPC would send even these calls to the environment's proxy.
        options.append(("grpc.enable_http_proxy", 0))
    if not tls and ca is None and cert is None and key is None:
        return grpc.insecure_channel(address, options)
    return grpc.secure_channel(address, _credentials(ca, cert, key), options)


def _credentials(ca: File, cert: File, key: File) -> grpc.ChannelCredentials:
    trial = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authorities = chain = secret = None
    if ca is not None:
        authorities = read_credential(Path(ca), "tls_ca")
        load_certificates(trial, Path(ca), "tls_ca")
    if cert is not None and key is not None:
        chain, secret = read_credential(Path(cert), "tls_cert"), read_credential(Path(key), "tls_key")
        load_pair(trial, Path(cert), Path(key), "tls_cert", "tls_key")
    elif cert is not None or key is not None:
        absent = "tls_cert" if cert is None else "tls_key"
        raise InvalidFieldError(absent, "it is missing", "give both the client's certificate and its key")
    return grpc.ssl_channel_credentials(authorities, secret, chain)
