"""Reads a TOML job file into validated, immutable settings."""
