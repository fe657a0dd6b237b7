"""`svmserve compare`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from svmcore.data.options import ReadOptions
from svmcore.errors import GateError, InvalidFieldError
from svmserve.cli.common import CommonOptions, RepeatsOption
from svmserve.cli.flags.declared import flag, with_flags
from svmserve.cli.printing import note, print_json, say, warn

if TYPE_CHECKING:
    from svmcore.feedback.trials import Trial

_GATE, _FLIPS = "Gate", "Flips"


@with_flags()
def compare(
    baseline: Annotated[str, Argument(metavar="BASELINE", help="The model in use, such as NAME@stable.")],
    candidate: Annotated[str, Argument(metavar="CANDIDATE", help="The one that may replace it.")],
    files: Annotated[
        list[str],
        Argument(
            metavar="DATA...",
            help="CSV, JSON Lines, Parquet, xlsx, NumPy or LIBSVM, by path or URL; - is standard input. "
            "With --decision-log, several.",
        ),
    ],
    decision_log: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="Compare on the traffic that a server logged here. The data is then files that review "
            "wrote, or tables of request_id, row and label.",
        ),
    ] = None,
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
    """Test two models on labelled rows or traffic, and gate a promotion."""
    from svmcore.data.writers import check_destination, output_format
    from svmcore.evaluation import comparison
    from svmcore.store.compatibility import (
        breaking_changes,
        describe_breaks,
        describe_weakening,
        weakened_promises,
    )
    from svmserve.cli.evidence import of_file, of_traffic
    from svmserve.cli.render.comparison import describe_trial, print_differences, warn_of_classes, worst_case
    from svmserve.cli.render.flips import Flips

    if files[1:] and not decision_log:
        raise InvalidFieldError("DATA", f"got {len(files)} files", "give one, or add --decision-log")
    if decision_log and repeats not in ("auto", "draws"):
        raise InvalidFieldError("repeats", "each logged answer is a draw of the traffic", "leave it out")
    if decision_log and options.id:
        raise InvalidFieldError("id", "logged rows are named by request id and row", "leave it out")
    if flips:
        if output_format(flips, "flips") == "parquet":
            raise InvalidFieldError("flips", "they are written as text", "end the name in .csv or .jsonl")
        check_destination(flips, files, "flips")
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
    if decision_log:
        evidence = of_traffic(stored, files, options, decision_log)
    else:
        evidence = of_file(stored, files[0], options, repeats)
    flipped = Flips(evidence.old, evidence.new, evidence.place) if evidence.paired else None

    gated = [gate.metric for gate in gates if gate.metric]
    differences = evidence.differences(gated, confidence, seed)
    verdicts = [gate.judge(differences) for gate in gates]
    if flips:
        if flipped is None:
            problem = "no row has an answer of both versions"
            raise InvalidFieldError("flips", problem, "leave it out, or serve with --log-inputs")
        flipped.write(flips)
        note(f"Wrote {flipped.count:,} flips to {flips}.")
    failed = [verdict for verdict in verdicts if not verdict.passed]
    failure = ", and ".join(map(worst_case, failed)) or None
    if verdicts and not failed:
        warn_of_classes({name: one for name, one in differences.items() if name not in gated})
    if verdicts and not failed and breaks and not force:
        failure = "it breaks the baseline's callers; add --force if they are ready"
    if common.as_json:
        sides = zip(("baseline", "candidate"), stored, strict=True)
        print_json(
            {side: {"name": one.name, "version": one.version} for side, one in sides}
            | {
                "rows": evidence.row_count,
                "confidence": confidence,
                "metrics": {name: asdict(one) for name, one in differences.items()},
                "flip_count": flipped.count if flipped else None,
                "flips": flipped.first(show) if flipped else [],
                "breaking_changes": breaks,
                "weakened_promises": weakened,
                "gate": asdict((failed or verdicts)[0]) | {"passed": failure is None} if verdicts else None,
                "gates": [asdict(verdict) for verdict in verdicts],
            }
            | ({"decision_log": _trial_json(evidence.trial)} if evidence.trial else {})
        )
    else:
        if evidence.trial:
            say(describe_trial(evidence.trial, titles))
            say()
        print_differences(differences, titles, confidence)
        if flipped:
            say()
            flipped.print(show)
        if verdicts and not failure:
            say()
            for verdict in verdicts:
                say(f"The gate passes: {worst_case(verdict)}.")
    if failure:
        raise GateError(f"{titles[1]} fails the gate: {failure}")


def _trial_json(trial: "Trial") -> dict[str, Any]:
    old, new = (len(arm.rows) for arm in trial.arms)
    return {"design": trial.design, "baseline_rows": old, "candidate_rows": new, "period": trial.period}
