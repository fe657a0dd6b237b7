"""The Python client. Importing it loads no Numba."""

from svmserve.client.client import Client
from svmserve.wire.answers import ServedPrediction
from svmserve.wire.errors import BusyError, DeadlineError, ServerError, UnauthenticatedError, UnavailableError

__all__ = [
    "BusyError",
    "Client",
    "DeadlineError",
    "ServedPrediction",
    "ServerError",
    "UnauthenticatedError",
    "UnavailableError",
]
