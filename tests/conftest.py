import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Before NumPy loads, here and in child processes: idle BLAS threads spin on cores that other tests need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["SVMSERVE_EMBEDDING_CACHE"] = "off"  # Tests leave nothing in the user's home.
# Imports and Numba's compiler make millions of lasting objects, which the default would search too often.
gc.set_threshold(50_000)

# No deadline, since the first example may wait for Numba to compile.
settings.register_profile(
    "quick",
    max_examples=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=1000, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_collection_finish():
    """Spare later garbage collections the imported modules."""
    gc.freeze()


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public data sets in ../shared/data, beside the checkout")
    return folder
