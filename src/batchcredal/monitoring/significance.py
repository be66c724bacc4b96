"""Which of many shares have really moved: by enough to matter, and by more than chance explains."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

# The chance of any false alarm from one family of checks on one night. There are three families.
_FALSE_ALARM_CHANCE = 1 / 3000
# scipy's distribution is not computed beyond 2^32 rows. Counting fewer only makes the test more cautious.
_MOST_ROWS = 10**9


@dataclass(frozen=True)
class Comparison:
    """`hits` of `rows`, against a share that was itself measured, on `baseline_rows`."""

    hits: int
    rows: int
    baseline: float
    baseline_rows: float
    sides: Literal["rise", "both"] = "both"
    bias: float = 0  # by how much the baseline may be off, beyond chance

    @property
    def share(self) -> float:
        return self.hits / self.rows

    def as_rise(self) -> tuple[float, float]:
        """The share and the baseline, of whichever outcome became more common."""
        if self.sides == "both" and self.share < self.baseline:
            return 1 - self.share, min(1, 1 - self.baseline + self.bias)
        return self.share, min(1, self.baseline + self.bias)

    @property
    def effect(self) -> float:
        """Cohen's h, on which equal steps are equally easy to detect: a rare class may double, a common one may not."""
        share, baseline = self.as_rise()
        return 2 * (math.asin(math.sqrt(share)) - math.asin(math.sqrt(baseline)))

    def p_value(self) -> float:
        """Fisher's exact test. For coverage it is the beta-binomial law of split conformal prediction."""
        from scipy.stats import hypergeom

        share, baseline = self.as_rise()
        rows, baseline_rows = min(self.rows, _MOST_ROWS), min(math.ceil(self.baseline_rows), _MOST_ROWS)
        hits, baseline_hits = round(share * rows), math.ceil(round(baseline * baseline_rows, 6))
        one_sided = float(hypergeom.sf(hits - 1, rows + baseline_rows, hits + baseline_hits, rows))
        return min(1, one_sided * (2 if self.sides == "both" else 1))


def moved(comparisons: Sequence[Comparison], min_effect: float) -> dict[int, float]:
    """The p-value of each comparison that is significant, by its place. Bonferroni allows for their number."""
    found = {}
    for place, comparison in enumerate(comparisons):
        standard_error = math.sqrt(1 / comparison.rows + 1 / comparison.baseline_rows)
        # Nothing within three standard errors passes the test, and scipy takes longer to import than a small job.
        if comparison.effect >= max(min_effect, 3 * standard_error):
            p_value = comparison.p_value()
            if p_value <= _FALSE_ALARM_CHANCE / len(comparisons):
                found[place] = p_value
    return found


def jumped(rows: int, recent: Sequence[int], ratio: float) -> float | None:
    """The p-value, if a count is `ratio` times above or below each recent one. Counts are taken to be Poisson."""
    if not recent or any(max(rows, other) <= ratio * min(rows, other) for other in recent):
        return None
    from scipy.stats import binom

    p_value = max(min(1, 2 * float(binom.cdf(min(rows, other), rows + other, 0.5))) for other in recent)
    return p_value if p_value <= _FALSE_ALARM_CHANCE else None
