"""Files of tokens, certificates and keys, as the server and the client both read them."""

import re
import ssl
from codecs import BOM_UTF8
from pathlib import Path
from typing import NoReturn

from svmcore.base.files import read_whole
from svmcore.errors import InvalidFieldError

TOKEN_CURE = "use ASCII letters, digits and punctuation, without spaces"
_MAX_FILE_BYTES = 4 * 2**20
_TOKEN = re.compile(r"[!-~]{1,4096}")


def read_credential(path: Path, field: str) -> bytes:
    try:
        return read_whole(path, _MAX_FILE_BYTES).removeprefix(BOM_UTF8)
    except OSError as error:
        problem = f"{path} cannot be read: {error.strerror}"
        raise InvalidFieldError(field, problem, "check the path and its permissions") from None


def load_certificates(context: ssl.SSLContext, path: Path, field: str) -> None:
    try:
        context.load_verify_locations(path)
    except OSError:
        cure = "give a whole file of blocks that start with -----BEGIN CERTIFICATE-----"
        raise InvalidFieldError(field, f"{path} does not hold certificates in PEM", cure) from None


def load_pair(context: ssl.SSLContext, cert: Path, key: Path, cert_field: str, key_field: str) -> None:
    """gRPC would take unsound files, and then fail each handshake without saying why."""

    def refuse_password() -> NoReturn:
        raise InvalidFieldError(key_field, f"{key} is encrypted", "decrypt it with openssl pkey")

    # Alone first, since OpenSSL does not say which file of a pair is at fault.
    load_certificates(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), cert, cert_field)
    try:
        context.load_cert_chain(cert, key, password=refuse_password)
    except OSError as error:
        reason = getattr(error, "reason", None)
        if reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            problem = f"{key} is not the key of the first certificate in {cert}"
        else:
            problem = f"{key} is not a usable private key in PEM" + (f" ({reason})" if reason else "")
        raise InvalidFieldError(
            key_field, problem, "give the key that the certificate was made for"
        ) from None


def is_token(text: str) -> bool:
    return bool(_TOKEN.fullmatch(text))


def parse_tokens(content: bytes, path: Path, field: str) -> tuple[list[str], InvalidFieldError | None]:
    """The tokens, one on each line but for blanks and # comments; and the file's fault, which quotes none."""
    lines = [line.strip() for line in content.decode(errors="replace").splitlines()]
    entries = {number: line for number, line in enumerate(lines, 1) if line and not line.startswith("#")}
    tokens, fault = list(filter(is_token, entries.values())), None
    if bad := [number for number, line in entries.items() if not is_token(line)]:
        cure = f"{TOKEN_CURE}, and save the file as UTF-8"
        fault = InvalidFieldError(field, f"{path}, line {bad[0]}, is not a token", cure)
    elif not tokens:
        fault = InvalidFieldError(field, f"{path} holds no token", "write one on each line")
    return tokens, fault
