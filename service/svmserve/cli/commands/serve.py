"""`svmserve serve`. Its options are the fields of `Settings`."""

from svmserve.cli.flags.declared import with_flags
from svmserve.server.settings import Settings


@with_flags()
def serve(settings: Settings) -> None:
    """Serve the repository's models over gRPC and HTTP."""
    from svmserve.server.process.setup import prepare, run

    prepare(settings)
    if settings.workers == 1:
        from svmserve.server.process.worker import serve_alone

        run(serve_alone(settings))
    else:
        from svmserve.server.process.supervisor import supervise

        run(supervise(settings))
