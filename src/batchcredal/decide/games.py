"""Solves E-admissibility's linear programs as zero-sum games, by running the simplex method on many at once."""

import numpy as np

from batchcredal.decide.grid import TICKS_IN_ONE, Floats, Mask, Ticks

# Rounding two gains can part them by almost one tick, so a mix that falls short by less counts as a tie.
_LEAST_MARGIN = -0.999 / TICKS_IN_ONE
_SHIFT = 2  # margins lie from -1 to 1, so adding this makes every payoff positive
_NOISE = 1e-12  # an entry of the tableau that is smaller than this counts as 0
_PIVOTS_PER_VARIABLE = 20  # limits the iterations; a game that is not lost by then counts as breaking even


def can_break_even(margins: Ticks) -> Mask:
    """Return, for each game, whether some mixture of the vertices leaves a class behind none of its rivals.

    `margins` is [games, vertices, rivals]: the class's gain at a vertex, less the rival's.

    The margins are shifted to positive payoffs. The linear program maximises the sum of non-negative weights on the
    rivals, while no vertex's weighted payoff exceeds 1. Its optimum is one over the game's value. No pivot lowers the
    sum, so a game is known to be lost as soon as the sum is too large.
    """
    game_count, vertex_count, rival_count = margins.shape
    tableau = np.zeros((game_count, vertex_count + 1, rival_count + 1))
    tableau[:, :-1, :-1] = margins / TICKS_IN_ONE + _SHIFT
    # Perturbing the right-hand sides keeps the simplex method from cycling.
    tableau[:, :-1, -1] = 1 + _NOISE * np.random.default_rng(0).random(vertex_count)
    tableau[:, -1, :-1] = -1
    breaks_even = np.ones(game_count, dtype=bool)
    games = np.arange(game_count)
    for _ in range(_PIVOTS_PER_VARIABLE * (vertex_count + rival_count)):
        is_lost = tableau[:, -1, -1] > 1 / (_SHIFT + _LEAST_MARGIN)
        breaks_even[games[is_lost]] = False
        is_open = ~is_lost & (tableau[:, -1, :-1].min(axis=1) < -_NOISE)
        if not is_open.any():
            break
        games, tableau = games[is_open], tableau[is_open]
        _pivot(tableau)
    return breaks_even


def _pivot(tableau: Floats) -> None:
    """Take one step of the simplex method in every game's condensed tableau, which is overwritten."""
    every = np.arange(len(tableau))
    entering = tableau[:, -1, :-1].argmin(axis=1)
    column = tableau[every, :, entering]
    ratios = np.where(
        column[:, :-1] > _NOISE, tableau[:, :-1, -1].clip(min=0) / column[:, :-1].clip(min=_NOISE), np.inf
    )
    leaving = ratios.argmin(axis=1)
    pivot = column[every, leaving][:, None]
    tableau[every, :, entering] = 0
    tableau[every, leaving, entering] = 1
    row = tableau[every, leaving] / pivot
    tableau -= column[:, :, None] * row[:, None, :]
    tableau[every, leaving] = row
