"""Short texts: kernel expressions, numerals and dates."""

import random
from contextlib import suppress
from pathlib import Path

from benchmarks.fuzz.harness import Parser
from benchmarks.fuzz.mutations import NUMBERS, mutated
from svmcore.kernels.spec import SIMPLE_KERNELS
from svmcore.kernels.text import kernel_text
from svmcore.rows.cells import CellError, Marks
from svmcore.rows.dates import date_readings, timestamp_days, to_days
from svmcore.rows.labels import canonical_label
from svmcore.rows.numerals import Spelling, read_numbers
from svmcore.training.options import TrainOptions

NUMERALS = (
    "1.234,50 €",
    "(12)",
    "5%",
    "-$1,234.5",
    "1 000",
    "12,34,567.8",
    "1e5",
    ".5",
    "7-",
    "1'000.25",
    "007",
)
DATES = (
    *("2024-03-31", "31/03/2024", "1.2.99", "Mon, 3 Feb 2020 11:22:33 GMT", "March 3rd, 2021", "20240331"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31 24:00", "2024-03", "6:30 pm", "23:59:60.5z", "1711843200"),
)
_PARAMETERS = ("gamma", "sigma", "degree", "coef0", "columns", "kind")
_KERNEL_WORDS = (
    *SIMPLE_KERNELS,
    *_PARAMETERS,
    *"+-*/()[]{},=.@<~",
    *(
        "precomputed",
        "**",
        "lambda:",
        "not ",
        " if 1 else ",
        "f'{",
        "1j",
        "...",
        "'a'",
        "'\\d'",
        "0x" + "f" * 3700,
    ),
)


def kernels(_: Path) -> Parser:
    def read(content: bytes) -> None:
        kernel_text(TrainOptions(kernel=content.decode(errors="surrogateescape")).kernel_shape())

    return Parser(
        read=read,
        generate=lambda rng: mutated(_expression(rng, rng.randrange(5)).encode(), _KERNEL_WORDS, rng),
        words=_KERNEL_WORDS,
        patterns=("«(»rbf«)»", "«rbf+»rbf", "«-»1*rbf", "rbf(columns=[«§,»])", "« »precomputed"),
    )


def _expression(rng: random.Random, depth: int) -> str:
    if depth and rng.random() < 0.7:
        parts = [_expression(rng, depth - 1) for _ in range(rng.randint(1, 2))]
        return rng.choice(("{}", "({})", "0.5 * ({})")).format(rng.choice((" + ", " * ")).join(parts))
    if rng.random() < 0.03:  # Stretching passes the limit of length at once, so nesting is tried here.
        before, after = rng.choice(("()", "[]", ("-", ""), ("", ".a"), ("", "()"), ("", "-1"), ("1*", "")))
        count = rng.choice((20, 190, 450, 1900))
        return rng.choice(("{}", "rbf(gamma={})", "rbf(columns={})")).format(
            f"{before * count}a{after * count}"
        )
    values = ("2", "2", "2", "0.5", "[1-4, 7]", "['a']", rng.choice(NUMBERS))
    stated = (f"{name}={rng.choice(values)}" for name in rng.sample(_PARAMETERS, rng.choice((0, 0, 0, 1, 2))))
    return f"{rng.choice(list(SIMPLE_KERNELS))}({', '.join(stated)})"


def numerals(_: Path) -> Parser:
    def read(content: bytes) -> None:
        text = content.decode(errors="surrogateescape")
        canonical_label(text)
        read_numbers("x", [text], Marks(()), spellings[len(content) % len(spellings)])

    spellings = (Spelling(), Spelling(".", unit="%"), Spelling(","), Spelling(",", grouped=True, unit="€"))
    words = (*"0123456789.,-+eE%$€()' \N{MINUS SIGN}\N{THIN SPACE}", "000", "e999")
    return Parser(
        read=read,
        generate=lambda rng: mutated(rng.choice(NUMERALS).encode(), words, rng),
        words=words,
        patterns=("«1»x", "1«,000»", "0.«0»1", "1.«0»", "« »1"),
    )


def dates(_: Path) -> Parser:
    def read(content: bytes) -> None:
        text = content.decode(errors="surrogateescape")
        date_readings(text), timestamp_days(text, 19_000.0, 20_000.0)
        for order in (None, "dmy", "mdy", "time"):
            with suppress(CellError):  # A column's reader adds the row, and makes it an `SvmError`.
                to_days(text, order)

    words = (*"0123456789-/.:, tz+", "am", "pm", "sept", "monday", "th", "utc", "0000", "99")
    return Parser(
        read=read,
        generate=lambda rng: mutated(rng.choice(DATES).encode(), words, rng),
        words=words,
        patterns=("mon«a»", "1:00:00.«1»", "1/2/2024« »x"),
    )
