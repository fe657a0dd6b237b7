"""The rows on which two models' answers differ, printed or written to a file."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from svmcore.data.writers import output_format, write_csv, write_lines
from svmcore.evaluation.comparison import Answered, answer_at, flipped_rows
from svmserve.cli.printing import print_table, say

_AT_ONCE = 10_000


class Flips:
    def __init__(self, old: Answered, new: Answered, place: Callable[[int], dict[str, Any]]) -> None:
        """`place` says where a user finds a row."""
        self._old, self._new, self._place = old, new, place
        self._rows = flipped_rows(old.prediction, new.prediction)

    @property
    def count(self) -> int:
        return self._rows.size

    def first(self, count: int) -> list[dict[str, Any]]:
        return [self._flip(row) for row in self._rows[:count]]

    def write(self, path: Path) -> None:
        if output_format(path, "flips") == "jsonl":
            write_lines(path, (json.dumps(self._flip(row)) for row in self._rows))
            return
        keys = list(self._flip(0))
        pieces = np.array_split(self._rows, 1 + self.count // _AT_ONCE)  # At least one, for the header.
        batches = ([self._flip(row) for row in piece] for piece in pieces)
        write_csv(
            path, ({key: np.array([_text(one[key]) for one in of], object) for key in keys} for of in batches)
        )

    def print(self, most: int) -> None:
        spec, share = self._old.spec, f"{self.count:,} of {len(self._old.labels):,} rows"
        if spec.task != "regression":
            say(f"The answer flips on {share}.")
        elif spec.intervals:
            say(f"The candidate's value is outside the baseline's prediction interval on {share}.")
        else:
            say("No flips are counted, since the baseline has no prediction intervals.")
        if shown := self.first(most):
            rows = ([_text(cell) or "-" for cell in flip.values()] for flip in shown)
            print_table([key.replace("_", " ") for key in shown[0]], rows)
        if self.count > len(shown):
            say("--flips FILE writes them all.")

    def _flip(self, row: int) -> dict[str, Any]:
        truth = self._old.labels[row]
        flip = self._place(row) | {"truth": list(truth) if isinstance(truth, tuple) else truth}
        for side, of in (("baseline", self._old), ("candidate", self._new)):
            flip |= {f"{side}_{key}": value for key, value in answer_at(of.prediction, row).items()}
        return flip


def _text(cell: object) -> str:
    return ",".join(cell) if isinstance(cell, list) else str(cell)
