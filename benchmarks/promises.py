"""How often each promise is broken, over many draws from a known population: `python -m benchmarks.promises`.

Every draw runs the whole job. A promise's true rate is counted on 100,000 fresh rows of the population.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import svmcore
from svmcore.answers.decisions import Decision
from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import Array
from svmcore.model.promises import Promise

POPULATION_ROWS = 100_000
_FOREIGN = "other"


class Sample(NamedTuple):
    rows: Array
    labels: Array
    groups: Array | None = None


Source = Callable[[np.random.Generator, int], Sample]


def clouds(shares: tuple[float, ...], foreign: float = 0.0, noise_columns: int = 0) -> Source:
    """Overlapping normal classes. Rows of no class lie between them."""

    def draw(rng: np.random.Generator, count: int) -> Sample:
        labels, out = rng.choice(len(shares), count, p=shares), rng.random(count) < foreign
        rows = rng.normal(size=(count, len(shares) + noise_columns))
        rows[np.arange(count), labels] += 2.4 * ~out
        return Sample(rows, np.where(out, _FOREIGN, labels.astype(str)))

    return draw


def switches(rng: np.random.Generator, count: int) -> Sample:
    """Six 0/1 columns, so that every row repeats by chance and the scores tie."""
    rows = rng.integers(2, size=(count, 6)).astype(float)
    positive = rng.random(count) < 1 / (1 + np.exp(-2.5 * (rows[:, :4].sum(axis=1) - 2)))
    return Sample(rows, positive.astype(int).astype(str))


def customers(rng: np.random.Generator, count: int) -> Sample:
    """Groups of about four rows that share their label and nearly their features."""
    own = clouds((0.5, 0.5), noise_columns=18)(rng, count // 4)
    groups = np.arange(count // 4).repeat(rng.geometric(0.25, count // 4))
    return Sample(own.rows[groups] + 0.2 * rng.normal(size=(groups.size, 20)), own.labels[groups], groups)


def copied(times: dict[str, int]) -> Callable[[Sample], Sample]:
    """An export that holds each class's rows so many times."""

    def export(sample: Sample) -> Sample:
        at = np.arange(sample.labels.size).repeat([times[label] for label in sample.labels])
        return Sample(sample.rows[at], sample.labels[at])

    return export


@dataclass(frozen=True)
class Case:
    source: Source
    options: dict[str, Any]
    rows: int = 3000
    export: Callable[[Sample], Sample] = lambda sample: sample
    machine: dict[str, Any] = field(default_factory=lambda: {"kernel": "linear", "C": 0.1})
    calibrated: bool = False
    """Whether `calibrate` makes the promises, on as many fresh rows."""


_TWO, _THREE = clouds((0.7, 0.3)), clouds((0.4, 0.3, 0.3))
_WIDE, _WITH_FOREIGN = clouds((0.7, 0.3), noise_columns=18), clouds((0.4, 0.3, 0.3), 0.2)
_MEMORISING = {"kernel": "rbf", "C": 10.0}  # It knows every row that it has seen, so any leak shows.
_BINARY = {"max_error": 0.1, "max_miss": 0.05, "max_false_alarm": 0.03}
_SCOPE = {"out_of_scope": _FOREIGN, "max_out_of_scope": 0.2}
_MANY = {"max_error": 0.15, "max_error_class": {"0": 0.1}, "set_coverage": 0.97, **_SCOPE}

CASES = {
    "error of yes": Case(_TWO, {"max_error_yes": 0.05}),
    "error of no": Case(_TWO, {"max_error_no": 0.02}),
    "miss": Case(_TWO, {"max_miss": 0.05}),
    "false alarm": Case(_TWO, {"max_false_alarm": 0.01}),
    "error of a class": Case(_THREE, {"max_error_class": {"1": 0.05}}),
    "out of scope": Case(_WITH_FOREIGN, _SCOPE),
    "set coverage": Case(_THREE, {"set_coverage": 0.98}),
    "binary, combined": Case(_TWO, _BINARY),
    "binary, combined, by calibrate": Case(_TWO, _BINARY, calibrated=True),
    "multiclass, combined": Case(_WITH_FOREIGN, _MANY),
    "multiclass, combined, by calibrate": Case(_WITH_FOREIGN, _MANY, calibrated=True),
    "every row three times": Case(_WIDE, _BINARY, 2000, copied({"0": 3, "1": 3}), _MEMORISING),
    "one class oversampled": Case(_WIDE, _BINARY, 2000, copied({"0": 1, "1": 4}), _MEMORISING),
    "groups": Case(customers, {"max_error": 0.15, "max_miss": 0.1}, 5000, machine=_MEMORISING),
    "chance repeats": Case(switches, _BINARY | {"max_false_alarm": 0.1}, 6000),
    "tied scores": Case(switches, {"max_miss": 0.1, "max_false_alarm": 0.1}, machine={"kernel": "rbf"}),
}


def true_rate(promise: Promise, answers: Prediction, labels: Array) -> float:
    """The share that fails, counted here from the promise's words and not by the product's own code."""
    yes, no = (np.asarray(answers.decisions == side) for side in (Decision.YES, Decision.NO))
    wrong = np.asarray(answers.labels != labels)
    if promise.kind == "set_coverage":
        lists: Any = answers.candidates
        return float(
            np.mean([one not in some for one, some in zip(labels, lists, strict=True) if one != _FOREIGN])
        )
    rows, failed = {
        "error_yes": (yes, wrong),
        "error_no": (no, labels == "1"),
        "error_class": (yes & (answers.labels == promise.label), wrong),
        "miss": (labels == "1", no),
        "false_alarm": (labels == "0", yes),
        "out_of_scope": (labels == _FOREIGN, yes),
    }[promise.kind]
    return float(failed[rows].mean()) if rows.any() else 0.0


def run(case: Case, draws: int, population_rows: int = POPULATION_ROWS) -> tuple[int, float]:
    """The draws in which any promise is broken, and the mean share of rows that are answered."""
    population = case.source(np.random.default_rng(2**31), population_rows)
    common: dict[str, Any] = {"probabilities": "set_coverage" in case.options, "warn": lambda _: None}
    broken, answered = 0, 0.0
    for draw in range(draws):
        rng = np.random.default_rng(draw)
        rows, labels, groups = case.export(case.source(rng, case.rows))
        asked: dict[str, Any] = case.options | ({} if groups is None else {"group": groups})
        first = {"out_of_scope": asked.get("out_of_scope")} if case.calibrated else asked
        model = svmcore.train(rows, labels, threads=1, **case.machine, **first, **common)
        if case.calibrated:
            fresh = case.export(case.source(rng, case.rows))
            model = svmcore.calibrate(model, fresh.rows, fresh.labels, **asked, **common)
        answers, guarantee = model.in_float32().predict(population.rows), model.spec.guarantee
        assert guarantee is not None
        broken += any(true_rate(one, answers, population.labels) > one.allowed for one in guarantee.stated)
        answered += float(np.mean(answers.decisions != Decision.DONT_KNOW)) / draws
    return broken, answered


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=400)
    parser.add_argument("--only", choices=CASES, action="append", help="Run this case; repeat it.")
    arguments = parser.parse_args()
    print(f"| Case | Broken, of {arguments.draws} draws (5% allowed) | Rows answered |\n|---|---|---|")
    for name in arguments.only or CASES:
        broken, answered = run(CASES[name], arguments.draws)
        print(f"| {name} | {broken / arguments.draws:.2%} | {answered:.0%} |", flush=True)


if __name__ == "__main__":
    main()
