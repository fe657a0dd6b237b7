"""The mathematics and the model of svmserve. The names here are its stable Python API.

Each is imported at first use, so that `import svmcore` loads neither Numba nor scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from svmcore.api import SvmWarning, calibrate, evaluate, load, publish, train
    from svmcore.errors import (
        DamagedModelError,
        DataFileError,
        InputError,
        InvalidFieldError,
        InvalidRowError,
        ModelNotFoundError,
        NewerFormatError,
        RepositoryError,
        SvmError,
        TooLargeError,
    )
    from svmcore.interop.estimators import SVC, SVR, NuSVC, NuSVR, OneClassSVM
    from svmcore.interop.exporting import export_model
    from svmcore.interop.from_sklearn import from_sklearn
    from svmcore.interop.importing import import_model
    from svmcore.model.decisions import Decision
    from svmcore.model.model import Model
    from svmcore.model.prediction import Prediction

__all__ = [
    "SVC",
    "SVR",
    "DamagedModelError",
    "DataFileError",
    "Decision",
    "InputError",
    "InvalidFieldError",
    "InvalidRowError",
    "Model",
    "ModelNotFoundError",
    "NewerFormatError",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "Prediction",
    "RepositoryError",
    "SvmError",
    "SvmWarning",
    "TooLargeError",
    "calibrate",
    "evaluate",
    "export_model",
    "from_sklearn",
    "import_model",
    "load",
    "publish",
    "train",
]

_HOMES = {
    **dict.fromkeys(("SvmWarning", "calibrate", "evaluate", "load", "publish", "train"), "api"),
    **dict.fromkeys((name for name in __all__ if name.endswith("Error")), "errors"),
    **dict.fromkeys(("SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"), "interop.estimators"),
    "export_model": "interop.exporting",
    "from_sklearn": "interop.from_sklearn",
    "import_model": "interop.importing",
    "Decision": "model.decisions",
    "Model": "model.model",
    "Prediction": "model.prediction",
}

if not TYPE_CHECKING:  # A type checker that saw these would accept any name.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
