"""Dividing labelled rows into those that a model is fitted on and those that are held out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from batchcredal.decide.grid import Indices
from batchcredal.errors import listed

# Each row is given the number of its part. The held-out parts are numbered from 1.
_FITTING = 0
_UNUSED = -1
# This is added before a number of rows is rounded down, since in floats 0.29 * 100 is below 29.
_ROUNDING_ERROR = 1e-9


@dataclass(frozen=True)
class Splitter:
    """Splits a table's rows so that a group is never in two parts, and so that later parts have later rows."""

    positions: Indices  # each row's class
    group_columns: list[str]
    groups: Indices  # each row's group, which without `group_columns` is the row alone
    time_column: str | None
    times: Indices | None  # each row's rank in time

    def split(self, among: Indices, shares: Sequence[float], rng: np.random.Generator) -> list[Indices]:
        """Split some rows into a part to fit on, which has every class, and a held-out part for each share.

        A held-out part is empty if there are too few rows. With both groups and times, some rows are in no part.
        """
        _, groups = np.unique(self.groups[among], return_inverse=True)
        classes = self.positions[among]
        if self.times is None:
            parts = _stratified(groups, classes, shares, rng)
            order = rng.permutation(len(among))
        else:
            parts = _one_part_a_group(groups, _periods(self.times[among], shares), rng)
            order = np.argsort(self.times[among], kind="stable")
        # A job refuses a label that its model does not know, so a class's first group is taken back if it must be.
        for missing in np.setdiff1d(classes, classes[parts == _FITTING]):
            if missing not in classes[parts == _FITTING]:
                parts[groups == groups[order[classes[order] == missing][0]]] = _FITTING
        return [among[parts == number] for number in range(len(shares) + 1)]

    def thinned(self, among: Indices, least_rows: int, rng: np.random.Generator) -> Indices:
        """Return about one row of each group, but at least `least_rows` if there are that many.

        Every row is equally likely to stay, so large groups keep their weight.
        """
        wanted = max(least_rows, len(np.unique(self.groups[among])))
        if wanted >= len(among):
            return among
        shuffled = rng.permutation(among)
        by_group = shuffled[np.argsort(self.groups[shuffled], kind="stable")]
        places = (np.arange(wanted) + rng.random()) * len(among) / wanted
        return np.asarray(np.sort(by_group[places.astype(np.intp)]))

    def describe(self) -> str:
        """Return how the rows are split, as words that follow "Split"."""
        ways = []
        if self.time_column is not None:
            ways.append(f'by "{self.time_column}", with the latest rows held out')
        if self.group_columns:
            count = self.groups.max() + 1
            ways.append(f"by {listed(self.group_columns)}, so that each of its {count:,} values is in one part only")
        return ", and ".join(ways) or "at random, with the same share of each class in each part"


def stratified_sample(
    positions: Indices, among: Indices, rows: float, least_a_class: int, rng: np.random.Generator
) -> Indices:
    """Return about `rows` of the rows `among`, in the classes' proportions.

    A rare class is given `least_a_class` rows, or all that it has.
    """
    counts = np.bincount(positions[among])
    wanted = np.maximum(np.ceil(counts * rows / len(among)), least_a_class)
    return among[_random_ranks(positions[among], rng) < wanted[positions[among]]]


def _stratified(groups: Indices, classes: Indices, shares: Sequence[float], rng: np.random.Generator) -> Indices:
    """Deal whole groups at random, with the same shares from each stratum. A group's stratum is its rarest class."""
    rarity = np.argsort(np.argsort(np.bincount(classes), kind="stable"))
    strata = np.full(groups.max() + 1, len(rarity))
    np.minimum.at(strata, groups, rarity[classes])
    sizes = np.bincount(strata)[strata]
    ranks = _random_ranks(strata, rng)
    parts = np.full(len(strata), _FITTING)
    for number, held_so_far in enumerate(np.cumsum(shares), 1):
        # Rounding down leaves some of each stratum to fit on.
        parts[(parts == _FITTING) & (ranks < np.floor(held_so_far * sizes + _ROUNDING_ERROR))] = number
    return parts[groups]


def _periods(times: Indices, shares: Sequence[float]) -> Indices:
    """Cut time into a period for each part, as near to the shares as can be without parting rows of the same time."""
    _, ranks, counts = np.unique(times, return_inverse=True, return_counts=True)
    share_before = (np.cumsum(counts) - counts) / len(times)
    starts = [0]
    for number in range(len(shares)):
        nearest = int(np.abs(share_before - (1 - sum(shares[number:]))).argmin())
        latest = len(counts) - (len(shares) - number)  # Each later period needs a time of its own.
        starts.append(max(starts[-1] + 1, min(nearest, latest)))
    return np.searchsorted(starts, ranks, side="right") - 1


def _one_part_a_group(groups: Indices, periods: Indices, rng: np.random.Generator) -> Indices:
    """Give each group the period of one of its rows, picked at random. Its rows of other periods go unused."""
    is_picked = _random_ranks(groups, rng) == 0
    chosen = np.empty(groups.max() + 1, dtype=np.intp)
    chosen[groups[is_picked]] = periods[is_picked]
    return np.where(chosen[groups] == periods, periods, _UNUSED)


def _random_ranks(strata: Indices, rng: np.random.Generator) -> Indices:
    """Number the items of each stratum from 0, in a random order."""
    shuffled = rng.permutation(len(strata))
    order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    sizes = np.bincount(strata)
    ranks = np.empty(len(strata), dtype=np.intp)
    ranks[order] = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks
