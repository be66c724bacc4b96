"""Reference points (5), for many rows at once.

Each function takes `points`, [slots, rows, classes], and `weights`, [slots, rows], which sum to 1 over the slots.
It returns [rows, classes]. An iteration treats all members alike and stops row by row, so neither the order of the
members nor the other rows choose between equally good points.
"""
