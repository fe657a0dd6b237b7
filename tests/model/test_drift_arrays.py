from pathlib import Path

import numpy as np
import pytest

from svmcore.errors import DamagedModelError
from svmcore.model.drift import CLASS_BINS, TOPICS, WEIGHTS, Reference
from svmcore.model.model import Model
from svmcore.store.format import read_model

MODELS = Path(__file__).parents[1] / "released/v0.1.0/models"


@pytest.mark.parametrize(
    ("name", "array", "spoil"),
    [
        ("multiclass", CLASS_BINS, lambda bins: bins[1:]),
        ("multilabel", TOPICS, lambda topics: topics - 1),
        ("multilabel", TOPICS, lambda topics: topics + 1),
        ("multilabel", TOPICS, lambda topics: topics[None]),
        ("binary", f"{WEIGHTS}.indptr", lambda starts: np.append(starts, starts[-1])),
    ],
)
def test_a_reference_that_does_not_suit_its_model_is_refused(name, array, spoil):
    model = read_model(MODELS / name / "1")
    assert Reference(model).scores
    with pytest.raises(DamagedModelError, match=array.removesuffix(".indptr")):
        Reference(Model(model.spec, {**model.arrays, array: spoil(model.arrays[array])}))
