"""Loads a model directory, binds a table's columns to it, and runs its members. The only user of onnxruntime."""
