"""`ExplainRequest` and `Explanation`."""

from dataclasses import asdict

from svmcore.answers.explanation import Explanation, FeaturePart, SupportVectorPart
from svmcore.errors import TooLargeError
from svmserve.v1 import prediction_pb2 as pb
from svmserve.wire.answers import MAX_RESPONSE_CELLS
from svmserve.wire.requests import Sendable, encode_rows

MAX_RESPONSE_PARTS = 50_000


def encode_explain_request(model: str, rows: Sendable, count: int, label: str | None) -> pb.ExplainRequest:
    request = pb.ExplainRequest(model=model, part_count=count, label=label)
    encode_rows(request, rows)
    return request


def check_explanation_size(row_count: int, part_count: int, values_per_part: int) -> None:
    most = min(MAX_RESPONSE_PARTS, MAX_RESPONSE_CELLS // max(values_per_part, 1))
    if row_count * part_count > most:
        raise TooLargeError(
            f"rows: got {row_count}, with {part_count} parts each; ask for at most {most} parts at once"
        )


def encode_explanation(explanation: Explanation) -> pb.Explanation:
    return pb.Explanation(
        positive_label=explanation.positive_label,
        negative_label=explanation.negative_label,
        score=explanation.score,
        bias=explanation.bias,
        remainder=explanation.remainder,
        support_vectors=map(_encode_support_vector, explanation.support_vectors),
        features=map(asdict, explanation.features),
    )


def decode_explanation(message: pb.Explanation) -> Explanation:
    return Explanation(
        positive_label=message.positive_label if message.HasField("positive_label") else None,
        negative_label=message.negative_label if message.HasField("negative_label") else None,
        score=message.score,
        bias=message.bias,
        remainder=message.remainder,
        support_vectors=tuple(map(_decode_support_vector, message.support_vectors)),
        features=tuple(
            FeaturePart(
                index=part.index,
                name=part.name if part.HasField("name") else None,
                weight=part.weight,
                scaled_value=part.scaled_value,
                contribution=part.contribution,
            )
            for part in message.features
        ),
    )


def _encode_support_vector(part: SupportVectorPart) -> pb.SupportVectorPart:
    row = part.values
    return pb.SupportVectorPart(
        index=part.index,
        training_row=part.training_row,
        coefficient=part.coefficient,
        kernel_value=part.kernel_value,
        contribution=part.contribution,
        values=None
        if row is None
        else pb.SparseRows(indptr=[0, len(row)], indices=list(row), values=row.values()),
    )


def _decode_support_vector(part: pb.SupportVectorPart) -> SupportVectorPart:
    row = part.values
    return SupportVectorPart(
        index=part.index,
        training_row=part.training_row if part.HasField("training_row") else None,
        coefficient=part.coefficient,
        kernel_value=part.kernel_value,
        contribution=part.contribution,
        values=dict(zip(row.indices, row.values, strict=True)) if part.HasField("values") else None,
    )
