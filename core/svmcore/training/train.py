"""Training a model: the steps from labelled rows to a `Model`, in order."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import numpy as np

from svmcore.base.progress import Progress, silent
from svmcore.compute.opening import open_workers
from svmcore.compute.workers import Workers
from svmcore.errors import InvalidFieldError
from svmcore.features.encoder_spec import EncoderSpec
from svmcore.features.sentences import SentenceEncoder
from svmcore.model.model import Model
from svmcore.rows.labelled import LabelledRows
from svmcore.training.answers import assemble, calibrate_scores, certify_promises, with_cost_plan
from svmcore.training.calibration.topic_thresholds import choose_thresholds, tunes_thresholds
from svmcore.training.certification.audit import (
    borrowing_rows,
    check_audit,
    check_borrowed_promise,
    plan_audit,
)
from svmcore.training.certification.label_noise import label_noise_warning
from svmcore.training.certification.requested import requested_promises
from svmcore.training.certification.threshold_search import Split
from svmcore.training.checkpoints import Checkpoints
from svmcore.training.clusters import has_splits, is_tested, with_clusters
from svmcore.training.examples import Examples
from svmcore.training.features.fitting import fit_features
from svmcore.training.features.near_copies import with_near_copies
from svmcore.training.features.suspects import leaking_columns, without_identifiers
from svmcore.training.features.text import with_embedded_texts, with_text_defaults
from svmcore.training.fit import (
    FinalFit,
    cross_validate,
    cross_validate_choice,
    fit_machines,
    refit_without,
    score_remaining_rows,
    scoring_model,
    summarise_rows,
    training_record,
)
from svmcore.training.holdout import Holdout, hold_out
from svmcore.training.intake import training_examples
from svmcore.training.least_cost import requested_costs
from svmcore.training.machines.held_out import HeldOut
from svmcore.training.options import TrainOptions
from svmcore.training.planning import plan_fit
from svmcore.training.pooling import with_copies_pooled
from svmcore.training.references.drift import score_reference
from svmcore.training.scored import HeldOutRows, scores_of
from svmcore.training.suitability import check_examples
from svmcore.training.suspect_labels import suspect_arrays


def train(
    data: LabelledRows,
    options: TrainOptions,
    *,
    preferred_positive: str | None = None,
    encoder: tuple[SentenceEncoder, EncoderSpec] | None = None,
    stated: Collection[str] | None = None,
    independent: bool = False,
    pools_copies: bool = False,
    progress: Progress = silent,
    checkpoints: Checkpoints | None = None,
) -> Model:
    """Train a model. Its warnings are in its `TrainingRecord`.

    preferred_positive: the positive class, if `options` name none and the labels hold it.
    encoder: the one that `options` name, if it is open already.
    stated: the columns whose kind the user named, which are never suspected. By default, all in `options`.
    independent: whether the user said that the rows have no groups.
    pools_copies: whether copies of a row must give the very model that a weight gives.
    checkpoints: those of `options.checkpoint`, which the caller opens.
    """
    warnings: list[str] = []
    warn = warnings.append

    # 1. Check the rows, and find those that must stay together in every split.
    check_audit(data, options, warn)
    examples = training_examples(data, options, preferred_positive, warn)
    check_examples(options, examples)
    if pools_copies:
        examples = with_copies_pooled(examples, data, options)
    requested_promises(options, examples.targets)  # This refuses a misspelt class before the work starts.
    requested_costs(options, examples.targets)
    stated = options.kinds if stated is None else stated
    finds_group = data.groups is None and not independent
    examples, data, found_group = without_identifiers(
        examples, data, stated, warn, finds_group=finds_group, promises=options.promises
    )
    examples = with_clusters(examples, data, options, warn)
    options = with_text_defaults(examples, options)
    examples, encoder_files = with_embedded_texts(examples, options, progress, warn, encoder)
    whole, features = examples, None
    if has_splits(examples, options) and options.repeats != "draws":
        # These features only measure distances. The model reuses them only if it trains on these very rows.
        features = fit_features(examples, options)
        plain = features.plain_rows(examples.weights)
        examples = with_near_copies(examples, plain, options.seed, warn, tested=is_tested(options))
        features = None if is_tested(options) else features
    leaks = leaking_columns(examples, stated, warn, promises=options.promises)

    # 2. Set the test rows aside. From here on, `examples` has none of them.
    audit = plan_audit(examples, options, warn)
    borrowing = borrowing_rows(examples, audit)
    examples, search_rows, holdout = hold_out(examples, options, audit, warn)
    judged = examples.judging()

    # 3. Choose the settings, fit the machines, and score each row with machines that did not train on it.
    with open_workers(options.threads, options.scheduler) as workers:
        features = features if examples is whole else None
        plan = plan_fit(
            examples, search_rows, holdout, features, options, workers, progress, checkpoints, warn
        )
        options, fit = plan.options, fit_machines(plan, workers, progress, checkpoints)
        out_of_fold, remaining = _out_of_fold_scores(fit, workers, progress, warn), None
        if out_of_fold is not None and not plan.scored.all():
            remaining = score_remaining_rows(fit, plan.scored)
        summarise = partial(summarise_rows, typical=holdout.traffic or judged, embedded=bool(encoder_files))
        summary, unlinked = summarise(fit, workers=workers), None
        if holdout.linked.any():
            refit = refit_without(fit, holdout.linked)
            unlinked = refit, summarise(refit, workers=workers)

    if not (scored := plan.scored).all():
        judged = examples.take(scored)

    # 4. Move each topic's threshold to a score of 0, since all that follows is fitted to the scores.
    thresholds = None
    if out_of_fold is not None and tunes_thresholds(options, examples.targets.task):
        thresholds = choose_thresholds(out_of_fold.scores, judged.targets.values, judged.weights)
        out_of_fold = replace(out_of_fold, scores=out_of_fold.scores - thresholds)
        remaining = remaining and replace(remaining, scores=remaining.scores - thresholds)
    record = training_record(fit, data, plan, summary, thresholds, warnings)
    record = record.model_copy(update={"found_group": found_group, "leaking_columns": leaks})
    model = scoring_model(fit, summary, record, encoder_files)
    if out_of_fold is None:
        return model

    # 5. Calibrate on the out-of-fold scores, and certify on the test rows.
    calibration = calibrate_scores(model, judged, out_of_fold, options, threads=options.threads)
    certification = None
    if options.cost:
        share = float(judged.weights.sum() / examples.judging().weights.sum())
        priced = _with_out_of_scope(model, HeldOutRows.of(out_of_fold, judged), holdout, share)
        calibration = with_cost_plan(calibration, priced, options)
    if holdout.test is not None:
        selects = ~holdout.linked[scored]
        selection = judged if selects.all() else judged.take(selects)
        split = _certification_split(
            model, HeldOutRows.of(out_of_fold, judged).take(selects), holdout, holdout.test
        )
        unlinked_model = scoring_model(*unlinked, record, encoder_files) if unlinked else None
        certification = certify_promises(
            model, calibration, split, (selection, holdout.test), options, unlinked_model
        )
        if noise := label_noise_warning(
            certification.guarantee.promises, HeldOutRows.of(out_of_fold, judged)
        ):
            certification = replace(certification, warnings=(*certification.warnings, noise))
    if traffic := holdout.traffic:
        scores = HeldOut.of(model.score_chunks(traffic.rows), traffic.targets, model.spec.voting)
        reference = score_reference(model, traffic, scores)
    else:
        reference = score_reference(model, judged, out_of_fold)
    model = assemble(model, calibration, certification, reference)
    check_borrowed_promise(model, borrowing)

    # 6. Rank the labels of all the rows by how much their held-out scores contradict them.
    parts = [(judged, out_of_fold)]
    if remaining is not None:
        parts.append((examples.take(~scored), remaining))
    if test := holdout.test:
        parts.append((test, scores_of(model.score_chunks(test.rows), test.targets, model.spec.voting)))
    return Model(model.spec, {**model.arrays, **suspect_arrays(model, parts)})


def _out_of_fold_scores(
    fit: FinalFit, workers: Workers, progress: Progress, warn: Callable[[str], None]
) -> HeldOut | None:
    """Cross-validate, if a later step needs that. Refuse a promise if there are too few rows for it."""
    examples, options, task = fit.examples, fit.options, fit.examples.targets.task
    if task == "one-class" or not (
        options.probabilities or options.certifies or tunes_thresholds(options, task)
    ):
        return None
    scores = (
        cross_validate_choice(fit, fit.choice, workers, progress)
        if fit.choice
        else cross_validate(fit.fitter, fit.setting, fit.machines, examples, options, progress)
    )
    if scores is None and (options.promises or options.cost):
        cure = "give more independent rows" + (
            ", other than learning rows" if examples.learning.any() else ""
        )
        job = "test a promise" if options.promises else "choose bounds by their cost"
        raise InvalidFieldError("rows", f"they are too few to {job}", cure)
    if scores is None and examples.learning.any():
        warn("there are no probabilities or intervals, since learning rows cannot fit them")
    return scores


def _with_out_of_scope(model: Model, out_of_fold: HeldOutRows, holdout: Holdout, share: float) -> HeldOutRows:
    """Add the spare out-of-scope rows. `share` of the other rows got a score, so these count by as much."""
    if not len(holdout.out_of_scope):
        return out_of_fold
    spare = HeldOutRows.served(model, holdout.out_of_scope)
    return out_of_fold.joined(replace(spare, weights=share * spare.weights))


def _certification_split(model: Model, out_of_fold: HeldOutRows, holdout: Holdout, test: Examples) -> Split:
    """Select on the out-of-fold scores and the spare out-of-scope rows, and test the final model."""
    selection = out_of_fold
    if len(holdout.out_of_scope):
        selection = selection.joined(
            HeldOutRows.served(model, holdout.out_of_scope).unseen_only_if(holdout.unseen)
        )
    scored_test = HeldOutRows.served(model, test) if len(test) else selection.take(np.arange(0))
    return Split(selection, scored_test, audited=holdout.audited, ordered=test.times is not None)
