"""Training: scale, fit, score held-out folds, calibrate."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from svmcore.arrays import Array, checked_rows, compact
from svmcore.errors import InvalidFieldError, TooLargeError
from svmcore.kernels.spec import Kernel, Linear, Polynomial, Rbf
from svmcore.model.decisions import Bounds
from svmcore.model.model import Model
from svmcore.model.spec import MAX_MODEL_FEATURES, InputSpec, ModelSpec, StoredBounds, TrainingRecord
from svmcore.progress import Progress, silent
from svmcore.solver.formulations import c_svc
from svmcore.solver.gram import Gram
from svmcore.solver.solve import solve
from svmcore.stored import matrix_arrays
from svmcore.training.calibration import fit_sigmoid
from svmcore.training.classes import encode, positive_place
from svmcore.training.folds import assign_folds, started_near
from svmcore.training.options import TrainOptions
from svmcore.training.scaling import centring, default_gamma, fit_scaling, summarise
from svmcore.training.stopwatch import stopwatch
from svmcore.training.trade_offs import trade_offs
from svmcore.workers import Workers, available_cpus


def train(
    rows: Any,
    labels: Sequence[str] | Array,
    options: TrainOptions,
    *,
    index_base: int = 1,
    preferred_positive: str | None = None,
    progress: Progress = silent,
) -> Model:
    rows = compact(checked_rows(rows))
    if rows.shape[1] > MAX_MODEL_FEATURES:
        raise TooLargeError(
            f"{rows.shape[1]:,} features; the most is {MAX_MODEL_FEATURES:,}, so renumber them"
        )
    classes, places = encode(labels)
    if places.size != rows.shape[0]:
        raise InvalidFieldError("labels", f"got {places.size} for {rows.shape[0]} rows", "give one per row")
    if len(classes) != 2:
        raise InvalidFieldError(
            "labels", f"found {len(classes)} distinct: {classes[:5]}", "give rows of two classes"
        )
    counts = np.bincount(places)
    place = positive_place(classes, counts, options.positive, preferred_positive)
    positive, weights = places == place, np.ones(places.size)
    signs = np.where(positive, 1.0, -1.0)
    summary, kind = summarise(rows, weights), options.scale or "minmax"
    gamma = options.gamma or (0.5 / options.sigma**2 if options.sigma else default_gamma(summary, kind))
    kernel: Kernel = {
        "linear": Linear(),
        "rbf": Rbf(gamma=gamma),
        "poly": Polynomial(gamma=gamma, degree=options.degree, coef0=options.coef0),
    }[options.kernel]
    scaling = fit_scaling(summary, kind, shift_matters=not kernel.ignores_shift)
    if scaling is None and isinstance(kernel, Linear):
        scaling = centring(summary)
    rows = rows if scaling is None else scaling.apply(rows)
    with Workers(options.threads or available_cpus()) as workers:
        with stopwatch() as elapsed:
            gram = Gram(kernel, rows, workers, options.cache_mib << 20)
            dual = c_svc(signs, options.c * weights)
            full = solve(gram, dual, options.tol, on_progress=partial(progress, "Fitting"))
        folds, held_out = assign_folds(places, options.folds, options.seed), np.zeros(signs.size)
        for fold in range(options.folds if options.probabilities else 0):
            progress("Cross-validating", fold / options.folds)
            dual = started_near(c_svc(signs, options.c * weights * (folds != fold)), full)
            part = solve(gram, dual, options.tol, near=full, verify=False)
            held_out[folds == fold] = part.output[folds == fold] + part.levels[0]
    warnings = (
        [] if summary.varies.any() else ["every feature is constant, so every row gets the same answer"]
    )
    if not full.converged:
        warnings.append("the solver stopped before it converged; scale the features, or lower C")
    support = np.flatnonzero(full.coefficients)
    spec = ModelSpec(
        task="binary",
        classes=(classes[1 - place], classes[place]),
        input=InputSpec(feature_count=rows.shape[1], index_base=index_base, scale=kind),
        kernel=kernel,
        biases=(float(full.levels[0]),),
        calibration=(fit_sigmoid(held_out, positive, weights),) if options.probabilities else (),
        bounds=(StoredBounds.of(Bounds.symmetric(options.t)),),
        training=TrainingRecord(
            rows=places.size,
            class_rows=dict(zip(classes, counts.tolist(), strict=True)),
            c=options.c,
            tol=options.tol,
            seed=options.seed,
            converged=full.converged,
            objective=full.objective,
            warnings=tuple(warnings),
            fit_seconds=elapsed.seconds,
            trade_offs=trade_offs(np.abs(held_out), (held_out >= 0) != positive, weights, options.t)
            if options.probabilities
            else (),
        ),
    )
    arrays = matrix_arrays("support_vectors", compact(rows[support]))
    arrays |= matrix_arrays("coefficients", sparse.csr_array(full.coefficients[None, support]))
    return Model(spec, arrays | (scaling.arrays() if scaling else {}))
