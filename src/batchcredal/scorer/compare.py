"""Measuring a scorer on labelled rows, and comparing the other distances and rules that it could use."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from batchcredal.decide.grid import Indices
from batchcredal.decide.metrics import tally_sets
from batchcredal.decide.rules import RULES
from batchcredal.decide.tuning import Sweep, candidate_discards, choose_discard, sweep
from batchcredal.scorer.inference import infer
from batchcredal.scorer.scoring import ChunkScorer


def tally_answers(scorer: ChunkScorer, chunk: pa.RecordBatch, labels: Indices, where: str) -> list[pl.DataFrame]:
    """Tally the outcomes of a job's credal sets, conformal sets and point predictions on a labelled chunk.

    There is one tally for each block and kind of answer, and its column `method` names the kind.
    """
    tallies = []
    for decisions in scorer.score(chunk, where).blocks:
        credal = decisions.credal
        point = credal.prediction[:, None] == np.arange(credal.sets.shape[1])
        for method, sets in {"credal": credal.sets, "conformal": decisions.conformal, "point": point}.items():
            if sets is not None:
                tally = tally_sets(sets, credal.prediction, labels[decisions.rows], scorer.method.credits)
                tallies.append(tally.with_columns(method=pl.lit(method)))
    return tallies


def compare_rules(scorer: ChunkScorer, distance: str, rows: pa.Table, labels: Indices, where: str) -> pl.DataFrame:
    """Measure each decision rule under one distance, at the discard that the job's settings would give it."""
    credal = scorer.credal
    is_tuned = credal.discard == "auto"
    discards: Sequence[float] = (
        candidate_discards(credal.tune, scorer.model.member_count) if is_tuned else [scorer.discard]
    )
    method = replace(scorer.method, distance=distance)
    rankings = [(method.rank(members), labels[block]) for block, members in infer(scorer.model, rows, where).blocks()]
    results = []
    for rule in RULES:
        swept = Sweep.joined([sweep(replace(method, rule=rule), *ranked, discards) for ranked in rankings])
        discard = choose_discard(swept, discards, credal.tune, scorer.conformal.coverage)
        chosen = swept.curve().filter(discard=discard)
        results.append(chosen.select(pl.lit(distance).alias("distance"), pl.lit(rule).alias("rule"), pl.all()))
    return pl.concat(results)
