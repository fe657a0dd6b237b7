"""Rows with a known truth, for tests that serve them and then label them."""

import csv

import numpy as np


def tickets(count, seed, noise=0.2):
    """Records, and their labels. `size` decides, and `age` helps."""
    rng = np.random.default_rng(seed)
    size, age = rng.normal(size=(2, count)).round(6)
    labels = np.where(size + 0.5 * age + noise * rng.normal(size=count) > 0, "up", "down")
    return [{"size": a, "age": b} for a, b in zip(size.tolist(), age.tolist(), strict=True)], labels.tolist()


def write_rows(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_tickets(path, records, labels):
    return write_rows(path, [one | {"trend": label} for one, label in zip(records, labels, strict=True)])


def fill_in(review, label_of):
    """Label each row of a review's file, and return the rows."""
    with review.open(newline="", encoding="utf-8-sig") as file:
        rows = [row | {"trend": label_of(row)} for row in csv.DictReader(file)]
    write_rows(review, rows)
    return rows
