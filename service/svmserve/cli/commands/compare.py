"""`svmserve compare`."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from svmcore.data.options import ReadOptions
from svmcore.errors import GateError, InputError, InvalidFieldError
from svmserve.cli.common import CommonOptions, DataArgument, RepeatsOption
from svmserve.cli.flags.declared import flag, with_flags
from svmserve.cli.piped import rereadable
from svmserve.cli.printing import embedding_progress, note, print_json, print_table, say, warn

if TYPE_CHECKING:
    from svmcore.base.arrays import IntArray
    from svmcore.evaluation.comparison import Difference, GateResult
    from svmcore.evaluation.measured import Measured

_GATE, _FLIPS = "Gate", "Flips"
_FLIPS_AT_ONCE = 10_000


@with_flags()
def compare(
    baseline: Annotated[str, Argument(metavar="BASELINE", help="The model in use, such as NAME@stable.")],
    candidate: Annotated[str, Argument(metavar="CANDIDATE", help="The one that may replace it.")],
    data: DataArgument,
    metric: Annotated[
        list[str] | None,
        flag(
            _GATE,
            "Gate on this figure, such as coverage or recall:LABEL; repeat it. The default is accuracy, "
            "micro_f1 or rmse.",
            metavar="NAME",
        ),
    ] = None,
    margin: Annotated[
        list[float] | None,
        flag(
            _GATE,
            "Exit 3 unless the candidate is surely less than this much worse. Give one, or one per metric.",
            metavar="AMOUNT",
        ),
    ] = None,
    force: Annotated[bool, flag(_GATE, "Let a candidate that breaks callers pass.", "--force")] = False,
    confidence: Annotated[float, Option(metavar="SHARE", help="Of the two-sided intervals.")] = 0.95,
    seed: Annotated[int, Option(help="Seeds the bootstrap.")] = 0,
    repeats: RepeatsOption = "auto",
    show: Annotated[int, Option(min=0, metavar="N", help="The most to list.", rich_help_panel=_FLIPS)] = 10,
    flips: Annotated[
        Path | None, flag(_FLIPS, "Write all of them to a .csv or .jsonl file.", metavar="FILE")
    ] = None,
    *,
    options: ReadOptions,
    common: CommonOptions,
) -> None:
    """Test two models on the same labelled rows, and gate a promotion."""
    from svmcore.data.writers import check_destination, output_format
    from svmcore.evaluation import comparison
    from svmcore.evaluation.measured import measure_file
    from svmcore.store.compatibility import (
        breaking_changes,
        describe_breaks,
        describe_weakening,
        weakened_promises,
    )

    if flips:
        if output_format(flips, "flips") == "parquet":
            raise InvalidFieldError("flips", "they are written as text", "end the name in .csv or .jsonl")
        check_destination(flips, [data], "flips")
    stored = common.load(baseline), common.load(candidate)
    titles = [f"{one.name}@{one.version}" for one in stored]
    if titles[0] == titles[1]:
        warn(f"both are {titles[0]}; without the alias stable, a bare name means the highest version")
    if breaks := breaking_changes(stored[0].model.spec, stored[1].model.spec):
        warn(describe_breaks(titles[0], titles[1], breaks))
    if weakened := weakened_promises(stored[0].model.spec, stored[1].model.spec):
        warn(describe_weakening(titles[0], titles[1], weakened))
    comparison.check_comparable(stored[0].model.spec, stored[1].model.spec, confidence, seed)
    gates = comparison.gates_of(metric or (), margin or (), [one.model.spec for one in stored])
    heard: list[str] = []
    with rereadable(data) as path, embedding_progress(*(one.model for one in stored)) as progress:
        # Each model reads the rows in its own way.
        old = measure_file(stored[0].model, path, options, heard.append, progress=progress)
        new = measure_file(stored[1].model, path, options, heard.append, repeats=repeats, progress=progress)
    _check_paired(old, new)
    warn(*dict.fromkeys([*heard, *old.result.warnings, *new.result.warnings]))

    gated = [gate.metric for gate in gates if gate.metric]
    units = new.copies.units if new.copies else None
    differences = comparison.compare(old, new, metrics=gated, units=units, confidence=confidence, seed=seed)
    verdicts = [gate.judge(differences) for gate in gates]
    flipped = comparison.flipped_rows(old.prediction, new.prediction)
    shown = [_flip(old, new, row) for row in flipped[:show]]
    if flips:
        _write_flips(flips, old, new, flipped)
        note(f"Wrote {flipped.size:,} flips to {flips}.")
    failed = [verdict for verdict in verdicts if not verdict.passed]
    failure = ", and ".join(map(_worst_case, failed)) or None
    if verdicts and not failed:
        _warn_of_classes({name: one for name, one in differences.items() if name not in gated})
    if verdicts and not failed and breaks and not force:
        failure = "it breaks the baseline's callers; add --force if they are ready"
    if common.as_json:
        sides = zip(("baseline", "candidate"), stored, strict=True)
        print_json(
            {side: {"name": one.name, "version": one.version} for side, one in sides}
            | {
                "rows": len(old.lines),
                "confidence": confidence,
                "metrics": {name: asdict(one) for name, one in differences.items()},
                "flip_count": flipped.size,
                "flips": shown,
                "breaking_changes": breaks,
                "weakened_promises": weakened,
                "gate": asdict((failed or verdicts)[0]) | {"passed": failure is None} if verdicts else None,
                "gates": [asdict(verdict) for verdict in verdicts],
            }
        )
    else:
        header_row = ("", *titles, "difference", f"{100 * confidence:g}% interval", "p", "candidate is")
        print_table(header_row, (_figures(name, one) for name, one in differences.items()))
        say()
        _print_flips(shown, flipped.size, old)
        if verdicts and not failure:
            say()
            for verdict in verdicts:
                say(f"The gate passes: {_worst_case(verdict)}.")
    if failure:
        raise GateError(f"{titles[1]} fails the gate: {failure}")


def _warn_of_classes(ungated: dict[str, "Difference"]) -> None:
    """Accuracy can rise while a rare class is lost."""
    for name, of in ungated.items():
        if ":" in name and of.gain_interval and of.gain_interval[1] < 0.0:
            fall = f"{name} falls from {of.baseline:.1%} to {of.candidate:.1%}, and no gate covers it"
            warn(f"{fall}; --metric {shlex.quote(name)} adds one")


def _check_paired(old: "Measured", new: "Measured") -> None:
    if old.target != new.target:
        problem = f"one model takes its labels from {old.target!r}, the other from {new.target!r}"
        raise InvalidFieldError("target", problem, "name the column for both")
    if old.lines != new.lines:
        raise InputError(
            f"the models find different labelled rows ({len(old.lines):,} and {len(new.lines):,}); "
            "give --missing for each mark that only one was trained with, and --header or --no-header"
        )


def _flip(old: "Measured", new: "Measured", row: int) -> dict[str, Any]:
    from svmcore.evaluation.comparison import answer_at

    flip: dict[str, Any] = {"line": old.lines[row]} | ({"id": old.ids[row]} if old.ids else {})
    flip["truth"] = list(truth) if isinstance(truth := old.labels[row], tuple) else truth
    for side, of in (("baseline", old), ("candidate", new)):
        flip |= {f"{side}_{key}": value for key, value in answer_at(of.prediction, row).items()}
    return flip


def _write_flips(path: Path, old: "Measured", new: "Measured", rows: "IntArray") -> None:
    import numpy as np

    from svmcore.data.writers import output_format, write_csv, write_lines

    if output_format(path, "flips") == "jsonl":
        write_lines(path, (json.dumps(_flip(old, new, row)) for row in rows))
        return
    keys = list(_flip(old, new, 0))
    pieces = np.array_split(rows, 1 + rows.size // _FLIPS_AT_ONCE)  # At least one, for the header.
    batches = ([_flip(old, new, row) for row in piece] for piece in pieces)
    write_csv(
        path, ({key: np.array([_text(one[key]) for one in of], object) for key in keys} for of in batches)
    )


def _text(cell: object) -> str:
    return ",".join(cell) if isinstance(cell, list) else str(cell)


def _print_flips(shown: list[dict[str, Any]], count: int, old: "Measured") -> None:
    spec, share = old.spec, f"{count:,} of {len(old.lines):,} rows"
    if spec.task != "regression":
        say(f"The answer flips on {share}.")
    elif spec.intervals:
        say(f"The candidate's value is outside the baseline's prediction interval on {share}.")
    else:
        say("No flips are counted, since the baseline has no prediction intervals.")
    if shown:
        rows = ([_text(cell) or "-" for cell in flip.values()] for flip in shown)
        print_table([key.replace("_", " ") for key in shown[0]], rows)
    if count > len(shown):
        say("--flips FILE writes them all.")


def _figures(name: str, of: "Difference") -> tuple[str, ...]:
    from svmcore.evaluation.comparison import is_share

    def shown(value: float | None, sign: str = "") -> str:
        return "-" if value is None else format(value, sign + (".3%" if is_share(name) else ".5g"))

    lower, upper = of.gain_interval or (0.0, 0.0)
    return (
        name,
        shown(of.baseline),
        shown(of.candidate),
        shown(of.difference, "+"),
        " to ".join(shown(end, "+") for end in of.interval) if of.interval else "too few rows",
        "-" if of.p_value is None else f"{of.p_value:.2g}",
        "better" if lower > 0.0 else "worse" if upper < 0.0 else "-",
    )


def _worst_case(verdict: "GateResult") -> str:
    if verdict.worst_loss is None:
        return f"too few rows count towards {verdict.metric} to give it an interval"
    if verdict.worst_loss < 0.0:
        return f"{verdict.metric} is better by at least {-verdict.worst_loss:.4g}"
    return (
        f"{verdict.metric} may be worse by up to {verdict.worst_loss:.4g}; the margin is {verdict.margin:g}"
    )
