"""The mathematics, written slowly and literally. It shares no code with the product, and judges every fast path.

A distribution is a sequence of floats, `members` are those of one row, and classes count from 0.
"""

import math
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import pairwise

import solvers


def on_grid(value):
    """Whole multiples of 1e-7, with halves going up even when float noise puts them just below."""
    return math.floor(value * 1e7 + 0.5 + 1e-6)


def mean(members):
    return [math.fsum(column) / len(members) for column in zip(*members, strict=True)]


def centre(members, distance):
    """For the distances whose reference point has a formula. For the others, the tests give the point."""
    classes = range(len(members[0]))
    if distance == "sqeuclidean":
        return mean(members)
    if distance == "kl":
        unscaled = [math.exp(value) for value in mean([[math.log(max(p, 1e-10)) for p in m] for m in members])]
        return [value / sum(unscaled) for value in unscaled]
    if distance == "inner_product":
        means = [on_grid(value) for value in mean(members)]
        return [(value == max(means)) / means.count(max(means)) for value in means]
    assert distance == "l1"
    ranks = list(zip(*(sorted(member[k] for member in members) for k in classes), strict=True))
    for low, high in pairwise(ranks):
        if sum(low) <= 1 < sum(high):
            share = (1 - sum(low)) / (sum(high) - sum(low))
            return [a + share * (b - a) for a, b in zip(low, high, strict=True)]
    return list(min(ranks, key=lambda rank: abs(sum(rank) - 1)))


@dataclass
class Credal:
    """One row under one method."""

    members: list
    discard: float
    distance: str = "sqeuclidean"
    rule: str = "maximality"
    costs: list | None = None
    include_reference: bool = True
    point: list | None = None

    def __post_init__(self):
        self.point = self.point or centre(self.members, self.distance)
        share = self.discard if isinstance(self.discard, Fraction) else Fraction(str(self.discard))
        count = max(1, len(self.members) - math.floor(share * len(self.members)))
        to_point = solvers.distances(self.point, self.members, self.distance)
        to_mean = solvers.distances(mean(self.members), self.members, "sqeuclidean")
        places = [(on_grid(first), on_grid(second)) for first, second in zip(to_point, to_mean, strict=True)]
        last = sorted(places)[count - 1]
        self.kept = [member for member, place in zip(self.members, places, strict=True) if place <= last]
        self.vertices = self.kept + ([self.point] if self.include_reference else [])

    def gains(self, distribution):
        """One minus each class's expected cost over the largest cost, on the grid."""
        if self.costs is None:
            return tuple(map(on_grid, distribution))
        most, classes = max(map(max, self.costs)), range(len(distribution))
        return tuple(
            on_grid(1 - math.fsum(distribution[y] * self.costs[y][k] for y in classes) / most) for k in classes
        )

    @cached_property
    def set(self):
        rule = {"maximality": maximality, "e_admissibility": e_admissibility, "interval_dominance": interval_dominance}
        return rule[self.rule](sorted({self.gains(vertex) for vertex in self.vertices}))

    @property
    def prediction(self):
        gains = self.gains(self.point)
        best = [k for k, gain in enumerate(gains) if gain == max(gains)]
        return next((k for k in best if k in self.set), best[0])

    @property
    def distinct_kept(self):
        """Each distinct kept distribution, on the grid, with how many members gave it."""
        return Counter(tuple(map(on_grid, member)) for member in self.kept)


def maximality(gains):
    classes = range(len(gains[0]))

    def dominates(j, k):
        return all(gain[j] >= gain[k] for gain in gains) and any(gain[j] > gain[k] for gain in gains)

    return [k for k in classes if not any(dominates(j, k) for j in classes)]


def e_admissibility(gains):
    """Less than one step of the grid behind is a tie, since rounding can part equal values by that much."""
    return [
        k
        for k in maximality(gains)
        if solvers.best_margin([[gain[k] - other for other in gain] for gain in gains]) >= -0.999
    ]


def interval_dominance(gains):
    intervals = [(min(column), max(column)) for column in zip(*gains, strict=True)]

    def drops(j, k):
        return j != k and intervals[j][0] >= intervals[k][1] and len({*intervals[j], *intervals[k]}) > 1

    return [k for k in range(len(intervals)) if not any(drops(j, k) for j in range(len(intervals)))]


def utility(classes, label, name, costs=None):
    if not classes:
        return 0
    credit = (
        label in classes
        if costs is None
        else 1 - Fraction(min(costs[label][k] for k in classes)) / max(map(max, costs))
    )
    first, second = {"u65": ("1.6", "0.6"), "u80": ("2.2", "1.2")}[name]
    return credit * (Fraction(first) / len(classes) - Fraction(second) / len(classes) ** 2)


def tuned_discard(rows, labels, name, **method):
    def total(discard):
        sets = [Credal(row, discard, **method).set for row in rows]
        return sum(utility(*pair, name, method.get("costs")) for pair in zip(sets, labels, strict=True))

    return max((round(0.05 * step, 2) for step in range(20)), key=total)  # max keeps the first of equals


def members_needed(members, label, **method):
    """The fewest kept members from which on the true class stays in the set, or infinity."""
    needed = math.inf
    for count in range(len(members), 0, -1):
        if label not in Credal(members, Fraction(len(members) - count, len(members)), **method).set:
            break
        needed = count
    return needed


def conformal_discard(needs, member_count, coverage):
    """The usual split conformal quantile, with infinity for a row beyond the last."""
    count = sorted([*needs, math.inf])[math.ceil(Fraction(str(coverage)) * (len(needs) + 1)) - 1]
    return 0 if count == math.inf else (member_count - count) / member_count


def label_rank(row_count, coverage):
    return math.floor((1 - Fraction(str(coverage))) * (row_count + 1))


def label_thresholds(probabilities, labels, coverage, per_class):
    """On the grid. `coverage` is a number, or a list by class."""
    thresholds = []
    for k in range(len(probabilities[0])):
        pairs = zip(probabilities, labels, strict=True)
        scores = sorted(on_grid(row[label]) for row, label in pairs if label == k or not per_class)
        rank = label_rank(len(scores), coverage[k] if isinstance(coverage, list) else coverage)
        thresholds.append(scores[rank - 1] if rank else 0)
    return thresholds


def accretive_thresholds(probabilities, starting):
    rows, steps = [[on_grid(value) for value in row] for row in probabilities], [0] * len(starting)

    def thresholds(steps):
        return [
            math.floor(Fraction(t * (100 - step), 100) + Fraction(1, 2))
            for t, step in zip(starting, steps, strict=True)
        ]

    def ambiguity(steps):
        limits = thresholds(steps)
        return sum(value >= limit for row in rows for value, limit in zip(row, limits, strict=True))

    while sum(thresholds(steps)) > 10**7:
        lowerable = [k for k, start in enumerate(starting) if start and steps[k] < 100]
        steps = min(([*steps[:k], steps[k] + 1, *steps[k + 1 :]] for k in lowerable), key=ambiguity)
    return thresholds(steps)


def label_set(probabilities, thresholds, empty):
    values = [on_grid(value) for value in probabilities]
    classes = [k for k, value in enumerate(values) if value >= thresholds[k]]
    return classes or ([values.index(max(values))] if empty == "top" else [])


def is_candidate(probabilities, thresholds, uncompleted, prediction):
    return label_set(probabilities, thresholds, "keep") == [prediction] and bool(
        label_set(probabilities, uncompleted, "keep")
    )


def automation_threshold(values, wrong, max_error, confidence):
    """Learn then Test on one class's candidates, in exact fractions. On the grid, or None if no cut passes."""
    rate, level = Fraction(str(max_error)), (1 - Fraction(str(confidence))) / 3

    def passes(rows, errors):
        return sum(math.comb(rows, e) * rate**e * (1 - rate) ** (rows - e) for e in range(errors + 1)) <= level

    fewest = next(rows for rows in range(1, 10**6) if passes(rows, 0))
    cuts = []
    for value in sorted(set(values), reverse=True):
        above = [is_wrong for own, is_wrong in zip(values, wrong, strict=True) if own >= value]
        cuts.append((value, len(above), sum(above)))
    passed = []
    for start in (fewest, 4 * fewest, 16 * fewest):
        for value, rows, errors in cuts:
            if rows >= min(start, len(values)):
                if not passes(rows, errors):
                    break
                passed.append(value)
    return min(passed, default=None)


def adaptive_scores(probabilities, noise, penalty=0.0, free_ranks=1):
    """APS, or RAPS with a penalty, as published: lower is more plausible. Equal classes share the best rank."""
    scores = []
    for own in probabilities:
        ahead = [other for other in probabilities if other > own]
        scores.append(sum(ahead) + noise * own + penalty * max(0, len(ahead) + 1 - free_ranks))
    return scores


def cell_scores(calibration, group, k, coverage, per_class):
    """The scores behind class k's threshold in a group. `calibration` has each row's score, label and group."""
    ungrouped = [(score, own) for score, label, own in calibration if label == k or not per_class]
    grouped = [score for score, own in ungrouped if own == group]
    return grouped if label_rank(len(grouped), coverage) else [score for score, _ in ungrouped]


def threshold_of(scores, level):
    rank = min(len(scores), math.floor(round(level * (len(scores) + 1), 6)))
    return sorted(scores)[rank - 1] if rank > 0 else 0


def p_value(scores, score):
    return (1 + sum(other <= score for other in scores)) / (1 + len(scores))


def adapted_threshold(calibration, nights, coverage, window):
    """One cell's threshold and level. `nights` has each earlier labelled night's scores and threshold, oldest first."""
    level = 1 - coverage
    for scores, threshold in nights:
        if scores:
            missed = sum(score < threshold for score in scores) / len(scores)
            level = min(level + 0.2 * min(1, len(scores) / 50) * (1 - coverage - missed), 1.5 * (1 - coverage))
    recent = [score for scores, _ in nights[-window:] for score in scores]
    return threshold_of(recent if len(recent) >= 500 else recent + calibration, level), level
