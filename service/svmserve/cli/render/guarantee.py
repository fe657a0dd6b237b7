"""A model's guarantee, in plain words."""

from svmcore.answers.tasks import ANSWERS_NO
from svmcore.model.guarantee import Certificate, Guarantee, Side
from svmcore.model.promises import Promise
from svmcore.model.spec import ModelSpec
from svmserve.cli.printing import print_table, say

_MOST_CLASSES, _WORST_CLASSES = 30, 10


def print_guarantee(spec: ModelSpec) -> None:
    """Prints nothing for a model without one."""
    if (guarantee := spec.guarantee) is None:
        return
    topics = spec.task == "multilabel"
    scope, confidence = ", for each topic on its own" if topics else "", _stated(guarantee.confidence)
    which = ", all of them audit rows" if guarantee.audited else ", not audit rows alone" * bool(spec.reviews)
    say(f"With {confidence} confidence{scope}, on rows like the {guarantee.rows:,} test rows{which}:")
    alike: dict[tuple[str, str | None], list[Promise]] = {}
    for promise in guarantee.stated:
        alike.setdefault((promise.kind, promise.label if promise.kind == "error_class" else None), []).append(
            promise
        )
    for (_, label), promises in alike.items():
        if topics and label is None:
            _print_for_topics(promises)
        else:
            _print_promise(promises[0], spec, guarantee)
        if not all(promise.reached for promise in promises):
            _print_faultless(promises[0], guarantee)
    answers = ("yes", "no") if spec.task in ANSWERS_NO else ("yes",)
    if free := [answer for answer in answers if (f"error_{answer}", None) not in alike]:
        say(f"  The {' and '.join(free)} answers have no target for their error, so it has no guarantee.")
    say()
    if topics:
        _print_topics(guarantee)
    else:
        _print_classes(guarantee.certificates[0])


def _print_promise(promise: Promise, spec: ModelSpec, guarantee: Guarantee) -> None:
    if promise.reached:
        counted = promise.rows - promise.failures if promise.kind == "set_coverage" else promise.failures
        say(f"  {promise.sentence()} (in the test, {counted:,} of {promise.rows:,}).")
    else:
        binary_classes = spec.classes if spec.task == "binary" else ()
        beside = guarantee.stated if spec.task == "multiclass" else ()
        consequence = promise.consequence("the model never answers", beside)
        say(f"  {_capitalised(promise.aim())} is out of reach, so {consequence}.")
        say(f"    {_capitalised(promise.why_unreached(binary_classes))}.")


def _print_for_topics(promises: list[Promise]) -> None:
    general, failed = (
        promises[0].model_copy(update={"label": None}),
        [one for one in promises if not one.reached],
    )
    if len(failed) < len(promises):
        say(f"  {general.sentence()}.")
    if failed:
        which = f"{len(failed)} of {len(promises)} topics, {general.consequence('which never answer')}"
        say(f"  {_capitalised(general.aim())} is out of reach for {which}.")
        if general.kind in ("miss", "false_alarm") and (
            needed := [one.rows_needed for one in failed if one.rows_needed]
        ):
            side = "with" if general.kind == "miss" else "without"
            say(f"    It takes {min(needed):,} test rows {side} the topic.")


def _print_faultless(promise: Promise, guarantee: Guarantee) -> None:
    for answer, count in (("yes", guarantee.faultless_answers_yes), ("no", guarantee.faultless_answers_no)):
        if promise.kind == f"error_{answer}":
            say(f"    It takes at least {count:,} faultless {answer} answers on the test rows.")


def _print_classes(certificate: Certificate) -> None:
    say(f"The model answered {certificate.coverage:.1%} of the test rows.")
    say(
        f"Always answering the commonest class would be right on {certificate.baseline_accuracy:.1%} of them."
    )
    shown = list(certificate.classes)
    if len(shown) > _MOST_CLASSES:
        shown = sorted(shown, key=lambda of: -(of.missed + of.unanswered) / max(of.rows, 1))[:_WORST_CLASSES]
    print_table(
        ("true class", "rows", "missed", "unanswered"),
        (
            (of.label, f"{of.rows:,}", _share(of.missed, of.rows), _share(of.unanswered, of.rows))
            for of in shown
        ),
    )
    if len(shown) < len(certificate.classes):
        say(f"These are the {len(shown)} of {len(certificate.classes):,} classes that fare worst.")


def _print_topics(guarantee: Guarantee) -> None:
    say("On the test rows; missed and unanswered are shares of the rows with the topic / without it:")
    lines = []
    for one in guarantee.certificates:
        absent, present = one.classes
        lines.append(
            (
                one.topic,
                f"{present.rows:,}",
                f"{one.coverage:.1%}",
                _tested(one.yes, guarantee.max_error_yes),
                _tested(one.no, guarantee.max_error_no),
                " / ".join(_share(of.missed, of.rows) for of in (present, absent)),
                " / ".join(_share(of.unanswered, of.rows) for of in (present, absent)),
                f"{one.baseline_accuracy:.1%}",
            )
        )
    print_table(
        ("topic", "rows", "answered", "wrong yes", "wrong no", "missed", "unanswered", "commonest class"),
        lines,
    )


def _tested(side: Side | None, target: float | None) -> str:
    if side is not None and (side.certified or target is None):
        return f"{side.wrong:,} of {side.answered:,}"
    return f"needs about {side.rows_needed:,} test rows" if side and side.rows_needed else "out of reach"


def _stated(share: float) -> str:
    return f"{100 * share:.10g}%"


def _share(count: int, rows: int) -> str:
    return f"{count / rows:.1%}" if rows else "-"


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
