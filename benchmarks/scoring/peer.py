"""scikit-learn and ONNX Runtime on one model: `python -m benchmarks.scoring.peer JOB_JSON`."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from skl2onnx import to_onnx
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.scoring.timing import seconds_per_row, singly


def run(folder: str, c: float, gamma: float, repeats: int) -> None:
    rows, targets, test = (np.load(Path(folder, f"{name}.npy")) for name in ("rows", "targets", "test_rows"))
    svc, single = SVC(C=c, gamma=gamma).fit(rows, targets), test.astype(np.float32)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = settings.inter_op_num_threads = 1
    graph = to_onnx(svc, single[:1], options={"zipmap": False}).SerializeToString()
    session = onnxruntime.InferenceSession(graph, settings)

    def onnx(batch: object) -> object:
        return session.run(None, {"X": batch})

    with threadpool_limits(1):
        np.savez(
            Path(folder, "result.npz"),
            scores=svc.decision_function(test),
            libsvm_batch=seconds_per_row(svc.decision_function, [test[:1000]], repeats),
            onnx_batch=seconds_per_row(onnx, [single[:1000]], repeats),
            onnx_row=seconds_per_row(onnx, singly(single), repeats),
        )


if __name__ == "__main__":
    run(**json.loads(sys.argv[1]))
