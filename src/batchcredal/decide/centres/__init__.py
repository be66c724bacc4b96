"""Solvers for the reference point (equation 5) under each distance, for many rows at once.

A function that finds reference points takes the members' distributions as `points`, [slots, rows, classes], and
`weights`, [slots, rows], which sum to 1 over the slots. (`Members.blocks` explains slots.) It returns [rows, classes].

The iterative solvers treat all members alike, and stop each row on its own. So where several points are equally good,
neither the order of the members nor the other rows affect which is chosen.
"""
