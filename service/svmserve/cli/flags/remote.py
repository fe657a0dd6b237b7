"""The flags with which a command calls a server."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

from typer import Context

from svmcore.base.options import File, Options, option
from svmcore.errors import InvalidFieldError

if TYPE_CHECKING:
    from svmserve.client import Client


@dataclass(frozen=True, slots=True, kw_only=True)
class CallOptions(Options):
    """A field takes the name of `Client`'s option."""

    # Not SVMSERVE_TLS_CERT and the like, which are a server's own, and may be set in the same shell.
    variable_prefix = "SVMSERVE_CLIENT_"

    tls: bool = option(False, "Use TLS, and trust the public authorities.", "Server")
    tls_ca: File | None = option(None, "Use TLS, and trust these authorities.", "Server")
    tls_cert: File | None = option(None, "The client's certificate, for mutual TLS.", "Server")
    tls_key: File | None = option(None, "Its private key.", "Server")
    token_file: File | None = option(None, "Send the first bearer token in this file.", "Server")
    routing_key: str | None = option(
        None, "Ask the version that a canary's split gives this key.", "Server", metavar="KEY"
    )
    request_id: str | None = option(None, "The run's name in the server's logs.", "Server", metavar="ID")
    timeout: float | None = option(
        None, "The time allowed for each batch of rows. The default is 60.", "Server", metavar="S"
    )
    retries: int | None = option(
        None, "Repeats of a request to a busy or absent server. The default is 5.", "Server"
    )

    def connect(self, server: str) -> "Client":
        from svmserve.client import Client
        from svmserve.wire.credentials import parse_tokens, read_credential

        given = {
            name: value for name, value in self.given().items() if name not in ("routing_key", "request_id")
        }
        if path := given.pop("token_file", None):
            tokens, fault = parse_tokens(read_credential(path, "token_file"), path, "token_file")
            if fault is not None:
                raise fault
            given["token"] = tokens[0]
        return Client(server, **given)


def on_command_line(context: Context, name: str) -> bool:
    """As opposed to a variable or a default."""
    return (source := context.get_parameter_source(name)) is not None and source.name == "COMMANDLINE"


def refuse_without_server(context: Context) -> None:
    """A flag would be ignored in silence. A variable may well be meant for another command."""
    for one in fields(CallOptions):
        if on_command_line(context, one.name):
            raise InvalidFieldError(one.name, "it belongs to a call to a server", "add --server HOST:PORT")
