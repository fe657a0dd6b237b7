"""`svmserve inspect`."""

from svmserve.cli.common import (
    DEFAULT_REPO,
    JsonOption,
    ModelArgument,
    RepoOption,
    load_stored,
    print_json,
    say,
    timestamp,
    warn,
)
from svmserve.cli.summary import print_summary, summary_json


def inspect(model: ModelArgument, repo: RepoOption = DEFAULT_REPO, as_json: JsonOption = False) -> None:
    """Check a model's files, and describe it."""
    stored = load_stored(repo, model)
    manifest, training = stored.manifest, stored.model.spec.training
    for warning in training.warnings if training else ():
        warn(warning)
    if as_json:
        origin = manifest.model_dump(include={"format_version", "writer_version"})
        origin["created"] = timestamp(manifest.created)
        print_json(summary_json(stored.name, stored.version, stored.model) | origin)
        return
    published = f"published {timestamp(manifest.created)} by svmserve {manifest.writer_version}"
    say(f"{stored.name}@{stored.version}, {published}; its checksums and self-test hold.")
    say()
    print_summary(stored.model)
