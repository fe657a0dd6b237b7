"""A scikit-learn estimator from a file: skops, which runs no code, or a pickle, which does."""

import io
import warnings
import zipfile
from typing import IO, Any

import joblib
from sklearn import metrics, model_selection
from sklearn.exceptions import InconsistentVersionWarning

from svmcore.base.extras import optional_module
from svmcore.data.source import MAX_EXPANDED_BYTES, ContentError, Source, library_errors, open_bytes, seekable
from svmcore.interop.foreign import Foreign
from svmcore.interop.from_sklearn import read_estimator

_SPLITTERS = (
    *("KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold", "RepeatedKFold", "LeaveOneOut"),
    *("RepeatedStratifiedKFold", "ShuffleSplit", "StratifiedShuffleSplit", "GroupShuffleSplit"),
    *("TimeSeriesSplit", "PredefinedSplit", "LeaveOneGroupOut"),
)
_METRICS = (
    *("accuracy_score", "balanced_accuracy_score", "f1_score", "fbeta_score", "precision_score"),
    *("recall_score", "roc_auc_score", "average_precision_score", "matthews_corrcoef", "log_loss"),
    *("brier_score_loss", "r2_score", "mean_squared_error", "root_mean_squared_error"),
    *("mean_absolute_error", "median_absolute_error", "mean_absolute_percentage_error"),
)
_DISTRIBUTIONS = ("reciprocal_gen", "uniform_gen", "expon_gen", "norm_gen", "lognorm_gen")
_ALLOWED = (
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.metrics._scorer._MultimetricScorer",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._Scorer",
    "numpy.dtype",
    "scipy.stats._distn_infrastructure.rv_continuous_frozen",
    *(f"scipy.stats._continuous_distns.{name}" for name in _DISTRIBUTIONS),
    *(f"{getattr(model_selection, name).__module__}.{name}" for name in _SPLITTERS),
    *(f"{getattr(metrics, name).__module__}.{name}" for name in _METRICS),
)
"""What fitted searches and calibrated classifiers hold, beyond the types that skops itself trusts."""


def read_estimator_file(path: Source, *, pickled: bool) -> Foreign:
    """The caller has the user's consent if the file is `pickled`."""
    skops = None if pickled else optional_module("skops.io", "skops")
    with (
        open_bytes(path) as stream,
        seekable(stream) as file,
        warnings.catch_warnings(record=True, action="always") as caught,
        library_errors("a pickled estimator" if pickled else "an estimator saved by skops"),
    ):
        found = read_estimator(joblib.load(file) if pickled else _load_skops(skops, file))
    for warning in caught:
        if isinstance(warning.message, InconsistentVersionWarning):
            versions = warning.message.original_sklearn_version, warning.message.current_sklearn_version
            return found.noting(
                "scikit-learn {} saved it and {} read it; compare some answers".format(*versions)
            )
    return found


def _load_skops(skops: Any, file: IO[bytes]) -> Any:
    content = file.read()
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_EXPANDED_BYTES:
            problem = f"it expands to more than {MAX_EXPANDED_BYTES:,} bytes"
            raise ContentError(problem, "save the estimator alone")
    if strangers := sorted(set(skops.get_untrusted_types(data=content)) - set(_ALLOWED)):
        problem = f"it holds types that are not trusted: {', '.join(one[:100] for one in strangers[:6])}"
        raise ContentError(problem, "save it without them; of a search, save best_estimator_")
    return skops.loads(content, trusted=list(_ALLOWED))
