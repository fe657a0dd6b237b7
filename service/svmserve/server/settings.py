"""What an operator can set. Importing this is cheap, so that `serve --help` can show the defaults."""

from dataclasses import dataclass
from pathlib import Path

from svmcore.errors import InvalidFieldError


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    """Checked once, here. Each field is the flag of `svmserve serve` that has its name."""

    repo: Path = Path("models")
    model_dir: Path | None = None
    model_name: str | None = None
    host: str = "127.0.0.1"
    port: int = 50051
    http_port: int = 8080
    max_message_mib: int = 32
    max_rows: int = 100_000
    threads: int = 2
    grace_seconds: float = 10.0
    explain_values: bool = False

    def __post_init__(self) -> None:
        if (self.model_dir is None) != (self.model_name is None):
            raise InvalidFieldError(
                "--model-dir", "it goes together with --model-name", "give both, or neither"
            )
        _within("--port", self.port, 0, 65535)
        _within("--http-port", self.http_port, 0, 65535)
        _within("--max-message-mib", self.max_message_mib, 1, 2047)  # Protobuf stops at 2 GiB.
        _within("--max-rows", self.max_rows, 1, 10_000_000)
        _within("--threads", self.threads, 1, 1024)
        _within("--grace-seconds", self.grace_seconds, 0, 86_400)
        if self.port == self.http_port != 0:
            raise InvalidFieldError("--http-port", f"{self.port} is the gRPC port too", "choose another")

    @property
    def max_message_bytes(self) -> int:
        return self.max_message_mib * 2**20


def _within(flag: str, value: float, least: int, most: int) -> None:
    if not least <= value <= most:  # NaN fails this too.
        raise InvalidFieldError(flag, f"got {value}", f"use a number from {least} to {most}")
