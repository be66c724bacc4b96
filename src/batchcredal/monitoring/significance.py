"""Significance tests for the alerts: whether a share or a count moved by enough to matter, and beyond chance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

# The chance of any false alarm from one family of checks on one night. The families are coverage, automation,
# the answers' drift, the features' faults, their distributions, and volume.
FALSE_ALARM_CHANCE = 1 / 3000
# Larger counts are capped, since their factorials' logarithms lose digits. That only makes the test more cautious.
_MOST_ROWS = 10**9
# A float cannot hold the chance of a count that is this many standard deviations from its mean.
_WIDEST = 40


@dataclass(frozen=True)
class Comparison:
    """An observed share, `hits` out of `rows`, and a `baseline` share that was measured on `baseline_rows` rows.

    `sides` says whether only a rise counts as a change, or a fall too.
    """

    hits: float  # The counts need not be whole, since they may come from weighted rows.
    rows: float
    baseline: float
    baseline_rows: float
    sides: Literal["rise", "both"] = "both"
    bias: float = 0  # by how much the baseline may be off, beyond chance

    @property
    def share(self) -> float:
        # A count that is estimated, or summed from rounded parts, can land just outside what is possible.
        return min(1, max(0, self.hits / self.rows))

    def as_rise(self) -> tuple[float, float]:
        """Return the share and the baseline, turned so that the change to test is a rise.

        In a two-sided comparison, a fall is treated as a rise of the opposite outcome. The baseline includes `bias`.
        """
        if self.sides == "both" and self.share < self.baseline:
            return 1 - self.share, min(1, 1 - self.baseline + self.bias)
        return self.share, min(1, self.baseline + self.bias)

    @property
    def effect(self) -> float:
        """The effect size, as Cohen's h.

        Equal steps of h are equally easy to detect. So a rare class may double its share with little effect, where a
        common one may not.
        """
        share, baseline = self.as_rise()
        return 2 * (math.asin(math.sqrt(share)) - math.asin(math.sqrt(baseline)))

    def p_value(self) -> float:
        """Return the p-value of Fisher's exact test.

        For coverage, this is the beta-binomial law of split conformal prediction.
        """
        share, baseline = self.as_rise()
        rows = min(math.ceil(self.rows), _MOST_ROWS)
        baseline_rows = min(math.ceil(self.baseline_rows), _MOST_ROWS)
        hits = round(share * rows)
        # Rounding to six decimals first keeps floating-point noise from lifting a whole number to the next.
        baseline_hits = math.ceil(round(baseline * baseline_rows, 6))
        one_sided = _hypergeometric_tail(hits, hits + baseline_hits, rows, baseline_rows)
        return min(1, one_sided * (2 if self.sides == "both" else 1))


def _hypergeometric_tail(hits: int, all_hits: int, rows: int, other_rows: int) -> float:
    """Return the chance that at least `hits` of `all_hits` fall among the `rows`, and not among the others.

    scipy.stats has this, but importing it takes a third as long as a whole small job.
    """
    from scipy.special import gammaln

    def log_choices(count: int, chosen: Any) -> Any:
        return gammaln(count + 1) - gammaln(chosen + 1) - gammaln(count - chosen + 1)

    mean = all_hits * rows // (rows + other_rows)
    reach = _WIDEST * (math.isqrt(min(rows, other_rows)) + 1)  # That root is above the standard deviation.
    counts = np.arange(max(hits, all_hits - other_rows, mean - reach), min(all_hits, rows, max(hits, mean) + reach) + 1)
    ways = log_choices(rows, counts) + log_choices(other_rows, all_hits - counts)
    return float(np.exp(ways - log_choices(rows + other_rows, all_hits)).sum())


def moved(comparisons: Sequence[Comparison], min_effect: float, chance: float = FALSE_ALARM_CHANCE) -> dict[int, float]:
    """Return the p-value of each comparison that shows a significant change, keyed by its index.

    The effect must be at least `min_effect`, and the p-value must pass a Bonferroni correction, which divides
    the `chance` of a false alarm among the comparisons.
    """
    found = {}
    for index, comparison in enumerate(comparisons):
        standard_error = math.sqrt(1 / comparison.rows + 1 / comparison.baseline_rows)
        # An effect within three standard errors is never significant. Skipping its test spares an import.
        if comparison.effect >= max(min_effect, 3 * standard_error):
            p_value = comparison.p_value()
            if p_value <= chance / len(comparisons):
                found[index] = p_value
    return found


def exceeded(comparisons: Sequence[Comparison], chance: float) -> dict[int, float]:
    """Like `moved`, for baselines that are limits.

    A limit is no estimate, and has its margin built in, so the test is binomial and asks for no least effect.
    """
    found = {}
    for index, own in enumerate(comparisons):
        if own.share > own.baseline:
            from scipy.special import betainc

            p_value = float(betainc(own.hits, own.rows - own.hits + 1, own.baseline))  # of this many hits, or more
            if p_value <= chance / len(comparisons):
                found[index] = p_value
    return found


def jumped(rows: int, recent: Sequence[int], ratio: float) -> float | None:
    """Return a p-value if a row count differs significantly from every recent count, and None otherwise.

    It must also be more than `ratio` times above or below each of them. The counts are taken to be Poisson, so that of
    two counts with the same mean, each is binomial with probability 0.5 given their sum.
    """
    if not recent or any(max(rows, other) <= ratio * min(rows, other) for other in recent):
        return None
    from scipy.special import betainc

    # This is the chance of a count as low as the lower one.
    p_value = max(min(1, 2 * float(betainc(max(rows, other), min(rows, other) + 1, 0.5))) for other in recent)
    return p_value if p_value <= FALSE_ALARM_CHANCE else None
