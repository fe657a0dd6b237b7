"""Model files: our own, under correct checksums, and other tools'. One that loads must then answer."""

import hashlib
import json
import random
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from scipy import sparse

from benchmarks.fuzz.harness import Parser
from benchmarks.fuzz.mutations import mutated, mutated_json
from benchmarks.peers import CHECKOUT
from svmcore.errors import SvmError
from svmcore.interop.importing import import_model
from svmcore.model.drift import Reference
from svmcore.model.explanation import explain
from svmcore.model.model import Model
from svmcore.store.format import ARRAYS_FILE, encode_model, read_model

RELEASED = CHECKOUT / "tests/released/v0.1.0/models"
JOINT = b"\n--\n"  # Between the two files of one input.
_RAMP = {"values": [-1.0, 1.0], "logits": [0.0, 2.0]}
_MANIFEST_WORDS = (
    *(
        "binary",
        "multiclass",
        "multilabel",
        "regression",
        "one-class",
        "one-vs-rest",
        "first",
        "none",
        "flag",
    ),
    *("linear", "stump", "precomputed", "product", "numeric", "categorical", "date", "text", "time", "day"),
    *(
        "kind",
        "columns",
        "degree",
        "gate",
        "voting",
        "table",
        "flags_missing",
        "out_of_scope",
        "[",
        "]",
        "1,",
    ),
)
_LIBSVM = "svm_type {}\nkernel_type {}\ndegree 3\ngamma 0.5\ncoef0 1\nnr_class {}\ntotal_sv 3\nrho {}\nSV\n{}"
_VECTORS = "1 1:1 2:0.25\n-0.5 1:-1\n-0.5 3:2\n"
_FOREIGN = (
    _LIBSVM.format("c_svc", "rbf", 2, "0.5\nlabel 1 -1\nprobA -2\nprobB 0.1\nnr_sv 1 2", _VECTORS),
    _LIBSVM.format(
        "nu_svc", "polynomial", 3, "1 2 3\nlabel 3 1 2\nnr_sv 1 1 1", "1 1 1:1\n-1 1 2:1\n-1 -1 3:1\n"
    ),
    _LIBSVM.format("epsilon_svr", "linear", 2, "0.5\nprobA 0.7", _VECTORS),
    _LIBSVM.format("one_class", "sigmoid", 2, "1\nprob_density_marks -4 -3 -2 -1 0 1 2 3 4 5", _VECTORS),
    _LIBSVM.format("c_svc", "precomputed", 2, "0\nlabel 0 1\nnr_sv 2 1", "1 0:1\n1 0:3\n-2 0:4\n"),
    "solver_type L2R_LR\nnr_class 2\nlabel 0 1\nnr_feature 2\nbias 1\nw\n0.5\n-0.25\n2\n",
    "solver_type MCSVM_CS\nnr_class 3\nlabel 0 1 2\nnr_feature 2\nbias -1\nw\n1 2 3\n-1 0 1\n",
    "solver_type ONECLASS_SVM\nnr_class 2\nnr_feature 1\nbias 2\nrho 1\nw\n0.5\n3\n",
    "SVM-light Version V6.02\n1 # kernel\n2\n0.3\n0.7\n0.2\nempty\n3\n9\n4\n0.1 # b\n" + _VECTORS,
)
_RANGES = ("x\n-1 1\n1 0 5\n2 -3 3\n3 1 2\n", "y\n0 1\n10 20\nx\n0 1\n1 0 5\n2 -3 3\n3 1 2\n4 7 7\n")


def _answer(model: Model) -> None:
    """A model of absurd numbers may overflow on the way, or refuse these rows, but never answer NaN."""
    width = model.spec.input.column_count
    with np.errstate(all="ignore"):
        ends = sparse.csr_array(([1.0, -2.0], [0, width - 1], [0, 1, 2]), shape=(2, width))
        for rows in (model.probe_rows(), ends, np.ones((9, min(width, 1000)))):
            with suppress(SvmError):
                prediction = (model.in_float32() if isinstance(rows, np.ndarray) else model).predict(rows)
                for name, column in prediction.columns().items():
                    if column.dtype.kind == "f" and np.isnan(column).any():
                        raise ArithmeticError(f"NaN among the {name}")
        with suppress(SvmError):
            explain(model, model.probe_rows()[:1])
        with suppress(SvmError):
            drift, rows = Reference(model), model.probe_rows()
            if drift.scores:
                drift.scores.count(drift.score_values(model.predict(rows)))
            if drift.features:
                drift.features.count(drift.feature_values(rows))


def manifests(folder: Path) -> Parser:
    def generate(rng: random.Random) -> bytes:
        document, arrays = rng.choice(sound)
        if (way := rng.random()) < 0.3:
            arrays = _mutated_arrays(arrays, rng)
        content = safetensors.numpy.save(arrays)
        layout = {name: {"dtype": one.dtype.name, "shape": list(one.shape)} for name, one in arrays.items()}
        if 0.3 <= way < 0.35:
            content = mutated(content[:600], _MANIFEST_WORDS, rng) + content[600:]
        stated = {"size_bytes": len(content), "sha256": hashlib.sha256(content).hexdigest(), "layout": layout}
        document = document | {"arrays": stated}
        if 0.35 <= way < 0.9:
            document = mutated_json(document, _MANIFEST_WORDS, rng)
        text = json.dumps(document).encode()
        return (mutated(text, _MANIFEST_WORDS, rng) if way >= 0.9 else text) + JOINT + content

    def read(content: bytes) -> None:
        manifest, _, arrays = content.partition(JOINT)
        (folder / "manifest.json").write_bytes(_with_checksum(manifest))
        (folder / ARRAYS_FILE).write_bytes(arrays)
        _answer(read_model(folder))

    sound = [_sound_model(path) for path in sorted(RELEASED.glob("*/1"))]
    sound += [
        (_with_later_parts(one), arrays) for one, arrays in sound if one["model"]["task"] == "multiclass"
    ]
    top = '{"format_version":1,'
    patterns = (
        *(top + '«"k§":1,»"a":1}', top + '"a":«[»«]»}', top + '"model":{"biases":[«"x",»1]}}'),
        top + '"model":{"kernel":«{"kind":"sum","parts":[{"kernel":»{"kind":"linear"}«}]}»}}',
        top + '"model":{"kernel":{"kind":"sum","parts":[«{"kernel":{"kind":"linear"}},»{}]}}}',
    )
    return Parser(read=read, generate=generate, words=_MANIFEST_WORDS, patterns=patterns)


def _sound_model(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """With a self-test that any scores pass, or it would hide all that comes after it."""
    document = json.loads((path / "manifest.json").read_bytes())
    del document["checksum"]
    test = document["self_test"]
    test["magnitudes"] = [[1e308] * len(row) for row in test["magnitudes"]]
    return document, dict(sorted(safetensors.numpy.load_file(path / ARRAYS_FILE).items()))


def _with_later_parts(document: dict[str, Any]) -> dict[str, Any]:
    """What no release has stored yet."""
    classes = document["model"]["classes"]
    softmax = {"ramps": {"lead": _RAMP, "mean_margin": _RAMP}, "offsets": [0.0] * len(classes)}
    parts = {
        "voting": {"softmax": softmax},
        "class_bounds": {classes[0]: {"yes_above": 0.5, "no_below": None}},
        "gate": {"least_affinity": 0.0},
        "least_candidate_probability": 0.1,
    }
    return document | {"model": document["model"] | parts}


def _mutated_arrays(arrays: dict[str, Any], rng: random.Random) -> dict[str, Any]:
    arrays, name = dict(arrays), rng.choice(list(arrays))
    array = arrays.pop(name).copy()
    extremes = (1e308, -1e308, 1e160, 5e-324, np.nan) if array.dtype.kind == "f" else (2**31 - 1, array.size)
    if array.size:
        array.flat[rng.choice((0, -1, rng.randrange(array.size)))] = rng.choice((0, 1, -1, *extremes))
    others = (
        array[1:],
        array[:0],
        array[..., :-1],
        array[::-1],
        array[None],
        array.view(np.uint8),
        np.zeros_like(array),
    )
    if rng.random() < 0.9:
        arrays[name] = np.ascontiguousarray(array if rng.random() < 0.6 else rng.choice(others))
    return arrays


def _with_checksum(manifest: bytes) -> bytes:
    try:
        canonical = json.dumps(json.loads(manifest), sort_keys=True, separators=(",", ":"))
    except (ValueError, RecursionError):
        return manifest
    return manifest.replace(
        b"{", b'{"checksum":"%s",' % hashlib.sha256(canonical.encode()).hexdigest().encode(), 1
    )


def foreign_models(folder: Path) -> Parser:
    def generate(rng: random.Random) -> bytes:
        ranges = JOINT + rng.choice(_RANGES).encode() if rng.random() < 0.4 else b""
        return mutated(rng.choice(_FOREIGN).encode() + ranges, words, rng)

    def read(content: bytes) -> None:
        text, joint, ranges = content.partition(JOINT)
        (folder / "model").write_bytes(text)
        (folder / "range").write_bytes(ranges)
        _answer(model := import_model(folder / "model", range=folder / "range" if joint else None))
        encode_model(model)

    words = (
        *": #\n-",
        "SV\n",
        "w\n",
        "y\n",
        "label 1 2\n",
        "probA 1\n",
        "qid:1 ",
        "0:1 ",
        "1 ",
        "linear",
        "nu_svr",
    )
    top = _FOREIGN[2].removesuffix(_VECTORS)
    patterns = (
        *(
            top + "1 «§:1 »\n1\n1\n",
            top + "1 «qid:1 »\n1\n1\n",
            top.replace("sv 3", "sv 9999999") + "«1 §:1\n\n»",
        ),
        *(_FOREIGN[5] + "\n--\nx\n0 1\n«§ 0 1\n»", _FOREIGN[6].replace("label", "label« §»")),
    )
    return Parser(read=read, generate=generate, words=words, patterns=patterns)
