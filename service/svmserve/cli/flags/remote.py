"""The flags with which a command calls a server. A parameter takes the name of `Client`'s option."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from svmcore.errors import InvalidFieldError

if TYPE_CHECKING:
    from svmserve.client import Client

_PANEL = "Server"
_TLS_NAMES = ("tls", "tls_ca", "tls_cert", "tls_key")
_PATIENCE_NAMES = ("timeout", "retries")


def _flag(name: str, metavar: str | None, text: str) -> object:
    # Not SVMSERVE_TLS_CERT and the like, which are a server's own, and may be set in the same shell.
    variable = "SVMSERVE_CLIENT_" + name.upper().replace("-", "_")
    return Option(f"--{name}", help=text, metavar=metavar, envvar=variable, rich_help_panel=_PANEL)


ServerFlag = Annotated[
    str | None,
    Option(metavar="HOST:PORT", help="Ask this server, not the repository.", rich_help_panel=_PANEL),
]
TlsFlag = Annotated[bool, _flag("tls", None, "Use TLS, and trust the public authorities.")]
TlsCaFlag = Annotated[Path | None, _flag("tls-ca", "FILE", "Use TLS, and trust these authorities.")]
TlsCertFlag = Annotated[Path | None, _flag("tls-cert", "FILE", "The client's certificate, for mutual TLS.")]
TlsKeyFlag = Annotated[Path | None, _flag("tls-key", "FILE", "Its private key.")]
TokenFileFlag = Annotated[
    Path | None, _flag("token-file", "FILE", "Send the first bearer token in this file.")
]
RoutingKeyFlag = Annotated[
    str | None, _flag("routing-key", "KEY", "Ask the version that a canary's split gives this key.")
]
RequestIdFlag = Annotated[str | None, _flag("request-id", "ID", "The run's name in the server's logs.")]
TimeoutFlag = Annotated[
    float | None, _flag("timeout", "S", "The time allowed for each batch of rows. The default is 60.")
]
RetriesFlag = Annotated[
    int | None, _flag("retries", "N", "Repeats of a request to a busy or absent server. The default is 5.")
]


def refuse_without_server(context: Context) -> None:
    """A flag would be ignored in silence. A variable may well be meant for another command."""
    for name in (*_TLS_NAMES, *_PATIENCE_NAMES, "token_file", "routing_key", "request_id"):
        if (source := context.get_parameter_source(name)) is not None and source.name == "COMMANDLINE":
            raise InvalidFieldError(name, "it belongs to a call to a server", "add --server HOST:PORT")


def connect(context: Context) -> "Client":
    from svmserve.client import Client
    from svmserve.wire.credentials import parse_tokens, read_credential

    flags, token = context.params, None
    if flags["token_file"] is not None:
        path = Path(flags["token_file"])
        tokens, fault = parse_tokens(read_credential(path, "token_file"), path, "token_file")
        if fault is not None:
            raise fault
        token = tokens[0]
    given = {name: flags[name] for name in (*_TLS_NAMES, *_PATIENCE_NAMES) if flags[name] is not None}
    return Client(flags["server"], token=token, **given)
