"""What calibration yields: the conformal thresholds, the discard, and the thresholds for automation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from batchcredal.decide.automation import NEVER
from batchcredal.decide.grid import Ticks, to_ticks


@dataclass(frozen=True)
class Calibration:
    """It is held as the tables that the store publishes, so a stored calibration behaves exactly as a fresh one."""

    thresholds: pa.Table  # one row for each class, in class order
    tuning: pa.Table  # one row for each candidate discard, ascending
    automation: pa.Table  # one row for each class, in class order. Without any rows, nothing is automated.

    @property
    def discard(self) -> float:
        return float(self.tuning.filter(self.tuning["chosen"])["discard"][0].as_py())

    @cached_property
    def ticks(self) -> list[Ticks]:
        """The conformal thresholds in use, and those before accretive completion."""
        columns = ("threshold", "uncompleted_threshold")
        return [to_ticks(self.thresholds[name].to_numpy().astype(np.float64)) for name in columns]

    @cached_property
    def automation_ticks(self) -> Ticks:
        """For each class, the least probability at which a candidate is automated."""
        ticks = np.full(self.thresholds.num_rows, NEVER, dtype=np.int32)
        automated = self.automation.filter(self.automation["threshold"].is_valid())
        ticks[automated["position"].to_numpy() - 1] = to_ticks(automated["threshold"].to_numpy().astype(np.float64))
        return ticks
