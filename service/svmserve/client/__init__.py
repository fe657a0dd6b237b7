"""The Python client. Importing it loads no Numba."""

from svmserve.client.client import Client
from svmserve.wire.answers import ServedPrediction
from svmserve.wire.errors import ServerError, UnavailableError

__all__ = ["Client", "ServedPrediction", "ServerError", "UnavailableError"]
