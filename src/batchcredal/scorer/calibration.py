"""What calibration yields: the conformal thresholds, the discard, and the thresholds for automation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.decide.automation import NEVER
from batchcredal.decide.grid import Ticks, to_ticks


@dataclass(frozen=True)
class Calibration:
    """It is held as the tables that the store publishes, so a stored calibration behaves exactly as a fresh one."""

    thresholds: pa.Table  # one row for each class, in class order, and then as many again for each group
    tuning: pa.Table  # one row for each candidate discard, ascending
    automation: pa.Table  # one row for each class, in class order. Without any rows, nothing is automated.
    p_values: pa.Table  # one row for each threshold that has scores of its own

    @property
    def discard(self) -> float:
        return float(self.tuning.filter(self.tuning["chosen"])["discard"][0].as_py())

    def ticks_of(self, groups: pa.DictionaryArray | None) -> list[Ticks]:
        """Return the conformal thresholds in use, and those before accretive completion.

        They are [classes] without groups, and otherwise [rows, classes]. An unknown group gets the ungrouped ones.
        """
        if groups is None:
            return [ticks[0] for ticks in self._ticks]
        known = self.thresholds["group_name"][:: self._class_count].combine_chunks()
        positions = pc.index_in(groups.dictionary, known).fill_null(0).to_numpy()[groups.indices.to_numpy()]
        return [ticks.take(positions, axis=0) for ticks in self._ticks]

    @cached_property
    def _class_count(self) -> int:
        return int(self.thresholds["group_name"].null_count)

    @cached_property
    def _ticks(self) -> list[Ticks]:
        columns = (self.thresholds[name].to_numpy() for name in ("threshold", "uncompleted_threshold"))
        return [to_ticks(column.astype(np.float64)).reshape(-1, self._class_count) for column in columns]

    @cached_property
    def automation_ticks(self) -> Ticks:
        """For each class, the least probability at which a candidate is automated."""
        ticks = np.full(self._class_count, NEVER, dtype=np.int32)
        automated = self.automation.filter(self.automation["threshold"].is_valid())
        ticks[automated["position"].to_numpy() - 1] = to_ticks(automated["threshold"].to_numpy().astype(np.float64))
        return ticks
