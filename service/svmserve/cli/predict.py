"""`svmserve predict`."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Option

from svmcore.errors import InvalidFieldError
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
    from svmcore.data.files import Layout
    from svmcore.model.explanation import Explanation
    from svmcore.model.prediction import Prediction

_EXPLAINED_ROWS = 128  # At a time, since each may have thousands of parts.


class _Version(NamedTuple):
    """The one version that answers the whole file, here or on a server."""

    name: str
    number: int
    layout: "Layout"
    predict: Callable[["Csr"], "Prediction"]
    explain: Callable[..., list["Explanation"]]


def predict(
    model: ModelArgument,
    data: DataArgument,
    t: TOption = None,
    server: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Ask this server, not the repository.")
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Add what weighs most in each row's score.")] = False,
    count: Annotated[
        int | None, Option("--explain-count", help="The most parts in an explanation. The default is 5.")
    ] = None,
    label: Annotated[
        str | None,
        Option(
            "--explain-label", metavar="LABEL", help="The class or topic to explain. The default is the best."
        ),
    ] = None,
    repo: RepoOption = DEFAULT_REPO,
    as_json: JsonOption = False,
) -> None:
    """Answer each row of a file with a line of JSON, in order."""
    asked = {field: value for field, value in (("count", count), ("label", label)) if value is not None}
    if asked and not explain:
        raise InvalidFieldError(next(iter(asked)), "it belongs to an explanation", "add --explain")
    with _offline(repo, model, t) if server is None else _served(server, model, t) as version:
        batches = _answers(version, data, partial(version.explain, **asked) if explain else None)
        if as_json:
            _print_one_object(version, batches)
            return
        for answers in batches:
            sys.stdout.writelines(f"{answer}\n" for answer in answers)
            sys.stdout.flush()


@contextmanager
def _offline(repo: Path, model: str, t: float | None) -> Iterator[_Version]:
    from svmcore.data.files import Layout
    from svmcore.model.decisions import Override
    from svmcore.model.explanation import explain

    override = Override.of(t=t)
    stored = load_stored(repo, model)
    answer = partial(stored.model.predict, override=override)
    yield _Version(
        stored.name, stored.version, Layout.of(stored.model.spec), answer, partial(explain, stored.model)
    )


@contextmanager
def _served(address: str, model: str, t: float | None) -> Iterator[_Version]:
    from svmcore.data.files import Layout
    from svmserve.client import Client

    with Client(address) as client:
        info = client.get_model(model)
        pinned = f"{info.name}@{info.version}"
        layout = Layout(
            index_base=1 if info.index_base else 0,
            feature_count=info.feature_count,
            precomputed=info.kernel.kind == "precomputed",
        )
        answer = partial(client.predict, pinned, t=t)
        yield _Version(info.name, info.version, layout, answer, partial(client.explain, pinned))


def _answers(
    version: _Version, data: str, explain: Callable[["Csr"], list["Explanation"]] | None
) -> Iterator[Iterator[str]]:
    """Each row's answer as JSON, a batch at a time."""
    from svmcore.data.files import batches_for_model
    from svmserve.cli.answers import answer_objects, explanation_object

    for batch in batches_for_model(data, version.layout):
        with batch.locating_errors():
            answers = answer_objects(version.predict(batch.rows))
        if explain:
            pieces = (batch.rows[at : at + _EXPLAINED_ROWS] for at in range(0, len(batch), _EXPLAINED_ROWS))
            answers = (
                answer | {"explanation": explanation_object(why, version.layout.index_base)}
                for answer, why in zip(answers, chain.from_iterable(map(explain, pieces)), strict=True)
            )
        yield map(json.dumps, answers)


def _print_one_object(version: _Version, batches: Iterator[Iterator[str]]) -> None:
    """Written by pieces, so that this form too takes constant memory."""
    lead = f'{{"name": {json.dumps(version.name)}, "version": {version.number}, "predictions": ['
    for answer in chain.from_iterable(batches):
        sys.stdout.write(lead + answer)
        lead = ", "
    print("]}", flush=True)
