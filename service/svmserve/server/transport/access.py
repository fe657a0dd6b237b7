"""Who may call: TLS, client certificates and bearer tokens. Importing this loads no Numba."""

import asyncio
import errno
import hashlib
import hmac
import logging
import time
from collections.abc import Callable
from pathlib import Path

from svmcore.errors import InvalidFieldError
from svmserve.server.blocking import in_daemon_thread
from svmserve.server.settings import Settings
from svmserve.server.transport.certificates import Certificates
from svmserve.wire.credentials import parse_tokens, read_credential
from svmserve.wire.errors import UnauthenticatedError

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_REWRITE_SECONDS = 0.05
_TOKEN_FLAG = "--token-file"
# These say nothing of what the file holds, so the tokens outlast them, though not for ever.
_PASSING_ERRORS = {
    errno.EMFILE,
    errno.ENFILE,
    errno.ENOMEM,
    errno.EIO,
    errno.ESTALE,
    errno.ETIMEDOUT,
    errno.EAGAIN,
}
_PASSING_SECONDS = 300.0


class Access:
    def __init__(self, settings: Settings) -> None:
        cert, key = settings.tls_cert, settings.tls_key
        self.certificates = Certificates(cert, key, settings.tls_client_ca) if cert and key else None
        self._tokens = _Tokens(settings.token_file) if settings.token_file else None
        self.needs_token = self._tokens is not None

    def check_token(self, authorization: str | None) -> None:
        """Raise unless the value of an Authorization header lets its caller in."""
        if self._tokens is None:
            return
        scheme, _, token = (authorization or "").strip().partition(" ")
        if scheme.lower() != "bearer" or not token:
            raise UnauthenticatedError('the server requires a token; send "authorization: Bearer TOKEN"')
        if not self._tokens.accepts(token.strip()):
            raise UnauthenticatedError("the server does not accept this token; ask its operator for one")

    async def follow(self) -> None:
        """Take up changes to the files, until cancelled."""
        if self._tokens and not self.certificates:
            log.warning("tokens travel in clear text; give --tls-cert, unless a proxy provides TLS")
        async with asyncio.TaskGroup() as tasks:
            if certificates := self.certificates:
                tasks.create_task(_follow(certificates.refresh, "certificates", "the old ones stay in use"))
            if tokens := self._tokens:
                tasks.create_task(
                    _follow(tokens.refresh, "tokens", "only those that it is known to hold get in")
                )


class _Tokens:
    """Only digests are kept, and they are of one length, so a comparison's time tells nothing."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._digests: list[bytes] = []
        self._read_at = time.monotonic()
        self.refresh()

    def accepts(self, token: str) -> bool:
        digest = _digest(token)
        return sum(hmac.compare_digest(digest, known) for known in self._digests) > 0

    def refresh(self) -> bool:
        """Whether the tokens changed. A fault is raised; only a passing one keeps the old tokens."""
        digests, fault = self._read()
        changed = digests != self._digests
        if changed and self._digests:  # A file that is rewritten in place is empty for a moment.
            time.sleep(_REWRITE_SECONDS)
            digests, fault = self._read()
        self._digests = digests
        if fault is not None:
            raise fault
        return changed

    def _read(self) -> tuple[list[bytes], InvalidFieldError | None]:
        try:
            tokens, fault = parse_tokens(read_credential(self._path, _TOKEN_FLAG), self._path, _TOKEN_FLAG)
        except InvalidFieldError as error:
            passing = isinstance(cause := error.__context__, OSError) and cause.errno in _PASSING_ERRORS
            kept = passing and time.monotonic() - self._read_at < _PASSING_SECONDS
            return self._digests if kept else [], error
        self._read_at = time.monotonic()
        return list(map(_digest, tokens)), fault


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="backslashreplace")).digest()


async def _follow(refresh: Callable[[], bool], what: str, meanwhile: str) -> None:
    reported = ""
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        try:
            if await in_daemon_thread(refresh):
                log.info("took up the new %s", what)
            reported = ""
        except InvalidFieldError as error:
            if str(error) != reported:
                log.error("%s; %s", error, meanwhile)
            reported = str(error)
