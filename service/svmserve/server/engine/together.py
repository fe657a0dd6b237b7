"""Several requests' rows, embedded and scored at once. Each gets what it would have got alone."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar, cast

from svmcore.answers.decisions import Override
from svmcore.answers.prediction import Prediction
from svmcore.model.model import Model
from svmcore.rows.table import Embeddings, Table
from svmserve.server.watch.observations import answers_of_each, spans

Part = TypeVar("Part")
Result = TypeVar("Result")


class Question(NamedTuple):
    rows: Table
    override: Override | None


class Answer(NamedTuple):
    prediction: Prediction
    embeddings: Embeddings | None = None


def answer_together(model: Model, questions: Sequence[Question]) -> list[Answer | Exception]:
    """Embedding comes first and apart, so that a request which fails later costs no text a second one."""
    outcomes: dict[int, Answer | Exception] = {}
    by_override: defaultdict[Override | None, dict[int, Table]] = defaultdict(dict)
    for at, rows in enumerate(failing_alone(partial(_embed, model), [one.rows for one in questions])):
        if isinstance(rows, Exception):
            outcomes[at] = rows
        else:
            by_override[questions[at].override][at] = rows
    for override, tables in by_override.items():
        answers = failing_alone(partial(_score, model, override), list(tables.values()))
        outcomes.update(zip(tables, answers, strict=True))
    return [outcomes[at] for at in range(len(questions))]


def _embed(model: Model, tables: list[Table]) -> list[Table]:
    whole = cast(Table, model.embedded(Table.concatenate(tables)))
    return [whole[span] for span in spans(tables)]


def _score(model: Model, override: Override | None, tables: list[Table]) -> list[Answer]:
    whole = model.predict(Table.concatenate(tables), override)
    return list(map(Answer, answers_of_each(whole, tables), (own.embeddings for own in tables)))


def failing_alone(job: Callable[[list[Part]], list[Result]], parts: list[Part]) -> list[Result | Exception]:
    """Halve what fails, until the error is one request's and counts that request's rows."""
    try:
        return list(job(parts))
    except Exception as error:
        if len(parts) == 1:
            return [error]
    half = len(parts) // 2
    return failing_alone(job, parts[:half]) + failing_alone(job, parts[half:])
