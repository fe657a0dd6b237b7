"""Finding an encoder, in a folder or on a hub on loopback, and refusing those that would answer wrongly."""

import hashlib
import json
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from huggingface_hub import constants
from numpy.testing import assert_allclose
from onnx import helper, numpy_helper
from tokenizers import Tokenizer

from svmcore.base.extras import MissingPackageError
from svmcore.errors import InvalidFieldError
from svmcore.training.features.encoder_files import open_encoder
from svmcore.training.options import TrainOptions
from tests.encoders import messages, real_encoder, tiny_encoder

COMMIT = "c" * 40


def opened(name, **options):
    heard = []
    encoder, spec = open_encoder(TrainOptions(encoder=str(name), **options), heard.append)
    return SimpleNamespace(
        embed=lambda texts: encoder.embed(texts)[0], cut=encoder.embed, spec=spec, heard=heard
    )


def followed_by(*nodes, output="last_hidden_state", **weights):
    """An edit that takes the tiny graph's `states` through more nodes."""

    def edit(model):
        graph = model.graph
        graph.node[-1].output[0] = "states"
        graph.node.extend(nodes)
        graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
        graph.output[0].CopyFrom(helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None))

    return edit


def first_token(output):
    node = helper.make_node("Gather", ["states", "zero"], [output], axis=1)
    return followed_by(node, output=output, zero=np.array(0))


def with_dense_layer(folder):
    layers = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([*layers, {"type": "models.Dense", "path": "3_Dense"}]))


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ("mean_tokens", lambda states: states.mean(axis=0)),
        ("cls_token", lambda states: states[0]),
        ("lasttoken", lambda states: states[-1]),
        ("max_tokens", lambda states: states.max(axis=0)),
    ],
)
def test_a_batch_gets_the_vectors_of_the_graphs_formula_under_its_own_pooling(tmp_path, pooling, pool):
    found, texts = opened(tiny_encoder(tmp_path, pooling=pooling)), messages(60)[0]
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    table = numpy_helper.to_array(onnx.load(tmp_path / "onnx/model.onnx").graph.initializer[-1])

    own = (table[tokenizer.encode(text).ids] for text in texts)
    expected = np.array([pool(one + one.mean(axis=0)) for one in own])

    assert_allclose(found.embed(texts), expected / np.linalg.norm(expected, axis=1)[:, None], atol=1e-6)
    assert found.heard == []


def test_a_long_text_is_cut_at_the_encoders_length_and_marked(tmp_path):
    texts = ["card " * 6, "card " * 6 + "loan", "card " * 10**6, "card" + " " * 10**4 + "loan", "card loan"]

    vectors, cut = opened(tiny_encoder(tmp_path, max_tokens=8)).cut(texts)

    assert cut.tolist() == [False, True, True, False, False]
    assert_allclose(vectors[[1, 2, 3]], vectors[[0, 0, 4]], atol=1e-6)


def external_weights(model):
    onnx.external_data_helper.set_external_data(model.graph.initializer[-1], "weights.bin")


def positions_for_20_tokens(model):
    nodes = [
        helper.make_node("CumSum", ["attention_mask", "one"], ["places"]),
        helper.make_node("Gather", ["by_place", "places"], ["placed"]),
        helper.make_node("Add", ["states", "placed"], ["last_hidden_state"]),
    ]
    followed_by(*nodes, one=np.array(1), by_place=np.zeros((21, 16), np.float32))(model)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            followed_by(helper.make_node("Run", ["states"], ["last_hidden_state"], domain="mine")),
            "custom operator 'mine.Run'",
        ),
        (external_weights, "keeps weights in other files"),
        (
            followed_by(
                helper.make_node("DynamicQuantizeLinear", ["states"], ["bytes", "step", "origin"]),
                helper.make_node("DequantizeLinear", ["bytes", "step", "origin"], ["last_hidden_state"]),
            ),
            "another vector in a batch than alone.*float32",
        ),
        (first_token("logits"), "a classifier, a cross-encoder"),
        (
            followed_by(helper.make_node("Identity", ["states"], ["logits"]), output="logits"),
            "a language model",
        ),
        (first_token("pooled"), "not a vector for each token"),
        (first_token("sentence_embedding"), "--encoder-pooling graph"),
        (followed_by(helper.make_node("Log", ["states"], ["last_hidden_state"])), "NaN or infinity"),
        (positions_for_20_tokens, "fails on 32 tokens"),
    ],
)
def test_an_unsuitable_graph_is_refused(tmp_path, edit, message):
    with pytest.raises(InvalidFieldError, match=message):
        opened(tiny_encoder(tmp_path, edit=edit))


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("onnx/model.onnx", None, "has no onnx/model.onnx or model.onnx"),
        ("onnx/model.onnx", "version https://git-lfs.github.com/spec/v1", "not an ONNX file.*LFS"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("tokenizer.json", "{}", "tokenizer.json cannot be read"),
        ("modules.json", "{", "modules.json is not the JSON"),
        ("1_Pooling/config.json", None, "pooling is not one plain way"),
        ("1_Pooling/config.json", '{"pooling_mode": ["cls", "mean"]}', "pooling is not one plain way"),
        ("sentence_bert_config.json", '{"max_seq_length": "long"}', "its max_tokens is 'long'"),
    ],
)
def test_a_missing_or_damaged_file_is_named(tmp_path, file, content, message):
    tiny_encoder(tmp_path)
    (tmp_path / file).unlink() if content is None else (tmp_path / file).write_text(content)

    with pytest.raises(InvalidFieldError, match=message):
        opened(tmp_path)


def test_a_missing_folder_or_extra_is_named(tmp_path, monkeypatch):
    with pytest.raises(InvalidFieldError, match="there is no folder"):
        opened(tmp_path / "absent")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(MissingPackageError, match=r"needs onnxruntime.*\[encoder\]"):
        opened(tiny_encoder(tmp_path, seed=91))


def test_a_dense_layer_is_never_left_out_silently(tmp_path):
    plain, whole = tmp_path / "plain", tmp_path / "whole"
    tiny_encoder(plain), tiny_encoder(whole, edit=first_token("sentence_embedding"))
    with_dense_layer(plain), with_dense_layer(whole)

    with pytest.raises(InvalidFieldError, match="the layer 'Dense' after its graph"):
        opened(plain)
    with pytest.raises(InvalidFieldError, match="no sentence_embedding"):
        opened(plain, encoder_pooling="graph")
    without, within = opened(plain, encoder_pooling="first"), opened(whole, encoder_pooling="graph")
    assert ("leaves out" in without.heard[0], within.heard) == (True, [])
    assert_allclose(within.embed(["my card"]), without.embed(["my card"]), atol=1e-6)


def test_a_default_prompt_is_used_and_any_other_is_hinted_at(tmp_path):
    bare = opened(tiny_encoder(tmp_path / "e5-small"))
    assert "--encoder-prefix 'query: '" in bare.heard[0]
    assert opened(tmp_path / "e5-small", encoder_prefix="").heard == []
    config = Path(tiny_encoder(tmp_path / "other"), "config_sentence_transformers.json")
    config.write_text(json.dumps({"prompts": {"ask": "help "}, "default_prompt_name": None}))
    hinted = opened(config.parent)
    assert (hinted.spec.name, hinted.spec.prefix, "'help '" in hinted.heard[0]) == ("other", "", True)

    config.write_text(json.dumps({"prompts": {"ask": "help "}, "default_prompt_name": "ask"}))

    assert_allclose(opened(config.parent).embed(["card"]), bare.embed(["help card"]), atol=1e-6)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """It has a first-token model, and its conversion to ONNX, which lacks the configuration."""
    root, state = tmp_path / "hub", SimpleNamespace(failing=None)
    tiny_encoder(root / "maker/original", pooling="cls_token")
    shutil.copytree(root / "maker/original/onnx", root / "porter/converted/onnx")
    shutil.copy(root / "maker/original/tokenizer.json", root / "porter/converted")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            place = root / self.path.removeprefix("/api/models").replace(f"/resolve/{COMMIT}", "")[1:]
            status, body = 200, b""
            if not place.exists() or (state.failing and state.failing in self.path):
                status = 404
            elif place.is_dir():
                files = [{"rfilename": str(one.relative_to(place))} for one in place.rglob("*.*")]
                card = {"base_model": "maker/original"}
                body = json.dumps({"id": "x", "sha": COMMIT, "siblings": files, "cardData": card}).encode()
            else:
                body = place.read_bytes()
            self.send_response(status)
            if not place.exists():
                self.send_header("X-Error-Code", "RepoNotFound")
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        for name in ("HF_HUB_CACHE", "HF_ASSETS_CACHE"):
            monkeypatch.setattr(constants, name, str(tmp_path / name))
        state.close = lambda: (server.shutdown(), server.server_close())
        yield state
        server.shutdown()


def test_a_conversion_pools_as_its_original_and_then_needs_no_network(hub):
    online = opened("porter/converted")
    assert (online.spec.pooling, online.spec.max_tokens, online.heard) == ("first", 32, [])
    with pytest.raises(InvalidFieldError, match="not on the model hub; check the name"):
        opened("porter/misspelt")

    hub.close()

    assert opened("porter/converted").spec == online.spec
    with pytest.raises(InvalidFieldError, match=r"did not give the list of files.*check the network"):
        opened("porter/new")


def test_a_model_that_says_nothing_of_pooling_is_averaged_with_a_warning(hub, tmp_path):
    (tmp_path / "hub/maker/original/modules.json").unlink()
    online = opened("porter/converted")
    hub.close()

    assert (online.spec.pooling, "does not say how to pool" in online.heard[0]) == ("mean", True)
    assert opened("porter/converted").spec == online.spec


@pytest.mark.parametrize("part", ["models/maker", "modules.json", "1_Pooling", "sentence_bert", "model.onnx"])
def test_a_passing_fault_of_the_hub_never_changes_the_encoder(hub, part):
    hub.failing = part
    with pytest.raises(InvalidFieldError, match=r"did not give.*status 404.*try again"):
        opened("porter/converted")

    hub.failing = None
    assert opened("porter/converted").spec.pooling == "first"


def test_the_real_encoder_has_its_makers_settings_and_knows_a_paraphrase():
    found = opened(real_encoder())

    card, paraphrase, other = found.embed(
        ["my card has not arrived", "still no card in the post", "tell a joke"]
    )

    assert (found.spec.pooling, found.spec.normalised, found.spec.max_tokens) == ("mean", True, 256)
    assert card @ paraphrase > 0.4 > card @ other
