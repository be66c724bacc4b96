"""Giving a model its categories as numbers, in the same way when it is fitted and when it scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OrdinalEncoder

from batchcredal.decide.grid import Indices
from batchcredal.export.train.labelled_rows import LabelledRows


class Encoding:
    """The training rows' features, with each category as its position among the categories that those rows have.

    Any other category counts as a missing value. So a category that only held-out rows have is treated just as a new
    one will be, and calibration allows for it.
    """

    def __init__(self, rows: LabelledRows, training: Indices) -> None:
        self.matrix = rows.matrix[training]
        self._rows = rows
        self._known = {}
        for values, feature in zip(self.matrix.T, rows.features, strict=True):
            if feature.categories:
                is_present = ~np.isnan(values)
                codes, values[is_present] = np.unique(values[is_present].astype(np.intp), return_inverse=True)
                # An encoder needs a category, even if the column is empty in every training row.
                self._known[feature.name] = [feature.categories[code] for code in codes] or feature.categories[:1]

    def exportable(self, fitted: Sequence[Any]) -> Any:
        """Turn classifiers that were fitted on `matrix` into a model of the table's own values, for `export_model`."""
        for classifier in fitted:
            classifier.classes_ = np.array(self._rows.classes)  # It was fitted on their positions, which is quicker.
        if self._known:
            encoder = self._encoder()
            fitted = [Pipeline([("encode", encoder), ("classify", classifier)]) for classifier in fitted]
        return fitted[0] if len(fitted) == 1 else list(fitted)

    def _encoder(self) -> ColumnTransformer:
        """Return a step that encodes the categories, and keeps the columns in their order."""
        steps = []
        example: dict[str, Any] = {}
        for number, name in enumerate(self._rows.feature_names):
            if known := self._known.get(name):
                step = OrdinalEncoder(
                    categories=[[*known, np.nan]], handle_unknown="use_encoded_value", unknown_value=np.nan
                )
                example[name] = pd.Series(known[:1], dtype=object)
            else:
                step = "passthrough"
                example[name] = pd.Series([0.0])
            steps.append((str(number), step, [name]))
        return ColumnTransformer(steps).fit(pd.DataFrame(example))
