"""Compile svmserve for each level of CPU, including those that the builder cannot run.

Every feature is used once, in code that any CPU runs. That shows which argument types each compiled function
meets, and the other levels compile those without running them.
"""

import importlib
import os
import pickle
import pkgutil
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from svmserve_cpu import COMPILED, LEVELS, target


def use_everything(folder: Path) -> None:
    import numpy as np
    from scipy import sparse
    from sklearn.datasets import dump_svmlight_file

    import svmcore
    from svmcore.model.explanation import explain
    from svmserve.server.registry.loader import Loader
    from svmserve.server.registry.sources import RepositorySource
    from svmserve.server.settings import Settings
    from svmserve.server.transport.grpc import parsing
    from svmserve.server.watch import log_numbers

    rng = np.random.default_rng(0)
    rows, wide = rng.normal(size=(300, 4)), rng.normal(size=(3000, 200))
    signs, classes = rows[:, 0] > 0, np.arange(300) % 3
    dump_svmlight_file(rows, signs, file := str(folder / "rows.txt"))
    table = {
        "size": rows[:, 0],
        "kind": list("abc" * 100),
        "note": [f"w{at % 7} of w{at % 11}" for at in range(300)],
    }
    jobs: list[tuple[Any, Any, dict[str, Any]]] = [
        (rows, signs, {"max_error": 0.3, "calibration": "isotonic"}),
        (rows, signs, {"tol": 1e-7, "kernel": "rbf + linear"}),
        (rows, signs, {"kernel": "rbf + linear"}),
        (rows, signs, {"kernel": "linear", "solver": "linear"}),
        (sparse.csr_array(rows * (rows > 1)), signs, {"kernel": "linear", "solver": "linear"}),
        (rows, classes, {"tune": True, "grid": {"C": [1, 2]}}),
        (
            rows,
            [["a"] * int(sign) + ["b"] * int(at % 2) for at, sign in enumerate(signs)],
            {"tune_thresholds": True},
        ),
        (rows, np.arange(300) % 50, {}),  # Enough pairs for thin machines.
        (rows, rows[:, 1], {}),
        (rows, classes == 0, {"C": 30, "gamma": 0.05}),  # Slow enough for Newton steps, in float32
        (rows, classes == 0, {"C": 1e4, "gamma": 0.01, "tol": 1e-6}),  # and in float64.
        (rows, None, {"task": "one-class"}),
        (table, signs, {"text": "note"}),
        (wide, wide[:, 0] > 0, {"probabilities": False}),
        (wide, wide[:, 0] > 0, {"probabilities": False, "tol": 1e-6}),
    ]
    loader = Loader(RepositorySource(folder / "models"), Settings())
    for data, labels, options in jobs:
        model = svmcore.train(data, labels, warn=lambda _: None, **options)
        model.predict(data)
        model.in_float32().predict(data)
        explain(model, model.probe_rows())
        if loader.attempt(
            "model", svmcore.publish(model, "model", folder / "models", warn=lambda _: None)
        ).error:
            sys.exit("a server cannot load the model")
    svmcore.evaluate(svmcore.train(file), file)
    parsing.warm_up()
    log_numbers.warm_up()


def compiled_functions() -> dict[str, Any]:
    from numba.core.dispatcher import Dispatcher

    import svmcore
    import svmserve

    found = {}
    for package in (svmcore, svmserve):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if module.name not in ("svmcore.compute.cluster", "svmserve.__main__"):
                for value in vars(importlib.import_module(module.name)).values():
                    if isinstance(value, Dispatcher) and value.stats.cache_path:
                        found[f"{value.__module__}.{value.__name__}"] = value
    return found


def compile_level(signatures: Path) -> None:
    if signatures.exists():
        functions = compiled_functions()
        for name, kinds in pickle.loads(signatures.read_bytes()).items():
            for kind in kinds:
                functions[name].compile(kind)
        return
    use_everything(signatures.parent)
    used = {name: function.signatures for name, function in compiled_functions().items()}
    if unused := [name for name, kinds in used.items() if not kinds]:
        sys.exit(f"use_everything must also call {', '.join(unused)}")
    signatures.write_bytes(pickle.dumps(used))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for level in reversed(LEVELS) if platform.machine() == "x86_64" else ["generic"]:
            variables = os.environ | target(level) | {"NUMBA_CACHE_DIR": f"{COMPILED}/{level}"}
            subprocess.run([sys.executable, __file__, f"{folder}/signatures"], env=variables, check=True)


if __name__ == "__main__":
    compile_level(Path(sys.argv[1])) if sys.argv[1:] else main()
