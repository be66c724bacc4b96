"""Choosing a model by the size of its conformal sets on a validation part of the training rows."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from batchcredal.decide.conformal import ConformalMethod
from batchcredal.decide.grid import Floats, Indices, Ticks, to_ticks
from batchcredal.export.train.boosters import BoosterOptions, are_quick
from batchcredal.export.train.candidates import Candidate
from batchcredal.export.train.forests import DEFAULT_TREES, ForestOptions, most_trees
from batchcredal.export.train.labelled_rows import LabelledRows
from batchcredal.export.train.splitting import Splitter, stratified_sample
from batchcredal.job.settings import Conformal

log = logging.getLogger(__name__)

_LEAF_SIZES = (1, 5, 25)
# With many classes there is room for fewer trees, but fewer than this are fitted only if the user asks.
_LEAST_TREES = 5
_VALIDATION_SHARE = 1 / 3
# Models are fitted on about this many rows at most, and compared on as many, so that a large table takes no longer.
_SAMPLE_ROWS = 15_000
# A sample has this many rows of a rare class if it can, since that class's threshold decides the size of the sets.
_LEAST_ROWS_A_CLASS = 300
# With more classes, a sample has too few rows of each to compare models on.
_MOST_CLASSES = 150
# The number of times that the thresholds are fitted, each on a bootstrap sample of the validation rows.
_DRAWS = 50
# A class is rare if it has fewer validation rows than the first number, among at least as many as the second.
_RARE_ROWS = 200
_LEAST_ROWS_TO_BE_RARE_IN = 2000


@dataclass(frozen=True)
class Validation:
    """Bounded samples from two parts of the training rows: one to fit on, and one to measure on."""

    fitting: Indices
    measuring: Indices
    weights: Floats  # for each row of `measuring`, to undo the sample's preference for rare classes


@dataclass(frozen=True)
class Compared:
    """How one model did on the validation rows."""

    model: str
    mean_set_size: float
    one_answer: float  # the share of rows whose set has one class
    chosen: bool


def validation_of(splitter: Splitter, training: Indices, rng: np.random.Generator) -> Validation | None:
    """Split the training rows as the table was split, or return None if they are too few."""
    fitting, held_out = splitter.split(training, [_VALIDATION_SHARE], rng)
    if not len(held_out):
        return None
    positions = splitter.positions
    least = min(_LEAST_ROWS_A_CLASS, _SAMPLE_ROWS // (int(positions.max()) + 1))
    fitting, measuring = (stratified_sample(positions, part, _SAMPLE_ROWS, least, rng) for part in (fitting, held_out))
    classes = positions[measuring]
    return Validation(fitting, measuring, np.bincount(positions[held_out])[classes] / np.bincount(classes)[classes])


def candidates_for(members: str, rows: LabelledRows, seed: int) -> list[Candidate]:
    """Return the models to choose among for a value of `--members`. The first wins a tie."""
    class_count = len(rows.classes)
    feature_count = len(rows.features)
    boosters: list[Candidate] = [BoosterOptions("large", seed), BoosterOptions("small", seed)]
    if members == "boosted":
        return boosters
    trees = max(_LEAST_TREES, min(DEFAULT_TREES, most_trees(class_count)))
    forests: list[Candidate] = [ForestOptions(trees, leaf_size, seed) for leaf_size in _LEAF_SIZES]
    if class_count > _MOST_CLASSES:
        log.info("Models are not compared, since the label has more than %d classes.", _MOST_CLASSES)
        return forests[:1]
    if members == "forest":
        return forests
    if not are_quick(class_count, feature_count):
        log.info(
            "Boosters are not tried, since they are slow on %d classes of %d features.", class_count, feature_count
        )
        return forests
    return [*forests, *boosters]


def choose(
    candidates: Sequence[Candidate], rows: LabelledRows, validation: Validation | None, seed: int
) -> tuple[Candidate, list[Compared]]:
    """Return the candidate with the smallest sets, and the comparison, which is empty if there was none."""
    if len(candidates) == 1 or validation is None:
        return candidates[0], []
    matrix = rows.matrix[validation.fitting]
    positions = rows.positions[validation.fitting]
    labels = rows.positions[validation.measuring]
    measures = []
    for number, candidate in enumerate(candidates, 1):
        bounded = candidate.bounded(matrix, positions, len(rows.classes))
        log.info("Trying model %d of %d: %s.", number, len(candidates), candidate.name)
        fitted = bounded.fit(matrix, positions, lambda *_: None)
        probabilities = np.mean([one.predict_proba(rows.matrix[validation.measuring]) for one in fitted], axis=0)
        measures.append(_measure_sets(to_ticks(probabilities), labels, validation.weights, seed))
    sizes, one_answer = np.transpose(measures, (2, 0, 1))  # each is [candidates, draws]
    best = int(sizes.mean(axis=1).argmin())
    # A rare class's few rows often put a worse model ahead by luck. Boosters of small trees suit such a class best, so
    # they give way only to a model that is ahead by more than the difference varies between draws.
    if (steady := BoosterOptions("small", seed)) in candidates and _has_a_rare_class(labels):
        gaps = sizes[candidates.index(steady)] - sizes[best]
        best = candidates.index(steady) if gaps.mean() < gaps.std() else best
    return candidates[best], [
        Compared(candidate.name, float(sizes[number].mean()), float(one_answer[number].mean()), number == best)
        for number, candidate in enumerate(candidates)
    ]


def _has_a_rare_class(labels: Indices) -> bool:
    return len(labels) >= _LEAST_ROWS_TO_BE_RARE_IN and bool(np.bincount(labels).min() < _RARE_ROWS)


def _measure_sets(probabilities: Ticks, labels: Indices, weights: Floats, seed: int) -> Floats:
    """Return the mean size of the sets under a job's default settings, and the share with one class, as [draws, 2].

    With a few dozen rows, a class's threshold is its third or fourth lowest score, and so mostly luck. The sets are
    therefore measured under many draws of the thresholds. That also counts against a model whose threshold is often 0.
    """
    settings = Conformal()
    method = ConformalMethod([settings.coverage] * probabilities.shape[1], settings.per_class, settings.empty)
    scores = method.score.of(probabilities, None)
    rng = np.random.default_rng(seed)  # Every model gets the same draws.
    measures = []
    for _ in range(_DRAWS):
        drawn = rng.integers(len(labels), size=len(labels))
        thresholds, fitted = method.fit(scores[drawn, labels[drawn]], labels[drawn], scores[drawn])
        sizes = method.sets(scores, thresholds, fitted.ticks)[0].sum(axis=1)
        measures.append(np.average([sizes, sizes == 1], axis=1, weights=weights))
    return np.array(measures)
