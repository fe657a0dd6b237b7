"""A trained model: raw rows in, answers out. Offline prediction and the server share `Model.answer_rows`."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from svmcore.answers.decisions import Decision, Override
from svmcore.answers.explanation import DEFAULT_COUNT, Explanation
from svmcore.answers.prediction import Prediction
from svmcore.base.arrays import Array, BoolArray, Csr, FloatArray, IntArray, Rows, checked_rows, writable
from svmcore.base.display import Displayed, Page, say
from svmcore.base.messages import listed
from svmcore.base.stored import read_matrix
from svmcore.errors import DamagedModelError, InvalidFieldError, InvalidRowError
from svmcore.features.embedding import Embed
from svmcore.features.encoding import TEXT_CUT_SHORT
from svmcore.features.pipeline import Pipeline, sample_table
from svmcore.features.scaling import NO_SCALING, Scaling
from svmcore.features.schema import Schema
from svmcore.features.sentences import SentenceEncoder
from svmcore.model import few_rows
from svmcore.model.answerer import Answerer, TwoSided, two_sided_room
from svmcore.model.explanation import explain
from svmcore.model.familiarity import DIRECTIONS, Ranges, Subspaces
from svmcore.model.render.summary import print_summary
from svmcore.model.scoring import LEAST_ROUGH_ROWS, KernelScorer, LinearScorer, make_scorer
from svmcore.model.soundness import is_matrix, is_sound, split_scores
from svmcore.model.spec import ModelSpec
from svmcore.model.voting import pairs
from svmcore.rows.frames import as_rows, by_position, is_frame
from svmcore.rows.table import Table

_CHUNK_CELLS = 2**20  # Scaling and layout can fill sparse rows, so a batch goes through in pieces.
_CHUNK_TEXT_ENTRIES = 2**21  # One long text may fill more entries than a thousand short ones.
_PROBE_COUNT = 4

_Scored: TypeAlias = tuple[FloatArray, dict[int, str]]
"""Rows by machines, and the reasons of the unfamiliar rows."""


class Model(Displayed):
    """Immutable and safe to share between threads. Construction checks the arrays against the spec.

    Raw rows are a `Table` if the model was trained on one, or else a matrix: a dense one of the training
    width, or a sparse one of any width. A model whose fields are all numeric takes both. A data frame,
    a dict of columns, a list of dicts and one dict stand for a `Table`.
    """

    name: str | None = None
    """The name that it was loaded or published under. A calibrated copy keeps it."""
    version: int | None = None
    """The version that it was loaded or published as."""
    promise_broken = False
    """A server sets this once labelled traffic has refuted a promise. No answer is then `certified`."""

    def __init__(self, spec: ModelSpec, arrays: Mapping[str, Array], float32: bool = False) -> None:
        self.encoder = _encoder_of(spec.input.table, arrays)
        shared = self.encoder.arrays if self.encoder else {}  # Versions then hold its files once.
        self.spec, self.arrays, self.float32 = spec, MappingProxyType({**arrays, **shared}), float32
        width, machine_count = spec.input.feature_count, len(spec.biases)
        self._pipeline = None if spec.input.table is None else Pipeline(spec.input.table)
        self._takes_matrices = spec.input.table is None or spec.input.table.takes_matrices
        scaled = spec.input.scale != "none" or "scale.columns" in arrays
        self.scaling = Scaling.from_arrays(arrays, width) if scaled else None
        self.support_vectors: Rows = read_matrix(arrays, "support_vectors", None, width)
        """After scaling."""
        count: int = self.support_vectors.shape[0]
        self.support_vector_count = count
        self.coefficients: Csr = sparse.csr_array(read_matrix(arrays, "coefficients", machine_count, count))
        """alpha y, as machines by support vectors."""
        self._policy = "ignore" if spec.unfamiliar is None else spec.unfamiliar.policy
        watching = spec.unfamiliar if self._policy != "ignore" else None
        self._ranges = Ranges(arrays, width) if watching else None
        self._subspaces = None
        if watching and self.encoder and spec.input.table and DIRECTIONS in arrays:
            self._subspaces = Subspaces(arrays, spec.input.table, self.support_vectors)
        self._least_nearness = (watching and watching.least_nearness) or 0.0
        filled = self.support_vectors.size // max(count, 1)
        self._chunk_rows = max(1, _CHUNK_CELLS // max(4 * filled, min(width, 2048), machine_count))
        self._answerer, self._column_count = Answerer(spec), spec.input.column_count
        self._machine_count = machine_count
        self._gives_reasons = self._policy != "ignore" or spec.gate is not None
        self._few = min(self._chunk_rows, LEAST_ROUGH_ROWS - 1 if float32 else few_rows.MOST_ROWS)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.spec, dict(self.arrays), self.float32)

    def _page(self) -> Page:
        def write() -> None:
            say(f"{self.name}@{self.version}" if self.name and self.version else "An unpublished model")
            say()
            print_summary(self)

        return Page.of(write)

    def in_float32(self) -> "Model":
        """The same model, whose `predict` is about twice as fast on batches.

        Its labels, decisions and reasons are the same, since a row near a bound is scored again in float64.
        """
        return Model(self.spec, self.arrays, float32=True)

    def pack_with(self, keep: Callable[[Callable[[], Any], Rows], Any]) -> None:
        """Before the first use: let `keep` make or find the scorer, which may hold the support vectors."""
        self._scorer = keep(self._make_scorer, self.support_vectors)

    @cached_property
    def _scorer(self) -> KernelScorer | LinearScorer:
        """Made on first use, since training goes through several models that score nothing."""
        return self._make_scorer()

    def _make_scorer(self) -> KernelScorer | LinearScorer:
        coefficients, biases, count = self.coefficients, self.spec.biases, self.support_vector_count
        if self._least_nearness:  # One more machine, with every coefficient 1, sums the kernel values.
            ones = sparse.csr_array((np.ones(count), np.arange(count), [0, count]), shape=(1, count))
            coefficients, biases = sparse.vstack([coefficients, ones], format="csr"), (*biases, 0.0)
        return make_scorer(
            self.spec.kernel,
            self.support_vectors,
            coefficients,
            np.array(biases),
            self.float32,
            classes=self._vector_classes(),
            least_nearness=self._least_nearness,
        )

    def _vector_classes(self) -> IntArray | None:
        """One-vs-one: a support vector's coefficients are positive where its class is the pair's first."""
        if self.spec.task != "multiclass" or self.spec.one_vs_rest:
            return None
        (first, second), entries = pairs(len(self.spec.classes)), self.coefficients.tocoo()
        classes = np.zeros(self.support_vector_count, np.int64)
        classes[entries.col] = np.where(entries.data > 0.0, first[entries.row], second[entries.row])
        return classes

    @cached_property
    def _at_once(self) -> Callable[..., Any] | None:
        """`few_rows`, with this model's arrays, if its kernel is a single compiled one."""
        if (kernel := self._scorer.operands) is None:
            return None
        scaling = self.scaling.operands if self.scaling else NO_SCALING
        ranges = self._ranges.operands if self._ranges else few_rows.NO_RANGES
        watched = self._least_nearness, ranges, self._ranges is not None and self._ranges.are_unscaled
        operands = few_rows.Operands(scaling, kernel, *watched, *self._answerer.operands)
        return few_rows.bound_to(operands)

    @cached_property
    def cost_per_row(self) -> int:
        """Roughly the multiply-adds that one row takes."""
        spec = self.spec
        couples = spec.task == "multiclass" and spec.calibration and not (spec.softmax or spec.one_vs_rest)
        coupling = 2 * len(spec.classes) ** 3 if couples else 0
        curves = int(np.count_nonzero(self.scaling.knot_counts)) if self.scaling else 0
        return self._scorer.cost_per_row + 200 * (len(spec.biases) + curves) + coupling

    def predict(self, rows: Any, override: Override | None = None, *, t: float | None = None) -> Prediction:
        """Answer raw rows, under the model's own bounds unless `t` or else `override` gives others."""
        return self.answer_rows(rows, override if t is None else Override.of(t=t)).for_caller(rows)

    def answer_rows(self, rows: Any, override: Override | None = None) -> Prediction:
        """`predict` for a server, whose decisions are plain bytes."""
        plain = self._pipeline is None and is_matrix(rows, self._column_count)
        if plain and len(rows) <= self._few and self._at_once:
            return self._predict_at_once(self._at_once, rows, {}, override)
        rows = self.checked(rows)
        step = self._rows_at_once(rows)
        if rows.shape[0] <= min(self._few, step):
            return self._predict_few(rows, override)
        score = partial(self._score_roughly, override) if self.float32 else self._score
        if rows.shape[0] <= step:
            return self._answer(*score(rows), override)
        return Prediction.concatenate([self._answer(*chunk, override) for chunk in self._chunks(rows, score)])

    def _predict_few(self, inputs: Table | Rows, override: Override | None) -> Prediction:
        rows, reasons = self._unscaled(inputs)
        if self._at_once and is_matrix(rows, self.spec.input.feature_count):
            return self._predict_at_once(self._at_once, rows, reasons if self._ranges else {}, override)
        features = self._scaled(rows)
        return self._answer(*self._judged(rows, features, self._scorer.scores(features), reasons), override)

    def _predict_at_once(
        self, call: Callable[..., Any], rows: FloatArray, reasons: dict[int, str], override: Override | None
    ) -> Prediction:
        answerer, count = self._answerer, len(rows)
        scores = np.empty((count, self._machine_count))
        numbers = two_sided_room(count) if answerer.is_two_sided else None
        sums = call(writable(rows), answerer.limits(override), scores, numbers or few_rows.NO_NUMBERS)
        if sums is not None:
            if self._pipeline is None:
                self.checked(rows)  # Until now, nothing has refused NaN.
            self._judged(rows, self._scaled(rows), sums, reasons)
        elif self._subspaces:
            self._judge_texts(self._scaled(rows), reasons)
        return self._answer(scores, reasons, override, numbers)

    def explain(
        self, rows: Any, *, count: int = DEFAULT_COUNT, label: str | None = None
    ) -> list[Explanation]:
        """Say why each raw row got its score: `baseline` and the contributions of `columns` sum to it.

        count: the most columns to list. A last part sums the others.
        label: the class or topic whose score is explained. The default is each row's best.
        """
        return explain(self, rows, count=count, label=label)

    def scaled_scores(self, features: Rows) -> FloatArray:
        """As `scores`, for rows that `features` returned."""
        return self._scorer.scores(features)[:, : self._machine_count]

    def scores(self, rows: Any) -> FloatArray:
        """Each machine's score: (rows, machines)."""
        inputs = self.checked(rows)
        if inputs.shape[0] > min(self._few, self._rows_at_once(inputs)) or not self._at_once:
            return np.concatenate([scores for scores, _ in self._chunks(inputs, self._score)])
        rows, reasons = self._unscaled(inputs)
        if is_matrix(rows, self.spec.input.feature_count):
            scores, limits = np.empty((len(rows), self._machine_count)), self._answerer.limits(None)
            if (sums := self._at_once(writable(rows), limits, scores, few_rows.NO_NUMBERS)) is None:
                return scores
            return self._judged(rows, self._scaled(rows), sums, reasons)[0]
        features = self._scaled(rows)
        return self._judged(rows, features, self._scorer.scores(features), reasons)[0]

    def score_chunks(self, rows: Any) -> Iterator[FloatArray]:
        """`scores`, for consecutive pieces of `rows` that take little memory."""
        return (scores for scores, _ in self._chunks(self.checked(rows), self._score))

    def unfamiliar(self, rows: Any) -> BoolArray:
        """Which rows are unlike the training rows. The gate, which also gives a reason, is not asked."""
        chunks = self._chunks(self.checked(rows), self._score)
        return np.array(
            [_is_unfamiliar(row, reasons) for scores, reasons in chunks for row in range(len(scores))]
        )

    def features(self, rows: Any, *, scaled: bool = True) -> Rows:
        """Raw rows as the kernel sees them, or before their scaling."""
        unscaled = self._unscaled(self.checked(rows))[0]
        return self._scaled(unscaled) if scaled else unscaled

    def kernel_values(self, rows: Any) -> FloatArray:
        """K(support vector, row), as rows by support vectors. For a few rows at a time."""
        return self._scorer.kernel_values(self.features(rows))

    def score_magnitudes(self, rows: Any) -> FloatArray:
        """sum |alpha K| + |b|, to which a score's rounding error is relative. For a few rows at a time."""
        values = np.abs(self.kernel_values(rows))
        return np.asarray((abs(self.coefficients) @ values.T).T + np.abs(self.spec.biases))

    def probe_rows(self) -> Table | Csr:
        """Raw rows that exercise the model: made-up fields, or a few support vectors and a row of zeros."""
        if self.spec.input.table is not None:
            return sample_table(self.spec.input.table)
        step = max(1, -(-self.support_vector_count // _PROBE_COUNT))
        some = sparse.csr_array(self.support_vectors[::step])
        raw = some if self.scaling is None else self.scaling.invert(some)
        return sparse.csr_array(sparse.vstack([raw, sparse.csr_array((1, raw.shape[1]))]))

    def checked(self, rows: Any) -> Table | Rows:
        """`rows`, if they have a form that this model takes."""
        if self._takes_matrices and is_sound(rows, self._column_count):
            return rows
        schema, width = self.spec.input.table, self._column_count
        if schema is None and is_frame(rows):
            rows = by_position(as_rows(rows))
        elif not isinstance(rows, Table):
            first = rows[0] if isinstance(rows, list | tuple) and rows else rows
            if schema and isinstance(first, dict):
                schema.check_keys(first)
            rows = as_rows(rows, schema.names if schema else None)
        if isinstance(rows, Table):
            if schema is None:
                raise InvalidFieldError(
                    "records", "this model has no named fields", "send dense or sparse rows"
                )
            if not rows.row_count:
                raise InvalidFieldError("rows", "there are none", "give at least one row")
            return rows
        if schema is not None and not self._takes_matrices:
            cure = f"send records with the fields {listed(schema.names)}"
            raise InvalidFieldError("rows", "this model has categories, dates or text", cure)
        matrix = checked_rows(rows, blanks=schema is not None)
        if isinstance(matrix, np.ndarray) and matrix.shape[1] != width:
            problem = f"got {matrix.shape[1]} features per row"
            raise InvalidFieldError("column_count", problem, f"this model takes {width}")
        return matrix if self._pipeline is None else self._pipeline.with_blanks(matrix)

    def embedded(self, rows: Table | Rows, embed: Embed | None = None) -> Table | Rows:
        """Checked rows with their texts' embeddings, for a caller that will use them more than once."""
        if self.encoder is None or self._pipeline is None or not isinstance(rows, Table):
            return rows
        return self._pipeline.embedded(rows, self.encoder, embed)

    def _unscaled(self, inputs: Table | Rows) -> tuple[Rows, dict[int, str]]:
        inputs = inputs if self.encoder is None else self.embedded(inputs)
        return (inputs, {}) if self._pipeline is None else self._pipeline.encode(inputs)

    def _scaled(self, rows: Rows) -> Rows:
        return rows if self.scaling is None else self.scaling.apply(rows)

    def _rows_at_once(self, rows: Table | Rows) -> int:
        """So many that no run of them takes much memory, however long its texts are."""
        step = self._chunk_rows
        if self._pipeline is None or not isinstance(rows, Table) or rows.row_count == 1:
            return step
        if (entries := self._pipeline.text_entries(rows)) is None:
            return step
        while step > 1 and np.add.reduceat(entries, range(0, entries.size, step)).max() > _CHUNK_TEXT_ENTRIES:
            step = min(step, entries.size) // 2
        return step

    def _chunks(self, rows: Table | Rows, score: Callable[[Table | Rows], _Scored]) -> Iterator[_Scored]:
        step = self._rows_at_once(rows)
        for at in range(0, rows.shape[0], step):
            try:
                yield score(rows if rows.shape[0] <= step else rows[at : at + step])
            except InvalidRowError as error:
                raise error.shifted(at) from None

    def _score(self, inputs: Table | Rows) -> _Scored:
        rows, reasons = self._unscaled(inputs)
        features = self._scaled(rows)
        return self._judged(rows, features, self._scorer.scores(features), reasons)

    def _score_roughly(self, override: Override | None, inputs: Table | Rows) -> _Scored:
        rows, reasons = self._unscaled(inputs)
        features = self._scaled(rows)
        sums, errors = self._scorer.rough_scores(features)
        if errors is not None:
            count = len(self.spec.biases)
            borderline = self._answerer.borderline(sums[:, :count].copy(), errors[:count], override)
            if self._least_nearness:
                borderline |= np.abs(sums[:, -1] - self._least_nearness) <= errors[-1]
            if borderline.any():
                sums[borderline] = self._scorer.scores(features[borderline])
        return self._judged(rows, features, sums, reasons)

    def _judged(self, rows: Rows, features: Rows, sums: FloatArray, reasons: dict[int, str]) -> _Scored:
        """`features` are `rows` after scaling. `sums` are the scores, then any watched nearness."""
        scores = np.empty((len(sums), self._machine_count))
        overflowing, any_far = split_scores(sums, self._least_nearness, scores)
        if overflowing >= 0:
            cure = "send values like the training data's"
            raise InvalidRowError(overflowing, "values", "the score overflows", cure)
        if self._ranges is None:
            return scores, {}
        for row, column in self._ranges.outside(rows if self._ranges.are_unscaled else features).tolist():
            _add_reason(reasons, row, f"out_of_range: {self._column_name(column)}")
        for row in np.flatnonzero(sums[:, -1] < self._least_nearness).tolist() if any_far else ():
            _add_reason(reasons, row, "far_from_support")
        self._judge_texts(features, reasons)
        return scores, reasons

    def _judge_texts(self, features: Rows, reasons: dict[int, str]) -> None:
        for row, name in self._subspaces.far(features) if self._subspaces else ():
            _add_reason(reasons, row, f"far_from_support: {name}")

    def _column_name(self, column: int) -> str:
        return self._field_at.get(column) or f"feature {column + self.spec.input.index_base}"

    @cached_property
    def _field_at(self) -> dict[int, str]:
        spans = self.spec.input.table.spans() if self.spec.input.table else {}
        return {first: name for name, (first, end) in spans.items() if first < end}

    def _answer(
        self,
        scores: FloatArray,
        reasons: dict[int, str],
        override: Override | None,
        numbers: TwoSided | None = None,
    ) -> Prediction:
        texts = None
        if self._gives_reasons:
            texts = np.empty(len(scores), object)
            texts.fill("")  # Not `repeat`, which on objects can crash older NumPys under threads.
        if numbers is None:
            prediction = self._answerer.answer(scores, override, texts)
        else:
            prediction = self._answerer.two_sided(scores, override, texts, numbers)
        if self.promise_broken:
            prediction.certified = False
        if reasons and texts is not None:
            # A mere remark does not hide that a row is out of scope.
            shown = [row for row in reasons if not texts[row] or _is_unfamiliar(row, reasons)]
            texts[shown] = [reasons[row] for row in shown]
            if self._policy == "abstain":
                self._abstain(prediction, [row for row in reasons if _is_unfamiliar(row, reasons)])
        return prediction

    def _abstain(self, prediction: Prediction, rows: list[int]) -> None:
        decisions = prediction.class_decisions if prediction.decisions is None else prediction.decisions
        assert decisions is not None
        if self.spec.unfamiliar is not None and self.spec.unfamiliar.keeps_no:
            rows = [row for row in rows if decisions[row] != Decision.NO.value]
        decisions[rows] = Decision.DONT_KNOW


def _is_unfamiliar(row: int, reasons: Mapping[int, str]) -> bool:
    return row in reasons and not reasons[row].startswith(TEXT_CUT_SHORT)


def _add_reason(reasons: dict[int, str], row: int, reason: str) -> None:
    """A row keeps the first reason that makes it unfamiliar."""
    if not _is_unfamiliar(row, reasons):
        reasons[row] = reason


def _encoder_of(schema: Schema | None, arrays: Mapping[str, Array]) -> SentenceEncoder | None:
    if schema is None or schema.encoder is None:
        return None
    try:
        encoder = SentenceEncoder.of(schema.encoder, arrays)
    except InvalidFieldError as error:
        raise DamagedModelError(f"the encoder is unusable: {error.problem}") from None
    if any(field.embedding_width != encoder.width for field in schema.embedded_fields):
        raise DamagedModelError(f"its encoder gives {encoder.width} numbers, which its fields do not expect")
    return encoder
