"""Everything that is fitted to rows before the machines are: scaling, and the kernel's defaults."""

from dataclasses import dataclass
from functools import partial

from svmcore.arrays import Rows
from svmcore.errors import InvalidFieldError
from svmcore.features.scaling import Scaling
from svmcore.kernels.spec import Kernel, Linear, Precomputed, ignores_shift
from svmcore.kernels.text import Context, Ranges, parse_kernel
from svmcore.model.spec import InputSpec, ScaleKind
from svmcore.training.examples import Examples
from svmcore.training.options import TrainOptions
from svmcore.training.scaling import (
    ColumnSummary,
    centring,
    default_gamma,
    default_scale,
    fit_scaling,
    summarise,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Features:
    input: InputSpec
    summary: ColumnSummary
    scaling: Scaling | None

    def apply(self, rows: Rows) -> Rows:
        return rows if self.scaling is None else self.scaling.apply(rows)

    def kernel(self, options: TrainOptions) -> Kernel:
        """The kernel that `options` name, with the defaults that these rows give it."""
        return _kernel(options, self.summary, self.input.scale)


def fit_features(examples: Examples, options: TrainOptions) -> Features:
    summary, balanced = summarise(examples.rows, examples.weights), examples.targets.task != "one-class"
    shape = options.kernel_shape()
    shift_matters = not ignores_shift(shape, balanced=balanced)
    kind = options.scale or ("none" if isinstance(shape, Precomputed) else default_scale(summary))
    scaling = fit_scaling(summary, kind, shift_matters=shift_matters)
    if scaling is None and isinstance(shape, Linear) and balanced:
        scaling = centring(summary)
    spec = InputSpec(feature_count=summary.width, index_base=options.index_base, scale=kind)
    return Features(input=spec, summary=summary, scaling=scaling)


def _kernel(options: TrainOptions, summary: ColumnSummary, kind: ScaleKind) -> Kernel:
    def locate(first: int | str, last: int | str) -> Ranges:
        lowest, highest = options.index_base, options.index_base + summary.width - 1
        if isinstance(first, str) or isinstance(last, str) or not lowest <= first <= last <= highest:
            named = repr(first) if first == last else f"{first}-{last}"
            raise InvalidFieldError(
                "kernel", f"there are no columns {named}", f"use numbers from {lowest} to {highest}"
            )
        return ((first - lowest, last - lowest + 1),)

    gamma = partial(default_gamma, summary, kind)
    return parse_kernel(
        options.kernel, Context(given=options.kernel_parameters(), default_gamma=gamma, locate=locate)
    )
