"""The world around the tutorial's model: its training file, its callers, and whoever labels its rows.

The pictures and their labels are the handwritten digits that scikit-learn bundles (Alpaydin and Kaynak, UCI).
"""

import argparse
import csv
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

from svmserve.client import Client, Decision

PIXELS = [f"pixel_{row}_{column}" for row in range(8) for column in range(8)]
PARTS = {"old": slice(0, 600), "1": slice(600, 1300), "2": slice(1300, None)}


def pictures(part: str) -> list[dict[str, Any]]:
    """A week's come from a new scanner, which sets each digit one pixel lower."""
    digits = load_digits()
    chosen = np.random.default_rng(0).permutation(len(digits.images))[PARTS[part]]
    images = digits.images[chosen] if part == "old" else np.roll(digits.images[chosen], 1, axis=1)
    return [
        dict(zip(PIXELS, map(int, image.ravel()), strict=True)) | {"digit": int(digit)}
        for image, digit in zip(images, digits.target[chosen], strict=True)
    ]


def write(path: Path, rows: list[dict[str, Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def send(week: str, server: str) -> None:
    rows, decisions, versions = pictures(week), Counter[int](), Counter[int]()
    with Client(server, retries=10) as client:
        for number, row in enumerate(rows):
            answer = client.predict("digits", {name: row[name] for name in PIXELS}, routing_key=str(number))
            decisions.update(answer.columns()["decisions"].tolist())
            versions[answer.version] += 1
    shares = " and ".join(f"{count} to version {version}" for version, count in sorted(versions.items()))
    print(
        f"Sent {shares}: {decisions[Decision.YES]} got an answer, {decisions[Decision.DONT_KNOW]} don't know."
    )


def label(path: Path) -> None:
    def picture(row: dict[str, Any]) -> tuple[float, ...]:
        return tuple(float(row[name]) for name in PIXELS)

    truth = {picture(row): row["digit"] for part in PARTS for row in pictures(part)}
    with path.open(newline="", encoding="utf-8") as file:
        rows = [row | {"digit": truth[picture(row)]} for row in csv.DictReader(file)]
    write(path, rows)
    print(f"Labelled {len(rows)} rows of {path}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("write", help="write the training file").add_argument("file", type=Path)
    commands.add_parser("label", help="fill in a file that review wrote").add_argument("file", type=Path)
    sending = commands.add_parser("send", help="send a week's pictures, one in each request")
    sending.add_argument("--week", choices=("1", "2"), default="1")
    sending.add_argument("--server", default="localhost:50051")
    given = parser.parse_args()
    if given.command == "write":
        write(given.file, pictures("old"))
    elif given.command == "send":
        send(given.week, given.server)
    else:
        label(given.file)


if __name__ == "__main__":
    main()
