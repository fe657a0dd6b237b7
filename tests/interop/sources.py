"""Small problems, and the other tools as oracles."""

import numpy as np
from libsvm import svm, svmutil
from scipy import sparse


def problem(task, seed=0):
    """Training rows, their labels, and new rows. Labels come in no order, and overlap so that votes tie."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(360, 4)) * (rng.random((360, 4)) < 0.8)
    signal = rows[:60] @ rng.normal(size=(4, 4)) + 1.5 * rng.normal(size=(60, 4))
    labels = {
        "binary": np.where(signal[:, 0] > 0, 7, 2),
        "multiclass": np.array([5, -1, 9, 3])[signal.argmax(axis=1)],
        "regression": signal[:, 0],
        "one-class": np.ones(60),
    }[task]
    return rows[:60], labels, rows[60:]


def as_dicts(rows):
    return [{at + 1: value for at, value in enumerate(row) if value} for row in rows.tolist()]


def libsvm_answers(path, rows, probabilities=False):
    """Through the C functions: `svmutil.svm_predict` overruns its buffer for a multiclass nu-SVC."""
    model, labels = svmutil.svm_load_model(str(path)), []
    count = model.get_nr_class()
    values = np.empty((len(rows), count if probabilities else count * (count - 1) // 2))
    predict = svm.libsvm.svm_predict_probability if probabilities else svm.libsvm.svm_predict_values
    for row, out in zip(as_dicts(rows), values, strict=True):
        labels.append(predict(model, svm.gen_svm_nodearray(row)[0], np.ctypeslib.as_ctypes(out)))
    return np.array(labels), values


def libsvm_file(folder, task, options):
    rows, labels, new = problem(task)
    path = folder / "model.libsvm"
    svmutil.svm_save_model(str(path), svmutil.svm_train(labels.tolist(), as_dicts(rows), f"-q {options}"))
    return path, new


def answers(model, rows):
    """Labels as numbers, or a regression's values; sparse rows must give the same."""
    dense, other = (model.predict(given) for given in (rows, sparse.csr_array(rows)))
    if dense.labels is None:
        np.testing.assert_allclose(dense.values, other.values, atol=1e-9)
        return dense.values
    assert dense.labels.tolist() == other.labels.tolist()
    return dense.labels.astype(float)
