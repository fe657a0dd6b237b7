"""`PredictResponse`: a prediction's columns, and who gave them."""

from dataclasses import dataclass

import numpy as np

from svmcore.arrays import Array
from svmcore.model.decisions import Bounds
from svmcore.model.prediction import Prediction
from svmserve.v1 import prediction_pb2 as pb

# The arrays of `Prediction`, each of which has a repeated field of the same name.
_COLUMNS = {"labels": np.object_, "decisions": np.uint8, "scores": np.float64, "probabilities": np.float64}


@dataclass(frozen=True, slots=True, kw_only=True)
class ServedPrediction(Prediction):
    """A prediction, with the name and version that gave it."""

    model: str
    version: int


def encode_response(prediction: Prediction, model: str, version: int, request_id: str) -> pb.PredictResponse:
    response = pb.PredictResponse(
        model=model, version=version, positive_label=prediction.positive_label, request_id=request_id
    )
    for name in _COLUMNS:
        if (column := getattr(prediction, name)) is not None:
            getattr(response, name).extend(column.tolist())
    if (bounds := prediction.bounds) is not None:
        response.yes_above, response.no_below = bounds.yes_above, bounds.no_below
    return response


def decode_response(response: pb.PredictResponse) -> ServedPrediction:
    columns: dict[str, Array] = {
        name: np.fromiter(column, dtype, len(column))
        for name, dtype in _COLUMNS.items()
        if (column := getattr(response, name))
    }
    bounded = response.HasField("yes_above")
    return ServedPrediction(
        model=response.model,
        version=response.version,
        positive_label=response.positive_label or None,
        bounds=Bounds(yes_above=response.yes_above, no_below=response.no_below) if bounded else None,
        **columns,
    )
