"""`train --cross-validate`: the nested 10-fold protocol behind Table 1 of Nguyen, Zhang and Destercke.

docs/methods.md cites the paper.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from sklearn.model_selection import KFold

from batchcredal.decide.credal import CredalMethod
from batchcredal.decide.grid import Indices
from batchcredal.decide.members import Members
from batchcredal.decide.tuning import Sweep, candidate_discards, choose_discard, sweep
from batchcredal.errors import DataError
from batchcredal.export.graphs.forest import forest_graph
from batchcredal.export.graphs.trees import Tree
from batchcredal.export.train.forests import ForestOptions
from batchcredal.export.train.labelled_rows import LabelledRows
from batchcredal.job.settings import Conformal, Credal
from batchcredal.model.ensemble import OnnxEnsemble

log = logging.getLogger(__name__)

_FOLDS = 10
_LEAST_GROUPS = 20
# A test fold is scored this many rows at a time, to bound the memory.
_BLOCK_ROWS = 4096
_AVERAGES = pl.exclude("discard", "labelled", "coverage_low", "coverage_high").mean()


@dataclass(frozen=True)
class CrossValidation:
    """The results of cross-validation. As in the paper, a measure is averaged over the outer folds that have it."""

    measures: dict[str, float | None]  # with each fold's discard tuned on its inner folds
    discards: list[float]  # the one that was chosen for each outer fold
    curve: pl.DataFrame  # by discard, as in Figure 1


def cross_validate(rows: LabelledRows, groups: Indices, options: ForestOptions, shuffle: bool) -> CrossValidation:
    """Measure a forest's credal sets. `groups` numbers each row's group, whose rows always share a fold."""
    if (group_count := len(np.unique(groups))) < _LEAST_GROUPS:
        units = "labelled rows" if group_count == len(groups) else "groups"
        raise DataError(f"Cross-validation needs {_LEAST_GROUPS} {units}, and there are {group_count}.")
    options = options.bounded(rows.matrix, rows.positions, len(rows.classes))
    folds = KFold(_FOLDS, shuffle=shuffle, random_state=options.seed if shuffle else None)
    credal = Credal()
    method = CredalMethod(credal.distance, credal.rule, credal.include_reference)
    candidates = candidate_discards(credal.tune, options.trees)

    def folded(among: Indices) -> Iterator[tuple[Indices, Indices]]:
        distinct = np.unique(groups[among])
        for _, held in folds.split(distinct):
            is_held = np.isin(groups[among], distinct[held])
            yield among[~is_held], among[is_held]

    def fit_and_sweep(training: Indices, test: Indices) -> Sweep:
        forest = options.forest().fit(rows.matrix[training], rows.positions[training])
        placing = np.eye(len(rows.classes))[forest.classes_]  # a fold may lack a class
        trees = [replace(tree, value=tree.value @ placing) for tree in map(Tree.from_sklearn, forest.estimators_)]
        ensemble = OnnxEnsemble(None, [forest_graph(trees, rows.matrix.shape[1])])
        sweeps = []
        assert ensemble.distributions is not None
        for block in np.split(test, range(_BLOCK_ROWS, len(test), _BLOCK_ROWS)):
            members = Members.from_ids(
                ensemble.distributions, np.asarray(ensemble.run(rows.matrix[block]).answers, int)
            )
            sweeps.append(sweep(method, method.rank(members), rows.positions[block], candidates))
        return Sweep.joined(sweeps)

    outer = []
    discards = []
    for number, (training, test) in enumerate(folded(np.arange(len(groups))), 1):
        log.info("Cross-validating fold %d of %d.", number, _FOLDS)
        inner = Sweep.joined([fit_and_sweep(fit, held) for fit, held in folded(training)])
        discards.append(choose_discard(inner, candidates, credal.tune, Conformal().coverage))
        outer.append(fit_and_sweep(training, test))
    tuned = pl.concat([fold.curve().filter(discard=discard) for fold, discard in zip(outer, discards, strict=True)])
    curve = pl.concat([fold.curve() for fold in outer]).group_by("discard", maintain_order=True).agg(_AVERAGES)
    return CrossValidation(tuned.select(_AVERAGES).row(0, named=True), discards, curve)
