"""Route messages: the model answers those it is sure of, and a fallback of yours gets the rest.

    svmserve train tickets.csv --name tickets --text text --encoder Xenova/all-MiniLM-L6-v2 \
        --max-error 0.03 --set-coverage 0.99
    svmserve serve
    python examples/router/router.py 127.0.0.1:50051 tickets "my card has not arrived" "it went wrong"

Replace `ask_a_person` with your own: a queue for people, or a language model that picks among the candidates.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from svmserve.client import Client, Decision, SvmError


@dataclass(frozen=True)
class Doubt:
    """A message that the model would not answer, or that is unlike its training rows."""

    text: str
    candidates: tuple[str, ...]
    """The likeliest first. Every class, if the model was trained without --set-coverage."""
    reason: str
    """Why the message is unlike the training rows, if it is. Then no candidate may be right."""


@dataclass(frozen=True)
class Route:
    label: str | None
    """None if the fallback had no answer either."""
    by_model: bool
    """The model's promise of an error rate covers only these."""


Fallback = Callable[[Doubt], str | None]


def route(client: Client, model: str, texts: Sequence[str], fallback: Fallback) -> list[Route]:
    """`model` has three or more classes, and one field, named `text`."""
    answer = client.predict(model, {"text": list(texts)})
    if answer.labels is None or answer.decisions is None or answer.class_scores is None:
        raise ValueError(f"{model} does not choose one of many classes")
    routes = []
    for row, text in enumerate(texts):
        # A model without a promise answers even an empty or foreign text, and only gives a reason.
        reason = "" if answer.reasons is None else answer.reasons[row]
        if answer.decisions[row] != Decision.DONT_KNOW and not reason:
            routes.append(Route(answer.labels[row], by_model=True))
            continue
        ranked = tuple(answer.classes[at] for at in (-answer.class_scores[row]).argsort())
        candidates = ranked if answer.candidates is None else answer.candidates[row]
        routes.append(Route(fallback(Doubt(text, candidates, reason)), by_model=False))
    return routes


def ask_a_person(doubt: Doubt) -> str | None:
    print(f"{doubt.text!r} {doubt.reason}", file=sys.stderr)
    for number, label in enumerate(doubt.candidates, 1):
        print(f"  {number}. {label}", file=sys.stderr)
    print("Its number, or nothing if none fits: ", end="", file=sys.stderr, flush=True)
    choices = {str(number): label for number, label in enumerate(doubt.candidates, 1)}
    return choices.get(sys.stdin.readline().strip())


def main() -> None:
    parser = argparse.ArgumentParser(description="Route messages, and ask about the doubtful ones.")
    parser.add_argument("address")
    parser.add_argument("model")
    parser.add_argument("texts", nargs="+")
    given = parser.parse_args()
    try:
        with Client(given.address) as client:
            routes = route(client, given.model, given.texts, ask_a_person)
    except (SvmError, ValueError) as error:
        sys.exit(f"error: {error}")
    for one in routes:
        print(one.label or "-", "model" if one.by_model else "fallback", sep="\t")


if __name__ == "__main__":
    main()
