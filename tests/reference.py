"""The mathematics, written slowly and literally. It shares no code with the product, and judges every fast path.

A distribution is a sequence of floats, `members` are those of one row, and classes count from 0.
"""

import math
from collections import Counter
from fractions import Fraction


def on_grid(value):
    """Whole multiples of 1e-7, with halves going up even when float noise puts them just below."""
    return math.floor(value * 1e7 + 0.5 + 1e-6)


def mean(members):
    return [math.fsum(column) / len(members) for column in zip(*members, strict=True)]


def sqeuclidean(p, q):
    return math.fsum((a - b) ** 2 for a, b in zip(p, q, strict=True))


def kept_members(members, discard):
    count = max(1, len(members) - math.floor(Fraction(str(discard)) * len(members)))
    centre = mean(members)
    distances = [on_grid(sqeuclidean(centre, member)) for member in members]
    farthest = sorted(distances)[count - 1]
    return [member for member, distance in zip(members, distances, strict=True) if distance <= farthest]


def vertices(members, discard, include_reference=True):
    return kept_members(members, discard) + ([mean(members)] if include_reference else [])


def distinct_vertices(members, discard):
    """Each distinct kept distribution, on the grid, with how many members gave it."""
    return Counter(tuple(map(on_grid, member)) for member in kept_members(members, discard))


def maximality(points):
    gains = {tuple(map(on_grid, point)) for point in points}
    classes = range(len(points[0]))

    def dominates(j, k):
        return all(gain[j] >= gain[k] for gain in gains) and any(gain[j] > gain[k] for gain in gains)

    return [k for k in classes if not any(dominates(j, k) for j in classes)]


def credal_set(members, discard, include_reference=True):
    return maximality(vertices(members, discard, include_reference))


def prediction(members, members_set):
    gains = [on_grid(value) for value in mean(members)]
    best = [k for k, gain in enumerate(gains) if gain == max(gains)]
    return next((k for k in best if k in members_set), best[0])


def utility(classes, label, name):
    size = len(classes)
    first, second = {"u65": ("1.6", "0.6"), "u80": ("2.2", "1.2")}[name]
    return Fraction(first) / size - Fraction(second) / size**2 if label in classes else 0


def tuned_discard(rows, labels, name):
    def total(discard):
        return sum(utility(credal_set(row, discard), label, name) for row, label in zip(rows, labels, strict=True))

    return max((round(0.05 * step, 2) for step in range(20)), key=total)  # max keeps the first of equals


def label_rank(row_count, coverage):
    return math.floor((1 - Fraction(str(coverage))) * (row_count + 1))


def label_thresholds(probabilities, labels, coverage, per_class):
    """On the grid."""
    thresholds = []
    for k in range(len(probabilities[0])):
        pairs = zip(probabilities, labels, strict=True)
        scores = sorted(on_grid(row[label]) for row, label in pairs if label == k or not per_class)
        rank = label_rank(len(scores), coverage)
        thresholds.append(scores[rank - 1] if rank else 0)
    return thresholds


def label_set(probabilities, thresholds, empty):
    values = [on_grid(value) for value in probabilities]
    classes = [k for k, value in enumerate(values) if value >= thresholds[k]]
    return classes or ([values.index(max(values))] if empty == "top" else [])
