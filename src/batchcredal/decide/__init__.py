"""The mathematics of credal and conformal sets, as functions from arrays to arrays.

Equation numbers are those of Nguyen, Zhang and Destercke (2023). docs/methods.md has the definitions.
"""
