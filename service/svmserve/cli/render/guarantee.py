"""A model's guarantee, in plain words."""

from svmcore.answers.tasks import ANSWERS_NO
from svmcore.model.guarantee import Certificate, Guarantee, Side
from svmcore.model.spec import ModelSpec
from svmserve.cli.printing import print_table, say


def print_guarantee(spec: ModelSpec) -> None:
    """Prints nothing for a model without one."""
    if (guarantee := spec.guarantee) is None:
        return
    topics = spec.task == "multilabel"
    scope, confidence = ", for each topic on its own" if topics else "", _stated(guarantee.confidence)
    say(f"With {confidence} confidence{scope}, on rows like the {guarantee.rows:,} test rows:")
    _print_promise("yes", guarantee, guarantee.max_error_yes, guarantee.faultless_answers_yes)
    if spec.task in ANSWERS_NO:
        _print_promise("no", guarantee, guarantee.max_error_no, guarantee.faultless_answers_no)
    say()
    if topics:
        _print_topics(guarantee)
    else:
        _print_classes(guarantee.certificates[0])


def _print_promise(answer: str, guarantee: Guarantee, target: float | None, faultless: int | None) -> None:
    if target is None:
        say(f"  The {answer} answers have no target: their bound stays at 0, and they carry no guarantee.")
        return
    sides: list[Side] = [getattr(certificate, answer) for certificate in guarantee.certificates]
    failed, promise = sum(not side.certified for side in sides), f"of the {answer} answers are wrong"
    if guarantee.certificates[0].topic is not None:
        if failed < len(sides):
            say(f"  At most {_stated(target)} {promise}.")
        if failed:
            which = f"{failed} of {len(sides)} topics, which never answer {answer}"
            say(f"  An error of {_stated(target)} is out of reach for {which}.")
            say(f"    It takes at least {faultless:,} faultless {answer} answers on the test rows.")
    elif failed:
        say(f"  An error of {_stated(target)} is out of reach, so the model never answers {answer}.")
        say(f"    It takes at least {faultless:,} faultless {answer} answers on the test rows.")
        if needed := sides[0].rows_needed:
            say(f"    About {needed:,} test rows should be enough: give more rows, or allow a larger error.")
        else:
            say("    The scores show no bound that good: allow a larger error, or train a better model.")
    else:
        say(f"  At most {_stated(target)} {promise} (in the test, {_tested(sides[0], target)}).")


def _print_classes(certificate: Certificate) -> None:
    say(f"The model answered {certificate.coverage:.1%} of the test rows.")
    say(
        f"Always answering the commonest class would be right on {certificate.baseline_accuracy:.1%} of them."
    )
    print_table(
        ("true class", "rows", "missed", "unanswered"),
        (
            (of.label, f"{of.rows:,}", _share(of.missed, of.rows), _share(of.unanswered, of.rows))
            for of in certificate.classes
        ),
    )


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
