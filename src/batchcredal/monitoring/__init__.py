"""Joining labels with scored rows, measuring coverage, and deciding which alerts fire."""
