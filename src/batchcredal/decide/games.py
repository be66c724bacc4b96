"""E-admissibility's linear programs, as zero-sum games that the simplex method solves in step with each other."""

import numpy as np

from batchcredal.decide.grid import TICKS_IN_ONE, Floats, Mask, Ticks

# Rounding two gains can part them by almost one tick, so a mix that falls short by less counts as a tie.
_LEAST_MARGIN = -0.999 / TICKS_IN_ONE
_SHIFT = 2  # makes every margin positive
_NOISE = 1e-12
_PIVOTS_PER_VARIABLE = 20


def can_break_even(margins: Ticks) -> Mask:
    """Whether some mix of the vertices is behind no rival. `margins` is [games, vertices, rivals].

    With positive payoffs, the most that non-negative rivals can sum to, while no vertex's payoff exceeds 1, is one
    over the game's value. The sum only grows, so a game is lost as soon as it is too large.
    """
    game_count, vertex_count, rival_count = margins.shape
    tableau = np.zeros((game_count, vertex_count + 1, rival_count + 1))
    tableau[:, :-1, :-1] = margins / TICKS_IN_ONE + _SHIFT
    tableau[:, :-1, -1] = 1 + _NOISE * np.random.default_rng(0).random(vertex_count)  # against cycling
    tableau[:, -1, :-1] = -1
    breaks_even, games = np.ones(game_count, dtype=bool), np.arange(game_count)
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
