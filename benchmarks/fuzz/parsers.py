"""Every parser, by name. Each is made from a folder that it may write in."""

from collections.abc import Callable
from pathlib import Path

from benchmarks.fuzz import files, models, requests, texts
from benchmarks.fuzz.harness import Parser

PARSERS: dict[str, Callable[[Path], Parser]] = {
    "csv": files.delimited,
    "libsvm": files.libsvm,
    "jsonl": files.json_lines,
    "numpy": files.numpy_files,
    "kernels": texts.kernels,
    "numerals": texts.numerals,
    "dates": texts.dates,
    "manifests": models.manifests,
    "foreign-models": models.foreign_models,
    "json-bodies": requests.json_bodies,
    "tensors": requests.tensors,
}
