"""Fitting a model on a labelled table, for `train` and `demo`."""
