"""The flags for `ReadOptions`, shared by the commands that read rows. A parameter takes its field's name."""

from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any

from svmcore.errors import InvalidFieldError
from svmserve.cli.common import warn
from svmserve.cli.flags.answers import flag

if TYPE_CHECKING:
    from svmcore.base.arrays import FloatArray
    from svmcore.data.dataset import Dataset
    from svmcore.data.options import ReadOptions

_FILE, _DATA = "File", "Data"

FormatFlag = Annotated[str | None, flag(_FILE, "csv, jsonl, parquet, xlsx, numpy or libsvm.", metavar="KIND")]
EncodingFlag = Annotated[str | None, flag(_FILE, "If not UTF-8: such as cp1252 or utf-16.", metavar="NAME")]
DelimiterFlag = Annotated[str | None, flag(_FILE, "One character, tab or space.", metavar="CHAR")]
DecimalFlag = Annotated[str | None, flag(_FILE, "The decimal mark.", metavar=".|,")]
HeaderFlag = Annotated[bool | None, flag(_FILE, "Whether the first row names the columns.")]
SkipRowsFlag = Annotated[int | None, flag(_FILE, "The lines above the header or first row.", metavar="N")]
SheetFlag = Annotated[str | None, flag(_FILE, "A sheet's name or number, or an .npz array.", metavar="NAME")]

TargetFlag = Annotated[
    str | None, flag(_DATA, "The column of labels, if it is not named as in training.", metavar="COLUMN")
]
LabelMapFlag = Annotated[
    list[str] | None, flag(_DATA, "Read one label as another; repeat it.", "--map-label", metavar="FROM=TO")
]
MissingFlag = Annotated[
    list[str] | None,
    flag(_DATA, "One more mark of a missing value, such as -200; repeat it.", metavar="MARK"),
]
WeightFlag = Annotated[str | None, flag(_DATA, "The column of each row's frequency.", metavar="COLUMN")]
WeightFileFlag = Annotated[
    str | None, flag(_DATA, "Each row's frequency, one on a line.", "--weight-file", metavar="FILE")
]


def given_fields(options: Any, params: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of the dataclass `options` that the user set. A repeated flag gives a tuple."""
    values = {field.name: params.get(field.name) for field in fields(options)}
    return {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in values.items()
        if value is not None
    }


def read_options(params: Mapping[str, Any]) -> "ReadOptions":
    from svmcore.data.options import ReadOptions

    if params["data"] == params.get("weights") == "-":
        raise InvalidFieldError("weights", "the rows take standard input", "name a file")
    return ReadOptions(**given_fields(ReadOptions, params))


def show_warnings(dataset: "Dataset") -> "Dataset":
    for warning in dataset.warnings:
        warn(warning)
    return dataset


def row_weights(dataset: "Dataset", weight_file: str | None) -> "FloatArray | None":
    from svmcore.data.files import read_weights

    return dataset.weights if weight_file is None else read_weights(weight_file, dataset)
