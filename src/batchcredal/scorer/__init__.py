"""Scoring and calibration on Arrow chunks. This package touches no files and no database."""
