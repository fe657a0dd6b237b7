"""`svmserve predict`."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Option

from svmserve.cli.common import (
    DEFAULT_REPO,
    DataArgument,
    JsonOption,
    ModelArgument,
    RepoOption,
    TOption,
    load_stored,
)

if TYPE_CHECKING:
    from svmcore.arrays import Csr
    from svmcore.data.dataset import IndexBase
    from svmcore.model.prediction import Prediction


class _Version(NamedTuple):
    """The one version that answers the whole file, here or on a server."""

    name: str
    number: int
    index_base: "IndexBase"
    predict: Callable[["Csr"], "Prediction"]


def predict(
    model: ModelArgument,
    data: DataArgument,
    t: TOption = None,
    server: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Ask this server, not the repository.")
    ] = None,
    repo: RepoOption = DEFAULT_REPO,
    as_json: JsonOption = False,
) -> None:
    """Answer each row of a file with a line of JSON, in order."""
    with _offline(repo, model, t) if server is None else _served(server, model, t) as version:
        if as_json:
            _print_one_object(version, data)
            return
        for answers in _answers(version, data):
            sys.stdout.writelines(f"{answer}\n" for answer in answers)
            sys.stdout.flush()


@contextmanager
def _offline(repo: Path, model: str, t: float | None) -> Iterator[_Version]:
    from svmcore.model.decisions import Override

    override = Override.of(t=t)
    stored = load_stored(repo, model)
    answer = partial(stored.model.predict, override=override)
    yield _Version(stored.name, stored.version, stored.model.spec.input.index_base, answer)


@contextmanager
def _served(address: str, model: str, t: float | None) -> Iterator[_Version]:
    from svmserve.client import Client

    with Client(address) as client:
        info = client.get_model(model)
        answer = partial(client.predict, f"{info.name}@{info.version}", t=t)
        yield _Version(info.name, info.version, 1 if info.index_base else 0, answer)


def _answers(version: _Version, data: str) -> Iterator[list[str]]:
    """Each row's answer as JSON, a batch at a time."""
    from svmcore.data.libsvm import libsvm_batches
    from svmcore.model.decisions import Decision

    decision_text = {decision.value: decision.text for decision in Decision}
    for batch in libsvm_batches(data, index_base=version.index_base):
        with batch.locating_errors():
            prediction = version.predict(batch.rows)
        columns = {name: column.tolist() for name, column in prediction.columns().items()}
        fields = {
            "label": columns["labels"],
            "decision": [decision_text[decision] for decision in columns["decisions"]],
            "score": columns["scores"],
            "probability": columns.get("probabilities", [None] * len(prediction)),
        }
        yield [json.dumps(dict(zip(fields, row, strict=True))) for row in zip(*fields.values(), strict=True)]


def _print_one_object(version: _Version, data: str) -> None:
    """Written by pieces, so that this form too takes constant memory."""
    lead = f'{{"name": {json.dumps(version.name)}, "version": {version.number}, "predictions": ['
    for answers in _answers(version, data):
        sys.stdout.write(lead + ", ".join(answers))
        lead = ", "
    print("]}", flush=True)
