"""How `train` and `inspect` describe a model, to people and in JSON."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from svmcore.answers.decisions import Bounds
from svmcore.answers.tasks import ANSWERS_NO
from svmcore.base.display import percent, print_fields, print_table, say
from svmcore.kernels.text import kernel_text
from svmcore.model.guarantee import Guarantee
from svmcore.model.render.guarantee import print_guarantee
from svmcore.model.render.schema import describe_encoder, print_schema, schema_json
from svmcore.model.render.search import print_search
from svmcore.model.search import AutomaticChoice
from svmcore.model.spec import ModelSpec, TrainingRecord

_SHOWN_CLASSES = 6
_STORED = {"biases", "calibration", "bounds", "guarantee", "intervals"}
_STORED |= {"class_bounds", "out_of_scope", "gate", "least_candidate_probability", "costs", "cost_forecast"}
_POLICIES = {
    "abstain": "are answered don't know, with a reason",
    "flag": "are answered as usual, and flagged with a reason",
    "ignore": "are not detected",
}


class Described(Protocol):
    """What a summary reads of a `Model`, which shows itself through this module."""

    spec: ModelSpec
    support_vector_count: int


def summary_json(name: str, version: int, model: Described) -> dict[str, object]:
    spec = model.spec
    training = (
        spec.training.model_dump(mode="json", exclude={"calibration_warnings"}) if spec.training else {}
    )
    if training.get("objective") is None:
        training.pop("objective", None)
    return {
        "name": name,
        "version": version,
        "task": spec.task,
        "classes": spec.classes,
        "positive_label": spec.positive_label,
        "features": spec.input.feature_count,
        "index_base": spec.input.index_base,
        "scale": spec.input.scale,
        "schema": schema_json(spec.input.table) if spec.input.table else None,
        "unfamiliar": _policy(spec),
        "kernel": spec.kernel.model_dump(mode="json"),
        "support_vectors": model.support_vector_count,
        **({"origin": spec.origin.model_dump(mode="json")} if spec.origin else {}),
        "multiclass": spec.voting.strategy if spec.voting else None,
        **spec.model_dump(mode="json", include=_STORED),
        "promises": _promises_json(spec.guarantee) if spec.guarantee else [],
        **training,
        "reviews": spec.reviews,
        "options": spec.options.model_dump(mode="json") if spec.options else None,
    }


def _promises_json(guarantee: Guarantee) -> list[dict[str, object]]:
    return [one.model_dump(mode="json") | {"confidence": guarantee.confidence} for one in guarantee.stated]


def print_summary(model: Described, *, task_inferred: bool = False) -> None:
    spec, training = model.spec, model.spec.training
    schema = spec.input.table
    columns = len(schema.fields) if schema else 0
    origin = (
        f"from {columns:,} column{'s' * (columns != 1)}"
        if schema
        else f"numbered from {spec.input.index_base}"
    )
    bounds = [stored.bounds() for stored in spec.bounds]
    if spec.task not in ANSWERS_NO:
        bounds = [replace(one, no_below=-math.inf) for one in bounds]
    fields = {
        "task": spec.task + (" (inferred from the labels; --task overrides it)" if task_inferred else ""),
        "imported from": spec.origin and f"{spec.origin.format}, {spec.origin.kind}",
        "options from": training and training.inherited,
        "reviews": ", ".join(spec.reviews),
        "target": schema and schema.target,
        "grouped by": spec.options and spec.options.group,
        "ordered by": spec.options and spec.options.order_by,
        "weighted by": spec.options and spec.options.weight,
        "label map": spec.options and ", ".join(spec.options.label_map),
        "topics" if spec.task == "multilabel" else "classes": _classes(spec),
        "positive class": spec.positive_label if spec.task == "binary" else None,
        "multiclass": spec.voting and spec.voting.strategy,
        "out of scope": _out_of_scope(spec),
        "features": f"{spec.input.feature_count:,}, {origin}",
        "encoder": describe_encoder(spec.input.table),
        **(_automatic_fields(training.automatic) if training and training.automatic else {}),
        "scaling": spec.input.scale,
        "kernel": kernel_text(spec.kernel, spec.input.index_base),
        **(_fit_fields(training) if training else {}),
        "support vectors": f"{model.support_vector_count:,}",
        **_answer_fields(spec),
        "costs": _costs(spec),
        "decisions": describe_bounds(bounds),
        "except by class": describe_class_bounds(spec),
        "candidates": _candidates(spec),
        "unfamiliar rows": _POLICIES[_policy(spec)],
    }
    if schema:
        print_schema(schema)
        say()
    print_fields({name: value for name, value in fields.items() if value})
    if training and training.search:
        say()
        print_search(training.search, automatic=training.automatic is not None)
    if spec.guarantee:
        say()
        print_guarantee(spec)
        if spec.guarantee.covers_decisions:
            return
    if spec.costs:
        return
    if training and training.trade_offs:
        say()
        say("What each t would answer and get wrong, on out-of-fold scores:")
        print_table(
            ("t", "answered", "wrong among the answers"),
            ((f"{r.t:g}", percent(r.coverage), percent(r.error_when_answered)) for r in training.trade_offs),
        )
    plain = bounds and not (spec.class_bounds or spec.gate)
    if plain and all(one.yes_above == 0.0 and one.no_below in (0.0, -math.inf) for one in bounds):
        certify = "" if spec.task == "one-class" else ", or train with --max-error"
        say()
        say(f"With t = 0 this model almost never abstains. Set --t when you train or predict{certify}.")


def describe_bounds(bounds: Sequence[Bounds]) -> str:
    """Describe one pair of bounds, or each topic's. Without bounds, the text is empty."""
    if len(set(bounds)) != 1:
        return "each topic has its own bounds" if bounds else ""
    sides = (("yes above", bounds[0].yes_above), ("no below", bounds[0].no_below))
    answers = [f"{side} {bound:g}" for side, bound in sides if math.isfinite(bound)]
    return ", ".join([*answers, "otherwise don't know" if answers else "always don't know"])


def describe_class_bounds(spec: ModelSpec) -> str:
    own = [
        f"{label}: " + ("never yes" if one.yes_above is None else f"yes above {one.yes_above:g}")
        for label, one in spec.class_bounds.items()
    ]
    more = f"; and {len(own) - _SHOWN_CLASSES:,} more" if len(own) > _SHOWN_CLASSES else ""
    return "; ".join(own[:_SHOWN_CLASSES]) + more


def _costs(spec: ModelSpec) -> str | None:
    if spec.costs is None or (found := spec.cost_forecast) is None:
        return None
    held_out = f"{found.per_row:,.4g} for each held-out row, with {found.coverage:.1%} answered"
    return f"{spec.costs.sentence()}; the bounds cost {held_out}"


def _out_of_scope(spec: ModelSpec) -> str:
    labelled = [] if spec.out_of_scope is None else [f"the rows labelled {spec.out_of_scope}"]
    return "; ".join(labelled + ["a row that fits no class gets don't know"] * (spec.gate is not None))


def _candidates(spec: ModelSpec) -> str | None:
    if (least := spec.least_candidate_probability) is None:
        return None
    if least >= 1.0:
        return "the label alone, which is right often enough"
    return f"the label, and each class with a probability of {least:.3g} or more" if least else "every class"


def _policy(spec: ModelSpec) -> str:
    return spec.unfamiliar.policy if spec.unfamiliar else "ignore"


def _classes(spec: ModelSpec) -> str:
    if spec.task == "one-class":
        return "1 for an inlier, -1 for an outlier"
    rows = spec.training.class_rows if spec.training else {}
    many = len(spec.classes) > _SHOWN_CLASSES
    shown = (
        sorted(spec.classes, key=lambda label: -rows.get(label, 0))[:_SHOWN_CLASSES] if many else spec.classes
    )
    text = ", ".join(
        f"{label} ({rows[label]:,} row{'s' * (rows[label] != 1)})" if label in rows else label
        for label in shown
    )
    return f"{len(spec.classes):,} in all: {text}, ..." if many else text


def _automatic_fields(choice: AutomaticChoice) -> dict[str, str]:
    rivals = f" (it also tried {', '.join(choice.rivals)})" if choice.rivals else ""
    weighted = ", each column's weight and curve," * choice.weighs_columns
    return {"chosen automatically": f"the {choice.family} kernel{rivals}{weighted} and C"}


def _fit_fields(training: TrainingRecord) -> dict[str, str | None]:
    given = {"C": training.c, "nu": training.nu, "epsilon": training.epsilon}
    parameters = [f"{name} = {value:g}" for name, value in given.items() if value is not None]
    if training.loss == "squared":
        parameters.insert(0, "squared loss")
    costs = [f"{label} = {cost:.4g}" for label, cost in (training.class_weights or {}).items() if cost != 1.0]
    ending = "converged" if training.converged else "did not converge"
    return {
        "training rows": f"{training.rows:,}"
        + f", of which {training.learning_rows:,} are learning rows" * bool(training.learning_rows),
        "formulation": ", ".join([training.formulation, *parameters]),
        "class weights": ", ".join(costs[:_SHOWN_CLASSES]) + (", ..." if costs[_SHOWN_CLASSES:] else ""),
        "solver": f"{training.solver}, {ending} in {training.fit_seconds:.3g} s",
        "objective": None if training.objective is None else f"{training.objective:.8g}",
    }


def _answer_fields(spec: ModelSpec) -> dict[str, str]:
    if spec.task == "regression":
        return {"intervals": f"{100 * spec.intervals.level:g}%" if spec.intervals else "none"}
    if spec.softmax:
        return {"probabilities": "softmax"}
    kinds = Counter(curve.kind for curve in spec.calibration or (spec.voting.curves if spec.voting else ()))
    counted = (kind if len(kinds) == 1 else f"{kind} for {count:,}" for kind, count in kinds.items())
    return {"probabilities": ", ".join(counted) or "none"}
