"""Finding a sentence encoder's files, in a folder or on the model hub, and how its makers say to use it."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from pydantic import ValidationError

from svmcore.base.extras import optional_module
from svmcore.base.messages import listed, shown
from svmcore.features.onnx_graph import unsuitable
from svmcore.features.schema import MAX_TOKENS, EncoderSpec
from svmcore.features.sentences import GRAPH, TOKENIZER, SentenceEncoder
from svmcore.training.options import TrainOptions

_Files: TypeAlias = Callable[[str], Path | None]
_GRAPHS = ("onnx/model.onnx", "model.onnx")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_POOLINGS = {
    "cls_token": "first",
    "cls": "first",
    "mean_tokens": "mean",
    "max_tokens": "max",
    "lasttoken": "last",
}
_USUAL_TOKENS = 512


def open_encoder(options: TrainOptions, warn: Callable[[str], None]) -> SentenceEncoder:
    name = options.encoder or ""
    files, on_hub = _files_of(name), not Path(name).is_dir()
    graph, tokenizer = next(filter(None, map(files, _GRAPHS)), None), files("tokenizer.json")
    if graph is None or tokenizer is None:
        lacked = " or ".join(_GRAPHS) if graph is None else "tokenizer.json"
        where = f"the model hub gave no {lacked} for" if on_hub else f"there is no {lacked} in"
        cure = "check the name and the network; use an ONNX encoder, such as Xenova/all-MiniLM-L6-v2"
        raise unsuitable(f"{where} {shown(name)}", cure)
    described = files if files("modules.json") or not on_hub else _original(files) or files
    settings = _settings(described, options.encoder_pooling)
    if "pooling" not in settings:
        warn(f"{name} does not say how to pool, so its tokens are averaged; --encoder-pooling names others")
    try:
        spec = EncoderSpec.model_validate(
            {"pooling": "mean", "normalised": True, **settings}
            | {"name": name if on_hub else Path(name).resolve().name, "prefix": options.encoder_prefix or ""}
        )
    except ValidationError as error:
        first = error.errors()[0]
        raise unsuitable(
            f"its {first['loc'][0]} is {shown(first['input'])}", "mend its configuration"
        ) from None
    return SentenceEncoder.of(
        spec, {GRAPH: np.fromfile(graph, np.uint8), TOKENIZER: np.fromfile(tokenizer, np.uint8)}
    )


def _files_of(name: str) -> _Files:
    if (folder := Path(name)).is_dir():
        return lambda file: folder / file if (folder / file).is_file() else None
    if not _HUB_NAME.fullmatch(name):
        raise unsuitable(
            f"there is no folder {shown(name)}", "give a folder, or a hub's name such as OWNER/MODEL"
        )
    return _hub_files(name)


def _hub_files(name: str) -> _Files:
    hub = optional_module("huggingface_hub", "encoder")

    def fetch(file: str) -> Path | None:
        try:
            return Path(hub.hf_hub_download(name, file))
        except (OSError, ValueError, hub.errors.EntryNotFoundError, hub.errors.HfHubHTTPError):
            return None

    return fetch


def _original(files: _Files) -> _Files | None:
    """A conversion to ONNX leaves the pooling behind, but its card names the model that it came from."""
    card = files("README.md")
    found = card and re.search(
        rf"^base_model:[\s-]*({_HUB_NAME.pattern})\s*$", card.read_text(errors="replace"), re.M
    )
    return original if found and (original := _hub_files(found[1]))("modules.json") else None


def _settings(files: _Files, pooling: str | None) -> dict[str, Any]:
    """As sentence-transformers reads its own configuration."""
    own, tokenizer = (
        _read(files, "sentence_bert_config.json", dict),
        _read(files, "tokenizer_config.json", dict),
    )
    limits = (
        tokenizer.get("model_max_length"),
        _read(files, "config.json", dict).get("max_position_embeddings"),
    )
    most = min((limit for limit in limits if isinstance(limit, int) and limit < 10**9), default=_USUAL_TOKENS)
    settings = {"max_tokens": own.get("max_seq_length") or min(most, MAX_TOKENS)}
    settings["lower_case"] = own.get("do_lower_case", False)
    modules = {
        str(one.get("type")).rpartition(".")[2]: str(one.get("path"))
        for one in _read(files, "modules.json", list)
        if isinstance(one, dict)
    }
    if modules:
        settings["normalised"] = "Normalize" in modules
    if pooling is not None:
        return settings | {"pooling": pooling}
    if others := modules.keys() - {"Transformer", "Pooling", "Normalize"}:
        cure = "export it whole, with the output sentence_embedding, and say --encoder-pooling graph"
        raise unsuitable(f"it has the layer {listed(sorted(others))} after its graph", cure)
    if "Pooling" in modules:
        config = _read(files, f"{Path(modules['Pooling']).name}/config.json", dict)
        ways = [
            key.removeprefix("pooling_mode_")
            for key, on in config.items()
            if on is True and key.startswith("pooling_mode_")
        ]
        ways = [str(config["pooling_mode"])] if "pooling_mode" in config else ways
        if len(ways) != 1 or config.get("include_prompt") is False:
            raise unsuitable("its pooling is not one plain way", "name one with --encoder-pooling")
        settings["pooling"] = _POOLINGS.get(ways[0], ways[0])
    return settings


def _read(files: _Files, name: str, kind: type) -> Any:
    if (path := files(name)) is None:
        return kind()
    try:
        if isinstance(content := json.loads(path.read_bytes()), kind):
            return content
    except (ValueError, RecursionError):
        pass
    raise unsuitable(f"its {name} is not the JSON that it should be", "download it again")
