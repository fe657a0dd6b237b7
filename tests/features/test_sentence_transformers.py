"""Our embeddings beside those of sentence-transformers, which runs on PyTorch in its own environment."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download, snapshot_download
from numpy.testing import assert_allclose

from svmcore.features.sentences import agree
from svmcore.training.features.encoder_files import open_encoder
from svmcore.training.options import TrainOptions
from tests.encoders import messages, real_encoder
from tests.programs import output_of

ORIGINAL = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    *messages(40)[0],
    "My card has NOT arrived!",
    "  Zwölf Boxkämpfer,\n\t東京 🙂 €3.50 ",
    "[SEP] inside [MASK]",
    "x" * 150,
    "?",
    " ".join(messages(80, seed=1)[0]),
]
THEIRS = """
import json, sys, numpy, sentence_transformers
model = sentence_transformers.SentenceTransformer(sys.argv[1], device="cpu")
numpy.save(sys.argv[2], model.encode(json.load(sys.stdin)))
"""


def first_token_model(folder):
    """MiniLM's weights in both forms, set to pool by the first token, with a prompt and no normalising."""
    shutil.copytree(snapshot_download(ORIGINAL, allow_patterns=["*.json", "model.safetensors"]), folder)
    shutil.copy(hf_hub_download(real_encoder(), "onnx/model.onnx"), folder)
    changes = {
        "1_Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
        "config_sentence_transformers.json": {
            "prompts": {"query": "query: "},
            "default_prompt_name": "query",
        },
    }
    for name, change in changes.items():
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | change))
    (folder / "modules.json").write_text(json.dumps(json.loads((folder / "modules.json").read_text())[:2]))
    return str(folder)


@pytest.mark.slow
@pytest.mark.parametrize("pooling", ["mean", "first"])
def test_embeddings_equal_those_of_sentence_transformers(tmp_path, pooling):
    if not Path(python := os.environ.get("SENTENCE_TRANSFORMERS_PYTHON", "")).is_file():
        pytest.skip("PyTorch is large: set SENTENCE_TRANSFORMERS_PYTHON, as make test-slow does")
    ours, theirs = real_encoder(), ORIGINAL
    if pooling == "first":
        ours = theirs = first_token_model(tmp_path / "model")
    output_of(python, "-c", THEIRS, theirs, tmp_path / "theirs.npy", input=json.dumps(TEXTS))
    expected, (encoder, spec) = (
        np.load(tmp_path / "theirs.npy"),
        open_encoder(TrainOptions(encoder=ours), print),
    )

    vectors, cut = encoder.embed(TEXTS)

    print("largest difference", np.abs(vectors - expected).max(), np.linalg.norm(expected, axis=1).min())
    assert (spec.pooling, cut.sum()) == (pooling, 1)
    assert_allclose(vectors, expected, rtol=0, atol=1e-4)
    assert agree(vectors, expected)  # Other arithmetic altogether passes the self-test, as a processor must.
