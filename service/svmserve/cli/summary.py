"""How `train` and `inspect` describe a model, to people and in JSON."""

from typing import TYPE_CHECKING

from svmserve.cli.common import percent, print_fields, print_table, say

if TYPE_CHECKING:
    from svmcore.model.decisions import Bounds
    from svmcore.model.model import Model


def summary_json(name: str, version: int, model: "Model") -> dict[str, object]:
    spec = model.spec
    return {
        "name": name,
        "version": version,
        "task": spec.task,
        "classes": spec.classes,
        "positive_label": spec.positive_label,
        "features": spec.input.feature_count,
        "index_base": spec.input.index_base,
        "scale": spec.input.scale,
        "kernel": spec.kernel.model_dump(mode="json"),
        "support_vectors": model.support_vector_count,
        "biases": spec.biases,
        "calibration": [curve.model_dump(mode="json") for curve in spec.calibration],
        "bounds": [bounds.model_dump(mode="json") for bounds in spec.bounds],
        **(spec.training.model_dump(mode="json") if spec.training else {}),
    }


def print_summary(model: "Model") -> None:
    spec, training = model.spec, model.spec.training
    parameters = spec.kernel.model_dump(exclude={"kind"})
    bounds = spec.bounds[0].bounds()
    fields = {
        "task": spec.task,
        "classes": ", ".join(spec.classes),
        "positive class": spec.positive_label,
        "features": f"{spec.input.feature_count:,}, numbered from {spec.input.index_base}",
        "scaling": spec.input.scale,
        "kernel": ", ".join([spec.kernel.kind, *(f"{key} = {value:g}" for key, value in parameters.items())]),
        "support vectors": f"{model.support_vector_count:,}",
        "probabilities": spec.calibration[0].kind if spec.calibration else "none",
        "decisions": describe_bounds(bounds),
    }
    if training:
        by_class = ", ".join(f"{rows:,} of class {label}" for label, rows in training.class_rows.items())
        ending = "converged" if training.converged else "did not converge"
        fields["training rows"] = f"{training.rows:,} ({by_class})"
        fields["fit"] = f"C = {training.c:g}, {ending} in {training.fit_seconds:.3g} s"
        if training.objective is not None:
            fields["objective"] = f"{training.objective:.8g}"
    print_fields(fields)
    if training and training.trade_offs:
        say()
        say("What each t would answer and get wrong, on out-of-fold scores:")
        print_table(
            ("t", "answered", "wrong among the answers"),
            ((f"{r.t:g}", percent(r.coverage), percent(r.error_when_answered)) for r in training.trade_offs),
        )
    if bounds.yes_above == bounds.no_below:
        say()
        say("With t = 0 this model all but never abstains. Set --t when you train or predict.")


def describe_bounds(bounds: "Bounds") -> str:
    return f"yes above {bounds.yes_above:g}, no below {bounds.no_below:g}, otherwise don't know"
