"""What the user and the model say about how to read a file."""

import codecs
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias, get_args

from svmcore.errors import InvalidFieldError
from svmcore.features.schema import DateOrder
from svmcore.model.spec import ModelSpec

IndexBase: TypeAlias = Literal[0, 1]
Format: TypeAlias = Literal["csv", "jsonl", "parquet", "xlsx", "numpy", "libsvm"]

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}


@dataclass(frozen=True, slots=True, kw_only=True)
class ReadOptions:
    """None leaves a choice to the file."""

    format: Format | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    """One character, `tab`, or `space` for any run of blanks."""
    decimal: str | None = None
    """The decimal mark: `.` or `,`. The other one then separates thousands."""
    date_order: DateOrder | None = None
    """How to read 01/02/2024."""
    header: bool | None = None
    skip_rows: int | None = None
    """How many lines stand above the header, or above the first row if there is none."""
    sheet: str | None = None
    """A sheet's name or number, or the array of rows in an .npz file."""
    task: str | None = None
    """Of training. `multilabel` splits the target into topics, and `one-class` needs no target."""
    target: str | None = None
    drop: tuple[str, ...] = ()
    weight: str | None = None
    missing: tuple[str, ...] = ()
    id: str | None = None
    """A column to carry through as `Dataset.ids`. Training does not use it as a feature."""
    label_map: tuple[str, ...] = ()
    """Each is `FROM=TO`."""
    index_base: IndexBase | None = None
    precomputed: bool = False

    def __post_init__(self) -> None:
        if self.format not in (None, *get_args(Format)):
            raise InvalidFieldError("format", f"got {self.format!r}", f"use {', '.join(get_args(Format))}")
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except (LookupError, ValueError):
            cure = "use a name such as utf-8, cp1252 or utf-16"
            raise InvalidFieldError("encoding", f"{self.encoding!r} is unknown", cure) from None
        if self.delimiter is not None:
            delimiter = _DELIMITER_NAMES.get(self.delimiter.lower(), self.delimiter)
            if len(delimiter) != 1 or delimiter in '"\r\n':
                raise InvalidFieldError("delimiter", f"got {delimiter!r}", "use one character, tab or space")
            object.__setattr__(self, "delimiter", delimiter)
        if self.decimal not in (None, ".", ","):
            raise InvalidFieldError("decimal", f"got {self.decimal!r}", "use . or ,")
        if self.skip_rows is not None and self.skip_rows < 0:
            raise InvalidFieldError("skip_rows", f"got {self.skip_rows}", "use 0 or more")
        if self.index_base not in (None, 0, 1):
            raise InvalidFieldError("index_base", f"got {self.index_base}", "use 0 or 1")
        for pair in self.label_map:
            if "=" not in pair[1:-1]:
                raise InvalidFieldError("label_map", f"got {pair!r}", "write FROM=TO, such as Y=yes")


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    """How a model reads a file. A served model's comes from `GetModel`."""

    index_base: IndexBase
    feature_count: int
    precomputed: bool
    task: str | None = None
    labels: tuple[str, ...] = ()
    """The classes or topics, whose spelling a file's labels take."""
    fields: tuple[tuple[str, str], ...] = ()
    """The name and kind of each field of the schema. Empty if the model takes only matrices."""
    target: str | None = None
    file_columns: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()

    @classmethod
    def of(cls, spec: ModelSpec) -> Self:
        schema = spec.input.table
        return cls(
            index_base=spec.input.index_base,
            feature_count=spec.input.feature_count,
            precomputed=spec.kernel.kind == "precomputed",
            task=spec.task,
            labels=tuple(spec.classes),
            fields=tuple((field.name, field.kind) for field in schema.fields) if schema else (),
            target=schema.target if schema else None,
            file_columns=schema.file_columns if schema else (),
            missing=schema.missing if schema else (),
        )

    def column_orders(self) -> list[tuple[str, ...]]:
        """What the columns of a file without a header may be. Its width tells which."""
        fields = tuple(name for name, _ in self.fields)
        whole = self.file_columns or (*fields, *filter(None, [self.target]))
        return [whole, tuple(name for name in whole if name != self.target), fields] if fields else []
