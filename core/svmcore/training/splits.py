"""Every split of the rows: folds, the rows that test a promise, and a search's sample."""

import numpy as np

from svmcore.base.arrays import BoolArray, IntArray
from svmcore.training.examples import Examples

_RESERVED_ONE_IN = 5
_CHOOSING_ONE_IN = 3  # The test needs the rows more than the choice of where to start it does.


def assign_folds(strata: IntArray, count: int, seed: int) -> IntArray:
    """Each row's fold. Every stratum is dealt round the folds, so one too small for them all is no error."""
    shuffled = np.random.default_rng(seed).permutation(strata.size)
    folds = np.empty(strata.size, np.int64)
    folds[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(strata.size) % count
    return folds


def folds_of(examples: Examples, count: int, seed: int) -> IntArray:
    """Each row's fold, from 0. There are at most `count`, and none is empty."""
    return assign_folds(examples.targets.strata(), min(count, len(examples)), seed)


def set_aside(examples: Examples, seed: int) -> BoolArray:
    """The fifth that training reserves to test its promises."""
    # Not by class: the binomial test takes the rows for independent draws.
    count, values = len(examples), examples.targets.values
    reserved = np.random.default_rng(seed).permutation(count) < count // _RESERVED_ONE_IN
    # Training needs a row of each class, and of each topic's sides.
    for column in values.reshape(count, -1).T:
        for lost in np.setdiff1d(column[reserved], column[~reserved]):
            reserved[np.argmax(column == lost)] = False
    return reserved


def choosing_rows(examples: Examples, seed: int) -> BoolArray:
    """The third of some fresh rows on which `calibrate` makes its choices. The others test them."""
    return np.random.default_rng(seed).permutation(len(examples)) < len(examples) // _CHOOSING_ONE_IN


def sample(examples: Examples, size: int, folds: int, seed: int) -> Examples:
    """About `size` rows, stratified, in which a rare class still has a row for every fold."""
    strata = examples.targets.strata()
    chosen = assign_folds(strata, round(len(examples) / size), seed) == 0
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        if chosen[members].sum() < folds:
            chosen[members[:folds]] = True
    return examples.take(chosen)
