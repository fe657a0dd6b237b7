"""What `GetModel` and `ListModels` say."""

from svmcore.store.repository import StoredModel
from svmserve.server.catalog import Entry
from svmserve.v1 import prediction_pb2 as pb
from svmserve.wire.errors import shortened


def describe_version(stored: StoredModel) -> pb.ModelInfo:
    spec = stored.model.spec
    bounds = spec.bounds[0].bounds()
    info = pb.ModelInfo(
        name=stored.name,
        version=stored.version,
        task=f"TASK_{spec.task.upper()}",
        classes=spec.classes,
        positive_label=spec.positive_label,
        feature_count=spec.input.feature_count,
        index_base=spec.input.index_base,
        scale=spec.input.scale,
        kernel=pb.Kernel(**spec.kernel.model_dump()),
        support_vector_count=stored.model.support_vector_count,
        calibrated=bool(spec.calibration),
        yes_above=bounds.yes_above,
        no_below=bounds.no_below,
    )
    info.create_time.FromDatetime(stored.manifest.created)
    return info


def describe_name(entry: Entry) -> pb.ModelListing:
    ready = [pb.VersionStatus(version=version, state=pb.VERSION_STATE_READY) for version in entry.loaded]
    failed = [
        pb.VersionStatus(version=version, state=pb.VERSION_STATE_FAILED, error=shortened(error))
        for version, error in entry.failed.items()
    ]
    default = entry.default
    return pb.ModelListing(
        name=entry.name,
        default_version=0 if default is None else default.stored.version,
        versions=sorted(ready + failed, key=lambda status: status.version),
        aliases=entry.aliases,
        error=shortened(entry.error),
    )
