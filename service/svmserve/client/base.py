"""What the two clients share: their options, and the meaning of what comes back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import grpc

from svmcore.errors import InvalidFieldError, SvmError
from svmcore.rows.frames import is_frame
from svmserve.client.calls import Calls, PredictOptions
from svmserve.client.channel import File, check_address, tls_credentials
from svmserve.v1 import prediction_pb2 as pb
from svmserve.wire.credentials import TOKEN_CURE, is_token
from svmserve.wire.errors import ServerError, decode_error


class BaseClient(ABC):
    def __init__(
        self,
        address: str,
        *,
        timeout: float = 60.0,
        retries: int = 5,
        tls: bool = False,
        tls_ca: File = None,
        tls_cert: File = None,
        tls_key: File = None,
        token: str | None = None,
    ) -> None:
        """`address` is "HOST:PORT". Requests go in turn to each address that the host's name has.

        `timeout` is the seconds for a whole call, with its parts and retries. A request is repeated up to
        `retries` times if the server is busy, stopping or out of reach.

        `tls` trusts the public authorities, and `tls_ca` those in a PEM file. `tls_cert` and `tls_key` are
        the client's own PEM files, for mutual TLS. Any of the four turns TLS on. `token` goes with each call.
        """
        check_address(address)
        if token is not None and not is_token(token := token.strip()):
            raise InvalidFieldError("token", "it is empty, or is not a token", TOKEN_CURE)
        self._address, self._calls, self._closed = address, Calls(address, timeout, retries), False
        self._metadata = (("authorization", f"Bearer {token}"),) if token else None
        self._connect(tls_credentials(tls, tls_ca, tls_cert, tls_key))

    @abstractmethod
    def _connect(self, credentials: grpc.ChannelCredentials | None) -> None: ...

    def _check_open(self) -> None:
        if self._closed:
            raise ServerError("the client is closed; make a new one", grpc.StatusCode.CANCELLED)

    def _error(self, failed: grpc.RpcError | pb.Error) -> SvmError:
        self._check_open()  # Closing cancels calls too, and those must not be repeated.
        return decode_error(failed, self._address)

    def _outcome(self, reply: pb.PredictStreamResponse) -> pb.PredictResponse | SvmError:
        return self._error(reply.error) if reply.HasField("error") else reply.response


def check_batches(batches: Any) -> None:
    """Looping over one table would give its column names, or its columns, as if they were rows."""
    if isinstance(batches, Mapping) or is_frame(batches) or getattr(batches, "ndim", 0) == 2:
        raise InvalidFieldError("batches", "got one batch", "give an iterable of batches, or call predict")


def of_batch(options: PredictOptions, number: int) -> PredictOptions:
    """Each batch of a stream has its own name in the logs: "ID/0", "ID/1" and so on."""
    request_id = options.get("request_id")
    return {**options, "request_id": f"{request_id}/{number}"} if request_id else options
