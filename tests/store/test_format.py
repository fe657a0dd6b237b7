import hashlib
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal
from scipy import sparse

from svmcore.errors import DamagedModelError, ModelNotFoundError, NewerFormatError, TooLargeError
from svmcore.kernels.spec import Rbf
from svmcore.model.model import Model
from svmcore.model.spec import ModelSpec
from svmcore.rows.table import Table
from svmcore.store.format import encode_model, read_model
from svmcore.store.repository import Repository
from svmcore.training.options import TrainOptions
from tests.trained import train

FILES = ["manifest.json", "arrays.safetensors"]


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_bytes())


def seal(folder, document):
    """Write a manifest with a valid checksum, by the recipe in docs/reference/model-format.md."""
    content = {key: value for key, value in document.items() if key != "checksum"}
    checksum = hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    (folder / "manifest.json").write_text(json.dumps({**content, "checksum": checksum}))


def seal_arrays(folder, content):
    (folder / "arrays.safetensors").write_bytes(content)
    document = manifest_of(folder)
    document["arrays"].update(size_bytes=len(content), sha256=hashlib.sha256(content).hexdigest())
    seal(folder, document)


def leaves(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(value, dict | list):
            yield from leaves(value)
        else:
            yield node, key


def test_a_folder_copied_anywhere_gives_the_same_answers(folder, model, rows, tmp_path):
    loaded = read_model(shutil.copytree(folder, tmp_path / "mounted"))
    assert loaded.spec == model.spec
    for name, column in model.predict(rows).columns().items():
        assert_array_equal(loaded.predict(rows).columns()[name], column)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_a_wide_sparse_model_survives_the_disk(repository, labels, kernel):
    rows = sparse.random_array((40, 50_000), density=2e-4, format="csr", rng=0)
    model = train(rows, labels, TrainOptions(kernel=kernel, scale="none", probabilities=False))
    loaded = repository.load("wide", repository.publish("wide", model)).model
    assert_array_equal(loaded.scores(rows), model.scores(rows))


def test_layout_and_line_ends_of_the_manifest_do_not_matter(folder, model):
    text = json.dumps(manifest_of(folder), indent=4, sort_keys=True).replace("\n", "\r\n")
    (folder / "manifest.json").write_bytes(text.encode("utf-8-sig"))
    assert read_model(folder).spec == model.spec


@pytest.mark.parametrize("file", FILES)
def test_any_flipped_bit_is_caught(folder, file):
    good = (folder / file).read_bytes()
    rng = np.random.default_rng(0)
    # The last digits of a 17-digit number may not change its value, and then nothing is damaged.
    spare = {at for found in re.finditer(rb"\d{14,}", good) for at in (found.end() - 2, found.end() - 1)}
    places = [at for at in range(len(good)) if at not in spare and good[at] not in b" \ne"]
    for at in rng.choice(places, 300):
        bad = bytearray(good)
        bad[at] ^= 1 << rng.integers(8)
        (folder / file).write_bytes(bad)
        with pytest.raises(DamagedModelError, match=file):
            read_model(folder)


def test_an_edited_bound_is_caught_though_no_score_shows_it(folder):
    path = folder / "manifest.json"
    path.write_text(path.read_text().replace('"yes_above": 0.25', '"yes_above": 0.35'))
    with pytest.raises(DamagedModelError, match=r"manifest\.json is damaged: .*checksum"):
        read_model(folder)


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize(
    "damage",
    [
        lambda path, good: path.write_bytes(b""),
        lambda path, good: path.write_bytes(good[: len(good) // 2]),
        lambda path, good: path.write_bytes(good + good),
        lambda path, good: path.write_bytes(b"[" * 100_000),
        lambda path, good: path.write_bytes(b"[1]"),
        lambda path, good: path.write_bytes(b'{"format_version": true}'),
        lambda path, good: path.mkdir(),
        lambda path, good: os.mkfifo(path),
        lambda path, good: path.symlink_to("nowhere"),
        lambda path, good: (path.touch(), os.truncate(path, 2**30)),
    ],
    ids=["empty", "cut", "doubled", "nested", "list", "no-format", "folder", "pipe", "dangling", "huge"],
)
def test_a_broken_file_is_named(folder, file, damage):
    good = (folder / file).read_bytes()
    (folder / file).unlink()
    damage(folder / file, good)
    with pytest.raises(DamagedModelError, match=re.escape(str(folder / file))):
        read_model(folder)


def test_missing_files_are_named(folder):
    (folder / "arrays.safetensors").unlink()
    with pytest.raises(DamagedModelError, match=r"arrays\.safetensors cannot be read"):
        read_model(folder)
    with pytest.raises(ModelNotFoundError, match=r"has no manifest\.json"):
        read_model(folder.parent)


def test_a_newer_format_is_refused_before_anything_else_is_checked(folder):
    (folder / "manifest.json").write_text('{"format_version": 2, "model": "quite different"}')
    with pytest.raises(NewerFormatError, match=r"format version 2.*upgrade svmserve"):
        read_model(folder)


@pytest.mark.parametrize(
    ("key", "value"), [("novelty", 1), ("task", "ranking"), ("kernel", {"kind": "wavelet"})]
)
def test_something_that_a_later_release_added_is_refused_by_name(folder, key, value):
    document = manifest_of(folder)
    document["model"][key] = value
    seal(folder, document)
    with pytest.raises(NewerFormatError, match=rf"model\.{key}.*upgrade svmserve"):
        read_model(folder)


def test_every_unknown_part_is_named_once_even_after_another_fault(folder):
    document = manifest_of(folder)
    del document["model"]["classes"]
    document["model"]["input"]["scale"] = "whitened"
    document["model"]["calibration"] = [{"kind": "beta"}] * 3
    document["model"]["promises"] = [1]
    seal(folder, document)
    parts = "'model.input.scale=whitened', 'model.calibration=beta', 'model.promises';"
    with pytest.raises(NewerFormatError, match=re.escape(f"lacks: {parts}")):
        read_model(folder)


def test_an_unknown_array_is_refused_unless_its_name_says_that_it_changes_no_answer(repository, model):
    def with_array(name):
        version = repository.publish("more", Model(model.spec, {**model.arrays, name: np.ones(2)}))
        return repository.load("more", version).model

    assert with_array("info.ages").spec == model.spec
    with pytest.raises(NewerFormatError, match=r"lacks: 'arrays\.scale\.power'"):
        with_array("scale.power")


def test_a_field_that_a_later_release_adds_is_written_only_when_used(folder):
    class LaterRbf(Rbf):
        taper: float | None = None

    class LaterSpec(ModelSpec):
        kernel: LaterRbf

    stored = manifest_of(folder)["model"] | {"kernel": {"kind": "rbf", "gamma": 0.5}}
    assert LaterSpec.model_validate(stored).used_parts() == stored
    stored["kernel"]["taper"] = 0.0
    assert LaterSpec.model_validate(stored).used_parts() == stored


def test_the_defaults_that_stored_models_rely_on_never_change():
    def left_out(whole, written):
        for key, value in whole.items() if isinstance(whole, dict) else enumerate(whole):
            if isinstance(whole, dict) and key not in written:
                yield key, json.dumps(value)
            elif isinstance(value, dict | list):
                yield from left_out(value, written[key])

    folders = (Path(__file__).parents[1] / "released/v0.1.0/models").glob("*/[0-9]")
    specs = [manifest_of(folder)["model"] for folder in folders]  # That release wrote every field.
    found = {pair for spec in specs for pair in left_out(spec, ModelSpec.model_validate(spec).used_parts())}
    assert {key: json.loads(value) for key, value in found if value not in ("null", "[]")} == {
        **dict.fromkeys(["closed", "zero_is_positive"], True),
        **dict.fromkeys(["flags_missing", "takes_numbers", "weights_only"], False),
        "coef0": 0,
        "degree": 3,
        "index_base": 1,
        "threshold": 0,
        "weight": 1,
        "strategy": "one-vs-one",
        "ties": "margin-sum",
    }


def test_the_self_test_allows_rounding_and_no_more(folder, model):
    document = manifest_of(folder)
    allowed = 1e-9 * max(1, document["self_test"]["magnitudes"][0][0])
    document["self_test"]["scores"][0][0] += 0.9 * allowed
    seal(folder, document)
    assert read_model(folder).spec == model.spec
    document["self_test"]["scores"][0][0] += 0.2 * allowed
    seal(folder, document)
    with pytest.raises(DamagedModelError, match="row 0 of the self-test"):
        read_model(folder)


def test_the_self_test_catches_wrong_arrays_under_a_right_checksum(folder, model):
    arrays = {
        name: array * 1.001 if array.dtype.kind == "f" else array for name, array in model.arrays.items()
    }
    seal_arrays(folder, safetensors.numpy.save(arrays))
    with pytest.raises(DamagedModelError, match="self-test"):
        read_model(folder)


@pytest.mark.parametrize("dtype", ["BF16", "F16", "nonsense"])
def test_foreign_arrays_under_a_right_checksum_are_refused(folder, dtype):
    header = json.dumps({"x": {"dtype": dtype, "shape": [1], "data_offsets": [0, 2]}}).encode()
    seal_arrays(folder, len(header).to_bytes(8, "little") + header + bytes(2))
    with pytest.raises(DamagedModelError, match=r"arrays\.safetensors is damaged"):
        read_model(folder)


@pytest.mark.parametrize("wrong", [None, -1, 2**31 - 1, 10**30, float("nan"), "\x1b[2J", []])
def test_a_wrong_value_under_a_right_checksum_raises_no_other_error(folder, wrong):
    document, messages = manifest_of(folder), []
    for node, key in list(leaves(document)):
        good, node[key] = node[key], wrong
        seal(folder, document)
        node[key] = good
        try:
            read_model(folder)
        except DamagedModelError as error:
            messages.append(str(error))
    assert messages
    assert all(str(folder) in message and message.isprintable() for message in messages)


def test_a_model_too_large_to_load_is_not_published(repository, model, monkeypatch):
    monkeypatch.setattr("svmcore.store.format.MAX_ARRAYS_BYTES", 100)
    with pytest.raises(TooLargeError, match="the limit is 100"):
        repository.publish("demo", model)
    assert not repository.location.exists()


def test_the_self_test_of_a_table_model_covers_its_pipeline(tmp_path):
    columns = {"code": ["007", "x"] * 10, "size": [float(row) for row in range(19)] + [None]}
    model = train(Table(columns, 20), ["a"] * 10 + ["b"] * 10, TrainOptions(probabilities=False, threads=1))
    Repository(tmp_path).publish("table", model)
    folder = tmp_path / "table/1"
    assert read_model(folder).spec == model.spec

    document = manifest_of(folder)
    document["model"]["input"]["table"]["fields"][1]["fill"] += 1.0
    seal(folder, document)

    with pytest.raises(DamagedModelError, match="self-test"):
        read_model(folder)


@pytest.mark.parametrize("label", ["plain", "caf\u00e9 \U0001f600 \u202e\x9b", "half \udc80"])
def test_the_manifest_is_ascii_and_keeps_any_label(repository, model, label):
    renamed = Model(model.spec.model_copy(update={"classes": ("other", label)}), model.arrays)
    assert encode_model(renamed)["manifest.json"].isascii()
    assert repository.load("odd", repository.publish("odd", renamed)).model.spec.classes == ("other", label)
