"""Finding a sentence encoder's files, in a folder or on the model hub, and how its makers say to use it."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from pydantic import ValidationError

from svmcore.base.messages import listed, shown
from svmcore.features.onnx_graph import unsuitable
from svmcore.features.schema import MAX_TOKENS, EncoderSpec
from svmcore.features.sentences import GRAPH, TOKENIZER, SentenceEncoder
from svmcore.training.features.hub import HUB_NAME, HubModel
from svmcore.training.options import TrainOptions

_Files: TypeAlias = Callable[[str], Path | None]
_GRAPHS = ("onnx/model.onnx", "model.onnx")
_POOLINGS = {
    "cls_token": "first",
    "cls": "first",
    "mean_tokens": "mean",
    "mean": "mean",
    "max_tokens": "max",
    "max": "max",
    "lasttoken": "last",
}
_FAMILY_PREFIXES = {"e5": "query: ", "nomic": "classification: "}  # Only their cards' prose says so.
_WORDS = re.compile(r"[a-z0-9]+")
_USUAL_TOKENS = 512


def open_encoder(options: TrainOptions, warn: Callable[[str], None]) -> tuple[SentenceEncoder, EncoderSpec]:
    """With its own spec, since an encoder that is open already may go by another name."""
    name = options.encoder or ""
    files = _files_of(name)
    graph = next(filter(None, map(files, _GRAPHS)), None)
    if graph is None or (tokenizer := files("tokenizer.json")) is None:
        lacked = " or ".join(_GRAPHS) if graph is None else "tokenizer.json"
        cure = "use a sentence encoder in ONNX form, such as Xenova/all-MiniLM-L6-v2"
        raise unsuitable(f"{shown(name, most=200)} has no {lacked}", cure)
    original = files.original() if isinstance(files, HubModel) and not files("modules.json") else None
    described = original if original and original("modules.json") else files
    remarks: list[str] = []
    name = name if isinstance(files, HubModel) else Path(name).resolve().name
    prefix = options.encoder_prefix
    prefix = _own_prefix(described, name, remarks.append) if prefix is None else prefix
    settings = _of_tokens(described) | _of_layers(described, options, prefix, remarks.append)
    try:
        spec = EncoderSpec.model_validate(settings | {"name": name, "prefix": prefix})
        arrays = {GRAPH: np.fromfile(graph, np.uint8), TOKENIZER: np.fromfile(tokenizer, np.uint8)}
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"its {first['loc'][0]} is {shown(first['input'])}"
        raise unsuitable(problem, first["msg"].lower()) from None
    except OSError as error:
        raise unsuitable(f"cannot read {error.filename} ({error.strerror})", "check its rights") from None
    encoder = SentenceEncoder.of(spec, arrays)
    encoder.check_length()
    for model in (files, original):
        if isinstance(model, HubModel):
            model.remember()
    for remark in remarks:
        warn(f"{name} {remark}")
    return encoder, spec


def _files_of(name: str) -> _Files:
    if (folder := Path(name)).is_dir():
        return lambda file: folder / file if (folder / file).is_file() else None
    if not HUB_NAME.fullmatch(name) or folder.exists():
        cure = "give a folder, or a hub's name such as OWNER/MODEL"
        raise unsuitable(f"there is no folder {shown(name, most=200)}", cure)
    return HubModel(name)


def _of_tokens(files: _Files) -> dict[str, Any]:
    """This and the next read the configuration as sentence-transformers does."""
    own = _read(files, "sentence_bert_config.json", dict)
    limits = (
        _read(files, "tokenizer_config.json", dict).get("model_max_length"),
        _read(files, "config.json", dict).get("max_position_embeddings"),
    )
    most = min((limit for limit in limits if isinstance(limit, int) and limit < 10**9), default=_USUAL_TOKENS)
    most = own.get("max_seq_length") or most
    return {
        "max_tokens": min(most, MAX_TOKENS) if isinstance(most, int) else most,
        "lower_case": own.get("do_lower_case", False),
    }


def _of_layers(
    files: _Files, options: TrainOptions, prefix: str, remark: Callable[[str], None]
) -> dict[str, Any]:
    layers = {
        str(one.get("type")).rpartition(".")[2]: str(one.get("path"))
        for one in _read(files, "modules.json", list)
        if isinstance(one, dict)
    }
    pooling: str | None = options.encoder_pooling
    if others := listed(sorted(layers.keys() - {"Transformer", "Pooling", "Normalize"})):
        if pooling is None:
            cure = "export it whole, with the output sentence_embedding, and say --encoder-pooling graph"
            raise unsuitable(f"it has the layer {others} after its graph", cure)
        if pooling != "graph":
            remark(f"has the layer {others}, which --encoder-pooling {pooling} leaves out")
    if pooling is None and "Pooling" in layers:
        pooling = _own_pooling(_read(files, f"{Path(layers['Pooling']).name}/config.json", dict), prefix)
    if pooling is None:
        remark("does not say how to pool, so its tokens are averaged; --encoder-pooling names other ways")
    return {"pooling": pooling or "mean", "normalised": "Normalize" in layers or not layers}


def _own_pooling(config: dict[str, Any], prefix: str) -> str:
    lead = "pooling_mode_"
    ways = [key.removeprefix(lead) for key, on in config.items() if on is True and key.startswith(lead)]
    ways = config.get("pooling_mode") or ways
    way = str(ways[0] if isinstance(ways, list) and len(ways) == 1 else ways)
    if way not in _POOLINGS or (prefix and config.get("include_prompt") is False):
        raise unsuitable("its pooling is not one plain way", "name one with --encoder-pooling")
    return _POOLINGS[way]


def _own_prefix(files: _Files, name: str, remark: Callable[[str], None]) -> Any:
    """Its default prompt. Without one, the user hears of those that it may need."""
    config = _read(files, "config_sentence_transformers.json", dict)
    prompts = config["prompts"] if isinstance(config.get("prompts"), dict) else {}
    if (default := str(config.get("default_prompt_name"))) in prompts:
        return prompts[default]
    known = (prefix for family, prefix in _FAMILY_PREFIXES.items() if family in _WORDS.findall(name.lower()))
    stated = (prompt for key, prompt in prompts.items() if key.lower() == "classification")
    if prefix := next(filter(None, (*stated, *known, *prompts.values())), None):
        remark(f"may need a prefix, as in --encoder-prefix {shown(prefix, most=200)}; give '' for none")
    return ""


def _read(files: _Files, name: str, kind: type) -> Any:
    if (path := files(name)) is None:
        return kind()
    try:
        if isinstance(content := json.loads(path.read_bytes()), kind):
            return content
    except (OSError, ValueError, RecursionError):
        pass
    raise unsuitable(f"its {name} is not the JSON that it should be", "download it again")
