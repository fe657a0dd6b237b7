"""What `compare` says of two models' figures and of its gates."""

import shlex
from collections.abc import Mapping, Sequence

from svmcore.evaluation.comparison import Difference, GateResult, is_share
from svmcore.feedback.trials import Trial
from svmserve.cli.printing import print_table, warn


def describe_trial(trial: Trial, titles: Sequence[str]) -> str:
    old, new = (f"{len(arm.rows):,}" for arm in trial.arms)
    if trial.period is None:
        how = "were scored on the logged inputs of" if trial.design == "inputs" else "gave answers to"
        shadow = ", one of them as a shadow" * (trial.design == "shadow")
        return f"Paired: both versions {how} the same {old} labelled rows{shadow}."
    start, end = (time[:19].replace("T", " ") for time in trial.period)
    return (
        f"Unpaired: {titles[0]} answered {old} labelled rows and {titles[1]} {new} others, from {start} to "
        f"{end} UTC. This is fair only if chance chose who answered, and not callers who name a version or "
        "a few routing keys."
    )


def print_differences(
    differences: Mapping[str, Difference], titles: Sequence[str], confidence: float
) -> None:
    header = ("", *titles, "difference", f"{100 * confidence:g}% interval", "p", "candidate is")
    print_table(header, (_figures(name, one) for name, one in differences.items()))


def _figures(name: str, of: Difference) -> tuple[str, ...]:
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


def worst_case(verdict: GateResult) -> str:
    if verdict.worst_loss is None:
        return f"too few rows count towards {verdict.metric} to give it an interval"
    if verdict.worst_loss < 0.0:
        return f"{verdict.metric} is better by at least {-verdict.worst_loss:.4g}"
    return (
        f"{verdict.metric} may be worse by up to {verdict.worst_loss:.4g}; the margin is {verdict.margin:g}"
    )


def warn_of_classes(ungated: Mapping[str, Difference]) -> None:
    """Accuracy can rise while a rare class is lost."""
    for name, of in ungated.items():
        if ":" in name and of.gain_interval and of.gain_interval[1] < 0.0:
            fall = f"{name} falls from {of.baseline:.1%} to {of.candidate:.1%}, and no gate covers it"
            warn(f"{fall}; --metric {shlex.quote(name)} adds one")
