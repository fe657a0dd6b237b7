"""The arguments and options that commands share.

Every command module is imported to show `--help`, so each imports what is heavy inside its functions.
"""

from typing import Annotated

from typer import Argument, Option

DEFAULT_REPO = "models"

RepoOption = Annotated[
    str,
    Option(
        "--repo",
        envvar="SVMSERVE_REPO",
        metavar="DIR",
        help="The model repository: a folder, or s3://BUCKET/PREFIX.",
    ),
]
WeightFileOption = Annotated[
    str | None,
    Option(
        "--weight-file", metavar="FILE", help="Each row's frequency, one on a line.", rich_help_panel="Data"
    ),
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object.")]
ModelArgument = Annotated[str, Argument(metavar="MODEL", help="NAME, NAME@3 or NAME@alias.")]
DataArgument = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="CSV, JSON Lines, Parquet, xlsx, NumPy or LIBSVM, by path or URL; - is standard input.",
    ),
]
TOption = Annotated[
    float | None,
    Option("--t", help="Answer yes above this score and no below minus it, not at the stored bounds."),
]
