"""`svmserve serve`. Its options are the fields of `Settings`."""

from dataclasses import Field, fields
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer

from svmserve.server.settings import Settings, flag_of


def serve(**values: Any) -> None:
    """Serve the repository's models over gRPC and HTTP."""
    settings = Settings(**values)
    from svmserve.server.process.setup import prepare, run

    prepare(settings)
    if settings.workers == 1:
        from svmserve.server.process.worker import serve_alone

        run(serve_alone(settings))
    else:
        from svmserve.server.process.supervisor import supervise

        run(supervise(settings))


def _parameter(setting: Field[Any]) -> Parameter:
    option = typer.Option(
        flag_of(setting.name),
        envvar=f"SVMSERVE_{setting.name.upper()}",
        metavar=setting.metadata["metavar"],
        help=setting.metadata["help"],
    )
    annotation = Annotated[setting.type, option]  # type: ignore[name-defined]
    return Parameter(setting.name, Parameter.KEYWORD_ONLY, default=setting.default, annotation=annotation)


_PARAMETERS = [_parameter(setting) for setting in fields(Settings)]
serve.__signature__ = Signature(_PARAMETERS)  # type: ignore[attr-defined]
serve.__annotations__ = {parameter.name: parameter.annotation for parameter in _PARAMETERS}
