"""Measuring a scorer on labelled rows, and comparing the other distances and rules that it could use."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from batchcredal.decide.grid import Floats, Indices
from batchcredal.decide.metrics import tally_sets
from batchcredal.decide.rules import RULES
from batchcredal.decide.tuning import Sweep, candidate_discards, choose_discard, sweep
from batchcredal.scorer.decisions import Decisions
from batchcredal.scorer.inference import infer
from batchcredal.scorer.scoring import ChunkScorer


def tally_answers(block: Decisions, labels: Indices, credits: Floats | None) -> pl.DataFrame:
    """Tally the outcomes of a labelled block's credal sets, conformal sets and predictions, named by `method`."""
    credal = block.credal
    point = credal.prediction[:, None] == np.arange(credal.sets.shape[1])
    return pl.concat(
        tally_sets(sets, credal.prediction, labels, credits).with_columns(method=pl.lit(method))
        for method, sets in {"credal": credal.sets, "conformal": block.conformal, "point": point}.items()
        if sets is not None
    )


def compare_rules(scorer: ChunkScorer, distance: str, rows: pa.Table, labels: Indices, where: str) -> pl.DataFrame:
    """Measure each decision rule under one distance, at the discard that the job's settings would give it."""
    credal = scorer.credal
    is_tuned = credal.discard == "auto"
    discards: Sequence[float] = (
        candidate_discards(credal.tune, scorer.model.member_count) if is_tuned else [scorer.discard]
    )
    method = replace(scorer.method, distance=distance)
    rankings = [(method.rank(block.members), labels[block.rows]) for block in infer(scorer.model, rows, where).blocks()]
    results = []
    for rule in RULES:
        swept = Sweep.joined([sweep(replace(method, rule=rule), *ranked, discards) for ranked in rankings])
        discard = choose_discard(swept, discards, credal.tune, scorer.conformal.coverage)
        chosen = swept.curve().filter(discard=discard)
        results.append(chosen.select(pl.lit(distance).alias("distance"), pl.lit(rule).alias("rule"), pl.all()))
    return pl.concat(results)
