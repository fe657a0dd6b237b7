"""`svmserve serve`."""

import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from svmserve.cli.common import DEFAULT_REPO, RepoOption, printable
from svmserve.server.settings import Settings

_DEFAULTS = Settings()


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class _PlainFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))  # A message may quote a damaged file.


def _setting(flag: str, metavar: str | None, text: str) -> Any:
    """A flag, and the environment variable of the same name."""
    variable = "SVMSERVE_" + flag.removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, envvar=variable, metavar=metavar, help=text)


def serve(
    repo: RepoOption = DEFAULT_REPO,
    model_dir: Annotated[
        Path | None, _setting("--model-dir", "DIR", "Serve one version's folder instead of a repository.")
    ] = None,
    model_name: Annotated[
        str | None, _setting("--model-name", "NAME", "The name to serve --model-dir under.")
    ] = None,
    host: Annotated[
        str, _setting("--host", "HOST", "The address to listen on; 0.0.0.0 is every interface.")
    ] = _DEFAULTS.host,
    port: Annotated[int, _setting("--port", "PORT", "The gRPC port; 0 picks a free one.")] = _DEFAULTS.port,
    http_port: Annotated[
        int,
        _setting("--http-port", "PORT", "The port of /metrics, /healthz and /readyz; 0 picks a free one."),
    ] = _DEFAULTS.http_port,
    max_message_mib: Annotated[
        int, _setting("--max-message-mib", "MIB", "The largest request.")
    ] = _DEFAULTS.max_message_mib,
    max_rows: Annotated[int, _setting("--max-rows", "N", "The most rows in a request.")] = _DEFAULTS.max_rows,
    threads: Annotated[
        int, _setting("--threads", "N", "Threads that score large requests.")
    ] = _DEFAULTS.threads,
    grace_seconds: Annotated[
        float, _setting("--grace-seconds", "S", "How long calls in flight may take after SIGTERM.")
    ] = _DEFAULTS.grace_seconds,
    explain_values: Annotated[
        bool,
        _setting("--explain-values", None, "Let Explain return support vectors' features: training data."),
    ] = _DEFAULTS.explain_values,
    log_level: Annotated[
        LogLevel, _setting("--log-level", None, "At debug, every request is logged, without its rows.")
    ] = LogLevel.INFO,
) -> None:
    """Serve every model in the repository over gRPC, with metrics and health checks over HTTP."""
    settings = Settings(
        repo=repo,
        model_dir=model_dir,
        model_name=model_name,
        host=host,
        port=port,
        http_port=http_port,
        max_message_mib=max_message_mib,
        max_rows=max_rows,
        threads=threads,
        grace_seconds=grace_seconds,
        explain_values=explain_values,
    )
    from prometheus_client import disable_created_metrics

    from svmserve.server.server import run, serve_until_signalled

    disable_created_metrics()  # type: ignore[no-untyped-call]
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("svmserve").setLevel(log_level.upper())
    run(serve_until_signalled(settings))
