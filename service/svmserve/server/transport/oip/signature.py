"""How a model's rows and answers map to named tensors."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import Array
from svmcore.errors import InvalidFieldError
from svmcore.model.spec import InputSpec, ModelSpec
from svmcore.rows.table import Table, matching_name
from svmserve.server.transport.oip.tensors import Tensor, input_field
from svmserve.server.transport.values import check_takes_matrix, matrix_batch
from svmserve.wire.json_answers import DECISION_TEXTS
from svmserve.wire.records import Batch, _spellings


def describe_inputs(spec: InputSpec) -> list[dict[str, Any]]:
    if spec.table is None or spec.table.takes_matrices:
        return [_described("input", "FP64", spec.column_count)]
    return [_described(one.name, "FP64" if one.kind == "numeric" else "BYTES") for one in spec.table.fields]


def describe_outputs(spec: ModelSpec) -> list[dict[str, Any]]:
    """`output_column` gives the values of each."""
    class_count, calibrated = len(spec.classes), spec.calibration or (spec.voting and spec.voting.curves)
    if spec.task == "regression":
        outputs = [_described(name, "FP64") for name in ("value", *("lower", "upper") * bool(spec.intervals))]
    else:
        topics = (class_count,) if spec.task == "multilabel" else ()
        outputs = [
            _described("label", "BOOL" if topics else "BYTES", *topics),
            _described("score", "FP64", *topics),
            _described("decision", "BYTES", *topics),
        ]
        if calibrated:
            outputs.append(_described("probability", "FP64", *topics))
    if spec.task == "multiclass":
        outputs.append(_described("class_scores", "FP64", class_count))
        if calibrated:
            outputs.append(_described("class_probabilities", "FP64", class_count))
    if spec.unfamiliar and spec.unfamiliar.policy != "ignore":
        outputs.append(_described("reason", "BYTES"))
    return outputs


def _described(name: str, datatype: str, *width: int) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": [-1, *width]}


def describe_properties(spec: ModelSpec) -> dict[str, str]:
    properties = {
        "task": spec.task,
        "positive_label": spec.positive_label,
        "classes": json.dumps(spec.classes) if spec.classes else None,
        "fields": json.dumps(spec.input.table.names) if spec.input.table else None,
    }
    return {key: text for key, text in properties.items() if text is not None}


# The arrays of `Prediction` that an output may come from. The first that is present counts.
_SOURCES = {
    "label": ("labels", "class_selected"),
    "score": ("scores", "class_scores"),
    "decision": ("decisions", "class_decisions"),
    "probability": ("probabilities", "class_probabilities"),
    "value": ("values",),
    "reason": ("reasons",),
}


def output_column(prediction: Prediction, name: str) -> Array:
    arrays = (getattr(prediction, source) for source in _SOURCES.get(name, (name,)))
    column: Array = next(array for array in arrays if array is not None)
    return DECISION_TEXTS[column] if name == "decision" else column


def is_matrix(first: Tensor, input_count: int, spec: InputSpec) -> bool:
    """Whether the inputs are one matrix of rows by features, rather than a tensor for each field."""
    if spec.table is None:
        if input_count > 1:
            cure = f"send one, of shape [rows, {spec.column_count}]; this model's features have no names"
            raise InvalidFieldError("inputs", f"got {input_count} tensors", cure)
        return True
    is_column = first.shape[1:] in ([], [1])
    if input_count > 1 or (is_column and matching_name(first.name, spec.table.names)):
        return False
    check_takes_matrix(spec, first.field, "a tensor for each of the fields")
    return True


def matrix_row_count(tensor: Tensor, width: int) -> int:
    """A vector is one row, unless the model has a single feature."""
    shape = tensor.shape
    if shape[1:] == [width] or (len(shape) == 1 and width == 1):
        return shape[0]
    if shape == [width]:
        return 1
    raise InvalidFieldError(tensor.field, f"got the shape {shape}", f"this model takes [rows, {width}]")


def decode_matrix(tensor: Tensor, spec: InputSpec) -> Batch:
    return matrix_batch(tensor.numbers().reshape(-1, spec.column_count), spec)


def decode_fields(tensors: Sequence[Tensor], names: Sequence[str], max_text_length: int) -> Batch:
    """Tensors that are no field of the model are counted, and not read."""
    row_count = tensors[0].shape[0]
    by_name: dict[str, Tensor] = {}
    for tensor in tensors:
        if by_name.setdefault(tensor.name, tensor) is not tensor:
            raise InvalidFieldError(input_field(tensor.name), "it is given twice", "send it once")
    columns: Mapping[str, Any] = {
        name: _column(by_name[spelling], row_count, max_text_length)
        for name, spelling in zip(names, _spellings(names, by_name, 0), strict=True)
    }
    return Batch(Table(columns, row_count), row_count * (len(tensors) - len(names)))


def _column(tensor: Tensor, row_count: int, max_text_length: int) -> Array | list[Any]:
    if tensor.shape not in ([row_count], [row_count, 1]):
        cure = f"give every field one value for each row, as [{row_count}]"
        raise InvalidFieldError(tensor.field, f"got the shape {tensor.shape}", cure)
    return tensor.cells(max_text_length)
