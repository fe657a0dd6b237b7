"""What an operator can set. Importing this is cheap, so that `serve --help` can show the defaults."""

# ruff: noqa: RUF009 (the helpers below return dataclass fields)
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from svmcore.errors import InvalidFieldError

Value = TypeVar("Value")
_DAY = 86_400


def _setting(default: Value, metavar: str | None, text: str, **limits: Any) -> Value:
    """`limits` may be `within=(least, most)` or `among=(choices)`."""
    return field(default=default, metadata={"metavar": metavar, "help": text, **limits})


def _file(text: str, metavar: str = "FILE") -> Path | None:
    return _setting(None, metavar, text)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """Checked once, here. Each field is a flag of `svmserve serve`, and an SVMSERVE_ environment variable."""

    repo: str = _setting("models", "DIR", "The model repository: a folder, or s3://BUCKET/PREFIX.")
    model_dir: Path | None = _file("Serve one version's folder instead of a repository.", "DIR")
    model_name: str | None = _setting(None, "NAME", "The name to serve --model-dir under.")
    poll_seconds: float = _setting(0.5, "S", "How often the repository is looked at.", within=(0.01, _DAY))
    keep_versions: int = _setting(
        2, "N", "Each name's newest versions that stay loaded, beside the aliased.", within=(1, 10_000)
    )
    on_demand_versions: int = _setting(
        4, "N", "Older versions that stay loaded after a request for them.", within=(1, 10_000)
    )

    host: str = _setting("127.0.0.1", "HOST", "The address to listen on; 0.0.0.0 is every interface.")
    port: int = _setting(50051, "PORT", "The gRPC port; 0 picks a free one.", within=(0, 65535))
    http_port: int = _setting(8080, "PORT", "The HTTP port; 0 picks a free one.", within=(0, 65535))
    workers: int = _setting(1, "N", "Processes that share the two ports.", within=(1, 256))
    threads: int | None = _setting(
        None,
        "N",
        "Each worker's threads for large requests. The default shares out the CPU limit.",
        within=(1, 1024),
    )
    float32: bool = _setting(False, None, "Score batches in float32: faster, with the same decisions.")
    max_connection_seconds: float = _setting(
        300.0, "S", "After this, a client is asked to reconnect, so that load spreads.", within=(1, 20 * _DAY)
    )
    drain_seconds: float = _setting(
        0.0, "S", "After SIGTERM: how long to go on serving while not ready.", within=(0, _DAY)
    )
    grace_seconds: float = _setting(
        10.0, "S", "After that: how long calls in flight may take.", within=(0, _DAY)
    )

    # Protobuf stops at 2 GiB.
    max_message_mib: int = _setting(32, "MIB", "The largest request.", within=(1, 2047))
    max_rows: int = _setting(100_000, "N", "The most rows in a request.", within=(1, 10_000_000))
    max_text_length: int = _setting(
        1_000_000, "N", "The most characters in a record's field.", within=(1, 2**31)
    )
    max_streams: int = _setting(
        1000, "N", "The most open PredictStream calls per worker.", within=(1, 1_000_000)
    )
    max_queue_seconds: float = _setting(
        0.5, "S", "The most work that may wait; beyond it, calls are refused.", within=(0, _DAY)
    )
    max_bulk_queue_seconds: float = _setting(
        10.0, "S", "The same for large requests, which queue apart.", within=(0, _DAY)
    )

    tls_cert: Path | None = _file("The server's certificate chain, in PEM. It turns TLS on for both ports.")
    tls_key: Path | None = _file("Its private key.")
    tls_client_ca: Path | None = _file("Require client certificates that these authorities signed.")
    token_file: Path | None = _file("Require one of these bearer tokens, one on each line.")
    explain_values: bool = _setting(
        False, None, "Let Explain return support vectors' features: training data."
    )

    decision_log: Path | None = _file("Log every answer as JSON Lines in this folder.", "DIR")
    decision_log_mib: int = _setting(
        64, "MIB", "The size at which a decision log is rotated.", within=(1, 2**20)
    )
    decision_log_files: int = _setting(
        16, "N", "The rotated decision logs that are kept.", within=(1, 100_000)
    )
    drift_rows: int = _setting(
        5000, "N", "The recent rows that drift is measured on; 0 is off.", within=(0, 1_000_000)
    )
    log_level: str = _setting(
        "info",
        "LEVEL",
        "debug, which logs each request without its rows, info, warning or error.",
        among=("debug", "info", "warning", "error"),
    )
    log_format: str = _setting("text", "FORMAT", "text or json.", among=("text", "json"))

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, flag = getattr(self, setting.name), flag_of(setting.name)
            least, most = setting.metadata.get("within", (None, None))
            if least is not None and value is not None and not least <= value <= most:  # NaN fails this too.
                raise InvalidFieldError(flag, f"got {value}", f"use a number from {least} to {most}")
            if value not in (choices := setting.metadata.get("among", [value])):
                raise InvalidFieldError(flag, f"got {value!r}", f"use one of {', '.join(choices)}")
        for one, other in (("model_dir", "model_name"), ("tls_cert", "tls_key")):
            if (getattr(self, one) is None) != (getattr(self, other) is None):
                raise InvalidFieldError(
                    flag_of(one), f"it goes together with {flag_of(other)}", "give both, or neither"
                )
        if self.tls_client_ca is not None and self.tls_cert is None:
            raise InvalidFieldError("--tls-client-ca", "it needs TLS", "give --tls-cert and --tls-key too")
        if self.port == self.http_port != 0:
            raise InvalidFieldError("--http-port", f"{self.port} is the gRPC port too", "choose another")

    @property
    def max_message_bytes(self) -> int:
        return self.max_message_mib * 2**20
