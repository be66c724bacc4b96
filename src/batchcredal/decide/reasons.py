"""Explains why a class is in a row's credal set, or out of it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from batchcredal.decide.grid import Mask, Ticks
from batchcredal.vocabulary import Rule


@dataclass(frozen=True)
class Reason:
    """Why one class is in or out of a set. `vertex` and `rival` are the positions of a vertex and a class, from 0."""

    kind: Literal["best_at_vertex", "best_between", "undominated", "overlaps", "dominated", "below", "never_best"]
    vertex: int | None = None
    rival: int | None = None


def credal_reason(gains: Ticks, in_set: Mask, own: int, rule: Rule) -> Reason:
    """Find the reason for the class at position `own`, from one row's `gains`, [vertices, classes].

    The set is taken from `in_set` and is not decided again, so a reason never contradicts it.
    """
    if in_set[own]:
        if len(wins := np.flatnonzero(gains[:, own] == gains.max(axis=1))):
            return Reason("best_at_vertex", vertex=int(wins[0]))
        return Reason(_KEPT_BY[rule])
    if rule == "interval_dominance":
        return Reason("below", rival=int(np.where(in_set, gains.min(axis=0), -1).argmax()))
    leads = gains - gains[:, [own]]
    rivals = np.flatnonzero((leads >= 0).all(axis=0) & (leads > 0).any(axis=0))
    if rule == "e_admissibility" and not len(rivals):
        return Reason("never_best")
    if not len(rivals):  # with costs, gains from the stored vertices can be a tick off those that decided the set
        rivals = np.array([np.where(in_set, leads.min(axis=0), np.iinfo(np.int32).min).argmax()])
    return Reason("dominated", rival=int(max(rivals, key=lambda rival: (in_set[rival], leads[:, rival].sum()))))


_KEPT_BY: dict[Rule, Literal["undominated", "best_between", "overlaps"]] = {
    "maximality": "undominated",
    "e_admissibility": "best_between",
    "interval_dominance": "overlaps",
}
